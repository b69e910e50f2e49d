// The classes of ge::dflow. They only record what they are told, until a session starts the graph.
#include "flow_graph/flow_graph.h"

#include "compat/common/access.h"
#include "compat/graphs/graph_state.h"

namespace hr::compat {
namespace {

// The Graph Engine's own limits.
constexpr uint32_t kMaxWaitingForPartners = 1024;
constexpr int32_t kMaxAlignmentTimeoutMs = 600000;
constexpr int64_t kMaxBatchSize = 1 << 30;
constexpr int64_t kMaxBatchAxis = 15;

void check_range(const char* field, int64_t value, int64_t low, int64_t high) {
  if (value >= low && value <= high) return;
  if (low == high)
    fail<InputError>(field, " is ", value, ", but must be ", low, ", since it is not supported");
  fail<InputError>(field, " is ", value, ", but must be from ", low, " to ", high);
}

void check_unused(const char* field, int64_t value) { check_range(field, value, 0, 0); }

void check_count_batch(const ge::dflow::CountBatch& batch) {
  check_range("batch_size", batch.batch_size, 1, kMaxBatchSize);
  check_range("slide_stride", batch.slide_stride, 0, batch.batch_size);
  check_range("timeout", batch.timeout, 0, UINT32_MAX - 1);
  check_unused("batch_dim", batch.batch_dim);
  check_unused("flag", batch.flag);
}

void check_time_batch(const ge::dflow::TimeBatch& batch) {
  if (batch.time_window <= 0 && batch.time_window != -1)
    fail<InputError>("time_window is ", batch.time_window, ", but must be positive or -1");
  check_range("batch_dim", batch.batch_dim, -1, kMaxBatchAxis);
  check_unused("time_interval", batch.time_interval);
  check_unused("timeout", batch.timeout);
  check_unused("flag", batch.flag);
  check_unused("padding", batch.padding ? 1 : 0);
}

Batching batching_from(const ge::dflow::DataFlowInputAttr& attribute) {
  if (attribute.attr_type == ge::dflow::COUNT_BATCH) {
    const auto& batch =
        not_null(static_cast<const ge::dflow::CountBatch*>(attribute.attr_value), "the CountBatch");
    check_count_batch(batch);
    return batch;
  }
  if (attribute.attr_type == ge::dflow::TIME_BATCH) {
    const auto& batch =
        not_null(static_cast<const ge::dflow::TimeBatch*>(attribute.attr_value), "the TimeBatch");
    check_time_batch(batch);
    return batch;
  }
  fail<InputError>("the attribute is neither COUNT_BATCH nor TIME_BATCH");
}

void check_mapping(const OperatorState& node, const ge::dflow::ProcessPoint& point, uint32_t port,
                   uint32_t port_count) {
  if (node.point != Access::state(point))
    fail<InputError>("process point ", quote(Access::state(point)->name),
                     " is not this node's; call AddPp first");
  if (port >= port_count) fail<InputError>("the node has no port ", port, "; it has ", port_count);
}

ge::dflow::GraphBuilder to_graph_builder(const ge::dflow::FlowGraphBuilder& builder) {
  if (!builder) return nullptr;
  return [builder] { return ge::Graph(builder().ToGeGraph()); };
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
    : state_(std::make_shared<ProcessPointState>()) {
  state_->type = type;
  state_->name = text_of(name);
  state_->builder = std::move(builder);
  if (state_->name.empty()) state_->deferred_error = "it needs a name";
  if (type != ProcessPointType::FUNCTION && !state_->builder) state_->deferred_error = "its builder is null";
}

ProcessPointType ProcessPoint::GetProcessPointType() const { return state_->type; }
const char* ProcessPoint::GetProcessPointName() const { return state_->name.c_str(); }
const char* ProcessPoint::GetCompileConfig() const { return state_->config.c_str(); }
void ProcessPoint::set_config(const AscendString& path) { state_->config = text_of(path); }

void ProcessPoint::set_parameter(const AscendString& name, AttrPointer value) {
  state_->parameters.insert_or_assign(text_of(name), read_attr(value));
}

void ProcessPoint::add_closure(const AscendString& key, const ProcessPoint& closure) {
  defer_errors(state_->deferred_error, "AddInvokedClosure", [&] {
    if (closure.state_->type == ProcessPointType::FUNCTION)
      fail<InputError>("a closure must be a GraphPp or a FlowGraphPp");
    const std::string name = text_of(key);
    if (name.empty() || state_->closures.contains(name))
      fail<InputError>("the key ", hr::quote(name), " is empty or taken");
    state_->closures[name] = closure.state_;
  });
}

FlowGraphPp::FlowGraphPp(const AscendString& name, const FlowGraphBuilder& builder)
    : ProcessPoint(ProcessPointType::FLOW_GRAPH, name, to_graph_builder(builder)) {}

FlowOperator::FlowOperator(const AscendString& name, const AscendString& type, uint32_t inputs,
                           uint32_t outputs)
    : Operator(name, type) {
  edit_operator(*this, "FlowNode", [&](OperatorState& state) {
    check_range("the number of inputs", inputs, 0, kMaxPorts);
    check_range("the number of outputs", outputs, 0, kMaxPorts);
    state.dynamic_input_count = inputs;
    state.output_count = outputs;
  });
}

FlowNode& FlowNode::AddPp(const ProcessPoint& point) {
  edit_operator(*this, "AddPp", [&](OperatorState& node) {
    if (node.point) fail<InputError>("the node already has process point ", hr::quote(node.point->name));
    node.point = Access::state(point);
  });
  return *this;
}

FlowNode& FlowNode::MapInput(uint32_t node_input, const ProcessPoint& point, uint32_t point_input,
                             const std::vector<DataFlowInputAttr>& attributes) {
  edit_operator(*this, "MapInput", [&](OperatorState& node) {
    check_mapping(node, point, node_input, node.dynamic_input_count);
    if (attributes.size() > 1) fail<InputError>("an input takes one kind of batching at most");
    node.input_map[node_input] = point_input;
    node.batching.erase(node_input);
    if (!attributes.empty()) node.batching[node_input] = batching_from(attributes[0]);
  });
  return *this;
}

FlowNode& FlowNode::MapOutput(uint32_t node_output, const ProcessPoint& point, uint32_t point_output) {
  edit_operator(*this, "MapOutput", [&](OperatorState& node) {
    check_mapping(node, point, node_output, node.output_count);
    node.output_map[node_output] = point_output;
  });
  return *this;
}

FlowGraph::FlowGraph(const AscendString& name) : graph_(name) { Access::state(graph_)->flow.emplace(); }

FlowGraph& FlowGraph::SetInputsAlignAttrs(uint32_t most_waiting, int32_t timeout_ms, bool drops_unpaired) {
  GraphState& graph = *Access::state(graph_);
  defer_errors(graph.deferred_error, "SetInputsAlignAttrs", [&] {
    check_range("the size of the cache", most_waiting, 0, kMaxWaitingForPartners);
    const bool pairs_by_id = most_waiting > 0;
    if (pairs_by_id && timeout_ms != -1) check_range("the timeout", timeout_ms, 1, kMaxAlignmentTimeoutMs);
    graph.flow->max_waiting = most_waiting;
    graph.flow->timeout_ms = timeout_ms;
    graph.flow->drops_unpaired = pairs_by_id && drops_unpaired;
  });
  return *this;
}

FlowGraph& FlowGraph::SetExceptionCatch(bool catches) {
  Access::state(graph_)->flow->catches_exceptions = catches;
  return *this;
}

FlowGraph& FlowGraph::SetContainsNMappingNode(bool contains) {
  Access::state(graph_)->flow->keeps_fetched_ids = contains;
  return *this;
}

const char* FlowGraph::GetName() const { return Access::state(graph_)->name.c_str(); }

const Graph& FlowGraph::ToGeGraph() const {
  // This calls the builders now, while what they refer to is alive. AddGraph meets any mistake again.
  graph_.IsValid();
  return graph_;
}

}  // namespace ge::dflow
