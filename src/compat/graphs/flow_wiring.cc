// The classes of ge::dflow, which only note what they are told.
#include "compat/graphs/definition.h"

namespace hr::compat {
namespace {

using ge::dflow::DataFlowAttrType;

constexpr uint32_t kMostAligned = 1024;
constexpr int32_t kLongestAlignment = 600000;

void check_range(const char* field, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most)
    fail<InputError>(
        field, " is ", value, ", but must be ",
        least == most ? join(least, ", since it is not supported") : join("from ", least, " to ", most));
}

Definition::Batching checked(const ge::dflow::DataFlowInputAttr& attribute) {
  if (attribute.attr_type == DataFlowAttrType::COUNT_BATCH) {
    const auto& count =
        not_null(static_cast<const ge::dflow::CountBatch*>(attribute.attr_value), "the CountBatch");
    check_range("batch_size", count.batch_size, 1, 1 << 30);
    check_range("slide_stride", count.slide_stride, 0, count.batch_size);
    check_range("timeout", count.timeout, 0, UINT32_MAX - 1);
    check_range("batch_dim", count.batch_dim, 0, 0);
    check_range("flag", count.flag, 0, 0);
    return count;
  }
  if (attribute.attr_type != DataFlowAttrType::TIME_BATCH)
    fail<InputError>("the attribute is neither COUNT_BATCH nor TIME_BATCH");
  const auto& time =
      not_null(static_cast<const ge::dflow::TimeBatch*>(attribute.attr_value), "the TimeBatch");
  if (time.time_window <= 0 && time.time_window != -1)
    fail<InputError>("time_window is ", time.time_window, ", but must be positive or -1");
  check_range("batch_dim", time.batch_dim, -1, 15);
  check_range("time_interval", time.time_interval, 0, 0);
  check_range("timeout", time.timeout, 0, 0);
  check_range("flag", time.flag, 0, 0);
  check_range("padding", time.padding ? 1 : 0, 0, 0);
  return time;
}

void check_mapping(const OperatorState& node, const ge::dflow::ProcessPoint& point, uint32_t port,
                   uint32_t count) {
  if (node.point != Access::state(point))
    fail<InputError>("process point ", quote(Access::state(point)->name),
                     " is not this node's; call AddPp first");
  if (port >= count) fail<InputError>("the node has no port ", port, "; it has ", count);
}

}  // namespace

void host_functions(ge::dflow::FunctionPp& point, HostedFunctions functions) {
  Access::state<ge::dflow::ProcessPoint>(point)->hosted = std::move(functions);
}

}  // namespace hr::compat

namespace ge::dflow {

using namespace hr::compat;
using hr::fail, hr::InputError;

ProcessPoint::ProcessPoint(ProcessPointType type, const AscendString& name, GraphBuilder builder)
    : state_(std::make_shared<Point>(
          Point{.type = type, .name = text_of(name), .builder = std::move(builder)})) {
  if (name.GetLength() == 0) state_->problem = "it needs a name";
  if (type != ProcessPointType::FUNCTION && !state_->builder) state_->problem = "its builder is null";
}

ProcessPointType ProcessPoint::GetProcessPointType() const { return state_->type; }
const char* ProcessPoint::GetProcessPointName() const { return state_->name.c_str(); }
const char* ProcessPoint::GetCompileConfig() const { return state_->config.c_str(); }
void ProcessPoint::set_config(const AscendString& path) { state_->config = text_of(path); }
void ProcessPoint::set_parameter(const AscendString& name, Attr value) {
  state_->parameters.insert_or_assign(text_of(name), std::move(value));
}

void ProcessPoint::add_closure(const AscendString& key, const ProcessPoint& closure) {
  deferring(state_->problem, "AddInvokedClosure", [&] {
    if (closure.state_->type == ProcessPointType::FUNCTION)
      fail<InputError>("a closure must be a GraphPp or a FlowGraphPp");
    if (key.GetLength() == 0 || !state_->closures.emplace(text_of(key), closure.state_).second)
      fail<InputError>("the key ", hr::quote(text_of(key)), " is empty or taken");
  });
}

FlowGraphPp::FlowGraphPp(const AscendString& name, const FlowGraphBuilder& builder)
    : ProcessPoint(ProcessPointType::FLOW_GRAPH, name,
                   builder ? GraphBuilder([builder] { return Graph(builder().ToGeGraph()); }) : nullptr) {}

FlowOperator::FlowOperator(const AscendString& name, const AscendString& type, uint32_t inputs,
                           uint32_t outputs)
    : Operator(name, type) {
  OperatorState& state = state_of(*this);
  deferring(state.problem, "FlowNode", [&] {
    check_range("the number of inputs", inputs, 0, UINT16_MAX),
        check_range("the number of outputs", outputs, 0, UINT16_MAX);
    state.counted_inputs = inputs, state.outputs = outputs;
  });
}

FlowNode& FlowNode::AddPp(const ProcessPoint& point) {
  change(*this, "AddPp", [&](OperatorState& node) {
    if (node.point) fail<InputError>("the node already has process point ", hr::quote(node.point->name));
    node.point = Access::state(point);
  });
  return *this;
}

FlowNode& FlowNode::MapInput(uint32_t node_input, const ProcessPoint& point, uint32_t point_input,
                             const std::vector<DataFlowInputAttr>& attributes) {
  change(*this, "MapInput", [&](OperatorState& node) {
    check_mapping(node, point, node_input, node.counted_inputs);
    if (attributes.size() > 1) fail<InputError>("an input takes one kind of batching at most");
    node.input_map[node_input] = point_input;
    node.batching.erase(node_input);
    if (!attributes.empty()) node.batching[node_input] = checked(attributes[0]);
  });
  return *this;
}

FlowNode& FlowNode::MapOutput(uint32_t node_output, const ProcessPoint& point, uint32_t point_output) {
  change(*this, "MapOutput", [&](OperatorState& node) {
    check_mapping(node, point, node_output, node.outputs), node.output_map[node_output] = point_output;
  });
  return *this;
}

FlowGraph::FlowGraph(const AscendString& name) : graph_(name) { Access::state(graph_)->flow.emplace(); }

FlowGraph& FlowGraph::SetInputsAlignAttrs(uint32_t most_waiting, int32_t timeout_ms, bool drops_unpaired) {
  GraphState& graph = *Access::state(graph_);
  deferring(graph.problem, "SetInputsAlignAttrs", [&] {
    check_range("the size of the cache", most_waiting, 0, kMostAligned);
    if (most_waiting > 0 && timeout_ms != -1) check_range("the timeout", timeout_ms, 1, kLongestAlignment);
    graph.flow = {most_waiting, timeout_ms, most_waiting > 0 && drops_unpaired, graph.flow->catches,
                  graph.flow->keeps_fetched_ids};
  });
  return *this;
}

FlowGraph& FlowGraph::SetExceptionCatch(bool catches) {
  return Access::state(graph_)->flow->catches = catches, *this;
}

FlowGraph& FlowGraph::SetContainsNMappingNode(bool contains) {
  return Access::state(graph_)->flow->keeps_fetched_ids = contains, *this;
}

const char* FlowGraph::GetName() const { return Access::state(graph_)->name.c_str(); }

// The builders run now, while what they refer to is alive. AddGraph meets any mistake again.
const Graph& FlowGraph::ToGeGraph() const { return graph_.IsValid(), graph_; }

}  // namespace ge::dflow
