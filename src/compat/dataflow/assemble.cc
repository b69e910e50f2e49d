#include "compat/dataflow/assemble.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "compat/dataflow/closures.h"
#include "compat/dataflow/graph_config.h"
#include "compat/dataflow/inlets.h"
#include "compat/dataflow/layout_builder.h"
#include "compat/stages/instances.h"
#include "compat/stages/model_runner.h"
#include "compat/workspaces/function_library.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

using Role = flow::CustomTask::Role;
using Runners = std::vector<std::unique_ptr<DataFlowStage>>;

constexpr int64_t kDefaultQueueDepth = 128;

/// What the nodes of one FlowGraph, which may be nested, have in common.
struct GraphContext {
  const OptionSet& options;
  const Deployment& deployment;
  /// Goes in front of their names.
  std::string prefix;
  std::shared_ptr<FlowScope> scope;
};

/// Where a node's ports have ended up. A node may become several stages.
struct NodePorts {
  struct Input {
    int stage;
    size_t port;
  };
  std::vector<Input> inputs;
  std::vector<flow::Outlet> outputs;
};

/// For each port of a node's process point, the node's.
struct PortMap {
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

/// `mapped` goes from the node's ports to the process point's. Any other port keeps its number.
std::vector<size_t> invert_mapping(const std::map<uint32_t, uint32_t>& mapped, size_t node_count,
                                   size_t point_count, const char* side) {
  constexpr size_t kUnmapped = SIZE_MAX;
  if (node_count != point_count)
    fail<ModelError>("it has ", count_of(node_count, side), ", but its process point has ", point_count);
  std::vector<size_t> node_ports(point_count, kUnmapped);
  for (uint32_t port = 0; port < node_count; ++port) {
    const uint32_t point_port = mapped.contains(port) ? mapped.at(port) : port;
    if (point_port >= point_count || node_ports[point_port] != kUnmapped)
      fail<ModelError>("its ", side, " ", port, " is mapped to ", side, " ", point_port,
                       " of the process point, which is missing or taken");
    node_ports[point_port] = port;
  }
  return node_ports;
}

PortMap map_ports(const Snapshot::Node& node, size_t point_inputs, size_t point_outputs) {
  return {invert_mapping(node.input_map, node.dynamic_input_count, point_inputs, "input"),
          invert_mapping(node.output_map, node.output_count, point_outputs, "output")};
}

std::vector<flow::Outlet> outlets_of(int stage, size_t count) {
  std::vector<flow::Outlet> outlets;
  for (size_t port = 0; port < count; ++port) outlets.push_back({stage, port});
  return outlets;
}

std::shared_ptr<FlowScope> make_scope(const FlowSettings& settings) {
  auto scope = std::make_shared<FlowScope>();
  scope->settings = settings;
  return scope;
}

/// A nested flow's own compile config may name a deploy file.
Deployment nested_deployment(const OptionSet& options, const GraphContext& parent,
                             const Deployment& inherited) {
  const std::string path = options.get(option::kDeployFile);
  return path != parent.options.get(option::kDeployFile) ? read_deployment(path) : inherited;
}

FunctionConfig function_config_of(const Snapshot::Node& node) {
  const ProcessPointState& point = *node.point;
  if (point.hosted) return {node.dynamic_input_count, node.output_count, point.hosted->ports};
  if (point.config.empty()) fail<ModelError>("FunctionPp ", quote(point.name), " needs SetCompileConfig");
  return read_function_config(point.config);
}

FunctionLibrary load_functions(const ProcessPointState& point, const FunctionConfig& config,
                               const GraphContext& context) {
  if (point.hosted) return {.folder = "", .functions = &point.hosted->functions};
  return load_workspace(config.workspace, context.options.cache_location(context.prefix + point.name));
}

const FlowFunc::Registration& find_function(const FunctionLibrary& library, const FunctionPorts& wanted) {
  std::vector<std::string> names;
  for (const FlowFunc::Registration& function : *library.functions) {
    names.push_back(text_of(function.name));
    if (names.back() != wanted.name) continue;
    const bool takes_queues = function.on_queues != nullptr;
    if (takes_queues != wanted.is_stream)
      fail<ModelError>("function ", quote(wanted.name), " takes ", takes_queues ? "queues" : "messages",
                       ", so its \"stream_input\" must be ", takes_queues ? "true" : "false");
    return function;
  }
  fail<ModelError>("no function is registered as ", quote(wanted.name), suggest(wanted.name, names));
}

class Assembler {
 public:
  Assembler(RunningFlow& flow, std::shared_ptr<SessionVariables> variables)
      : flow_(flow), variables_(std::move(variables)), builder_(flow) {}

  void run(const Snapshot& graph, const GraphContext& context) {
    std::vector<flow::Outlet> inputs;
    for (const size_t input : graph.inputs) inputs.push_back(builder_.add_input(graph.nodes[input].name));
    builder_.start(add_graph(graph, context, inputs));
  }

 private:
  /// Gives the queues of its outputs, for the caller to connect.
  std::vector<flow::Inlet> add_graph(const Snapshot& graph, const GraphContext& context,
                                     const std::vector<flow::Outlet>& inputs) {
    context.deployment.check(graph);
    std::vector<NodePorts> ports(graph.nodes.size());
    for (size_t i = 0; i < inputs.size(); ++i) ports[graph.inputs[i]].outputs = {inputs[i]};

    const auto for_each_flow_node = [&](const auto& action) {
      for (size_t i = 0; i < graph.nodes.size(); ++i) {
        try {
          if (!graph.nodes[i].is_data()) action(i);
        } catch (const Error&) {
          rethrow_at(describe(graph.nodes[i]));
        }
      }
    };
    // All stages come before any edge, because a node may read what comes of its own output.
    for_each_flow_node([&](size_t i) { ports[i] = add_node(graph.nodes[i], context); });
    for_each_flow_node([&](size_t i) { connect_inputs(graph, i, ports, context); });

    std::vector<flow::Inlet> outputs;
    for (const Snapshot::Output& output : graph.outputs)
      outputs.push_back(queue_from(graph, output, ports, join(context.prefix, "output:", outputs.size())));
    return outputs;
  }

  static flow::Inlet queue_from(const Snapshot& graph, const Snapshot::Output& source,
                                const std::vector<NodePorts>& ports, std::string name) {
    flow::Inlet inlet = {ports[source.node].outputs[source.port], std::move(name), kDefaultQueueDepth};
    apply_queue_attributes(graph.nodes[source.node], inlet);
    return inlet;
  }

  void connect_inputs(const Snapshot& graph, size_t index, const std::vector<NodePorts>& ports,
                      const GraphContext& context) {
    const Snapshot::Node& node = graph.nodes[index];
    const std::string name = context.prefix + node.name;
    for (uint32_t port = 0; port < node.dynamic_input_count; ++port) {
      flow::Inlet inlet = queue_from(graph, node.inputs.at(join(port)), ports, join(name, ":", port));
      // The reader's attributes override the writer's.
      apply_queue_attributes(node, inlet);
      if (node.batching.contains(port))
        inlet = builder_.add_batching(name, node.batching.at(port), std::move(inlet));
      const NodePorts::Input& target = ports[index].inputs[port];
      builder_.connect(target.stage, target.port, std::move(inlet));
    }
  }

  NodePorts add_node(const Snapshot::Node& node, const GraphContext& context) {
    if (node.dynamic_input_count == 0) fail<ModelError>("it has no input, so it would never run");
    if (node.find_attribute("_balance_scatter") != nullptr &&
        node.find_attribute("_balance_gather") != nullptr)
      fail<ModelError>("it cannot both scatter and gather");
    if (node.point->type == ge::dflow::ProcessPointType::FUNCTION) return add_functions(node, context);
    const Snapshot& graph = *node.point->graph;
    const PortMap map = map_ports(node, graph.input_count(), graph.output_count());
    return graph.flow ? add_nested_flow(node, map, context) : add_model(node, map, context);
  }

  NodePorts add_model(const Snapshot::Node& node, const PortMap& map, const GraphContext& context) {
    const std::shared_ptr<ModelGraph> graph = open_graph(*node.point, context);
    const int stage = builder_.next_stage();
    const StageWiring wiring = {.name = context.prefix + node.name,
                                .scope = context.scope,
                                .reading_stage = stage,
                                .writing_stage = stage,
                                .input_count = map.inputs.size(),
                                .outputs = map.outputs};
    const size_t instance_count = context.deployment.of(node.name).devices.size();
    Runners runners;
    for (size_t i = 0; i < instance_count; ++i) runners.push_back(make_model_runner(wiring, graph));
    builder_.add_stage(
        {.wiring = wiring,
         .runner = make_instance_group(wiring, std::move(runners), context.deployment.routes_by_load),
         .output_count = map.outputs.size(),
         .role = Role::kModel,
         .pairing = pairing_of(context.scope->settings),
         .replicas = instance_count});

    NodePorts ports = {std::vector<NodePorts::Input>(map.inputs.size()),
                       outlets_of(stage, map.outputs.size())};
    for (size_t i = 0; i < map.inputs.size(); ++i) ports.inputs[map.inputs[i]] = {stage, i};
    return ports;
  }

  /// It is compiled now if all its inputs are described, and otherwise at its first message.
  std::shared_ptr<ModelGraph> open_graph(const ProcessPointState& point, const GraphContext& context) const {
    const GraphConfig config = read_graph_config(point, context.options.for_nodes());
    auto graph =
        std::make_shared<ModelGraph>(point.graph, config.options, variables_, context.prefix + point.name);
    config.apply_to(graph->declared());
    if (std::ranges::count(graph->declared().is_described, false) == 0) graph->build({});
    return graph;
  }

  // Its stages join this flow's, with a relay for each of the node's ports.
  NodePorts add_nested_flow(const Snapshot::Node& node, const PortMap& map, const GraphContext& parent) {
    const Snapshot& graph = *node.point->graph;
    const std::string name = parent.prefix + node.name;
    NodePorts ports = {std::vector<NodePorts::Input>(map.inputs.size()),
                       std::vector<flow::Outlet>(map.outputs.size())};
    std::vector<flow::Outlet> inputs;
    for (const size_t port : map.inputs) {
      const int relay = builder_.add_relay(join(name, "/in", port));
      ports.inputs[port] = {relay, 0};
      inputs.push_back({relay, 0});
    }

    const OptionSet options = read_graph_config(*node.point, parent.options).options;
    const Deployment inherited = {.default_node = parent.deployment.of(node.name),
                                  .routes_by_load = parent.deployment.routes_by_load};
    const Deployment deployment = nested_deployment(options, parent, inherited);
    const bool has_own_settings = graph.flow->max_waiting > 0 || graph.flow->catches_exceptions;
    const FlowSettings& settings = has_own_settings ? *graph.flow : parent.scope->settings;
    const std::vector<flow::Inlet> outputs =
        add_graph(graph, {options, deployment, name + "/", make_scope(settings)}, inputs);

    for (size_t i = 0; i < outputs.size(); ++i) {
      const int relay = builder_.add_relay(join(name, "/out", map.outputs[i]));
      builder_.connect(relay, 0, outputs[i]);
      ports.outputs[map.outputs[i]] = {relay, 0};
    }
    return ports;
  }

  // Each function gets a stage, and the first of those has all the node's outputs.
  NodePorts add_functions(const Snapshot::Node& node, const GraphContext& context) {
    const FunctionConfig config = function_config_of(node);
    const PortMap map = map_ports(node, config.input_count, config.output_count);
    config.check_ports();
    const FunctionLibrary library = load_functions(*node.point, config, context);
    const std::vector<NodeInstance*> instances = add_instances(node, map, library, context);

    const int first_stage = builder_.next_stage();
    NodePorts ports = {std::vector<NodePorts::Input>(map.inputs.size()),
                       outlets_of(first_stage, map.outputs.size())};
    for (const FunctionPorts& function : config.functions) {
      if (function.is_stream && instances.size() > 1)
        fail<ModelError>("function ", quote(function.name),
                         " reads its queues itself, so it can have only one device");
      const int stage = builder_.next_stage();
      StageWiring wiring = {.name = context.prefix + node.name,
                            .scope = context.scope,
                            .reading_stage = stage,
                            .writing_stage = first_stage,
                            .input_count = function.inputs.size()};
      if (config.functions.size() > 1) wiring.name += "." + function.name;
      for (const size_t output : function.outputs) wiring.outputs.push_back(map.outputs[output]);
      for (size_t i = 0; i < function.inputs.size(); ++i)
        ports.inputs[map.inputs[function.inputs[i]]] = {stage, i};

      Runners runners;
      for (NodeInstance* instance : instances)
        runners.push_back(make_function_runner(wiring, *instance, find_function(library, function)));
      builder_.add_stage(
          {.wiring = wiring,
           .runner = make_instance_group(wiring, std::move(runners), context.deployment.routes_by_load),
           .output_count = stage == first_stage ? map.outputs.size() : 0,
           .role = Role::kFunction,
           .pairing = function.is_stream ? Pairing{Pairing::kNone} : pairing_of(context.scope->settings),
           .replicas = instances.size()});
    }
    return ports;
  }

  /// One for each of the node's devices.
  std::vector<NodeInstance*> add_instances(const Snapshot::Node& node, const PortMap& map,
                                           const FunctionLibrary& library, const GraphContext& context) {
    const Deployment::Node& deployed = context.deployment.of(node.name);
    std::map<std::string, Closure> closures;
    for (const auto& [key, point] : node.point->closures)
      closures[key] = open_closure(key, *point, deployed, context);

    std::vector<NodeInstance*> instances;
    for (const int32_t device : deployed.devices) {
      NodeInstance& instance = flow_.instances.emplace_back();
      instance.point = node.point;
      instance.input_count = map.inputs.size();
      instance.outputs = map.outputs;
      instance.work_path = library.folder;
      instance.id = static_cast<int32_t>(instances.size());
      instance.instance_count = static_cast<int32_t>(deployed.devices.size());
      instance.device = device;
      instance.closures = closures;
      instances.push_back(&instance);
    }
    return instances;
  }

  Closure open_closure(const std::string& key, const ProcessPointState& point,
                       const Deployment::Node& invoker, const GraphContext& context) {
    const bool is_listed = invoker.closures.contains(key);
    const Deployment listed = is_listed ? *invoker.closures.at(key) : Deployment();
    if (!point.graph->flow) {
      const bool matches_invoker =
          listed.nodes.empty() && listed.default_node.devices.size() == invoker.devices.size();
      if (is_listed && !matches_invoker)
        fail<ModelError>("its closure ", quote(key),
                         " is a graph, so it needs a \"logic_device_list\" as long as the node's");
      return make_closure(open_graph(point, context));
    }
    if (invoker.devices.size() > 1)
      fail<ModelError>("it invokes the FlowGraph ", quote(key), ", so it can have only one device");
    const OptionSet options = read_graph_config(point, context.options).options;
    const Deployment deployment = nested_deployment(options, context, listed);
    flow_.closures.push_back(
        assemble(*point.graph, options, variables_, deployment, context.prefix + point.name + "/"));
    return make_closure(flow_.closures.back());
  }

  RunningFlow& flow_;
  const std::shared_ptr<SessionVariables> variables_;
  LayoutBuilder builder_;
};

}  // namespace

std::shared_ptr<RunningFlow> assemble(const Snapshot& graph, const OptionSet& options,
                                      const std::shared_ptr<SessionVariables>& variables,
                                      const Deployment& deployment, const std::string& prefix) {
  profile::start_from_environment();
  // The cache's options are checked now, because a node would put its own name in front and lose the status.
  options.cache_location("");
  auto flow = std::make_shared<RunningFlow>();
  flow->settings = *graph.flow;
  Assembler(*flow, variables).run(graph, {options, deployment, prefix, make_scope(*graph.flow)});
  return flow;
}

}  // namespace hr::compat
