// From a FlowGraph to the stages of a flow of processes.
#include <algorithm>
#include <set>

#include "compat/dataflow/closures.h"
#include "compat/dataflow/data_flow.h"
#include "compat/functions/workspace.h"
#include "compat/stages/inlets.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

using flow::Outlet;
using flow::Process;
using Node = Snapshot::Node;
using ge::dflow::ProcessPointType;

constexpr int64_t kDefaultDepth = 128, kInnerDepth = 2;

/// One input of a stage.
struct Slot {
  int stage;
  size_t port;
};

struct Ports {
  std::vector<Slot> inputs;
  std::vector<Outlet> outputs;
};

// For each of the process point's ports, the node's.
std::vector<size_t> node_ports(const std::map<uint32_t, uint32_t>& mapped, size_t count, size_t points_count,
                               const char* side) {
  if (count != points_count)
    fail<ModelError>("it has ", count_of(count, side), ", but its process point has ", points_count);
  std::vector<size_t> ports(count, SIZE_MAX);
  for (uint32_t port = 0; port < count; ++port) {
    const uint32_t theirs = mapped.contains(port) ? mapped.at(port) : port;
    if (theirs >= count || ports[theirs] != SIZE_MAX)
      fail<ModelError>("its ", side, " ", port, " is mapped to ", side, " ", theirs,
                       " of the process point, which is missing or taken");
    ports[theirs] = port;
  }
  return ports;
}

const FlowFunc::Registration& registered(const std::vector<FlowFunc::Registration>& all,
                                         const FunctionPorts& wanted) {
  std::vector<std::string> names;
  for (const FlowFunc::Registration& function : all) {
    if (names.emplace_back(text_of(function.name)) != wanted.name) continue;
    if (wanted.is_stream == static_cast<bool>(function.on_queues)) return function;
    fail<ModelError>("function ", quote(wanted.name), " takes ", wanted.is_stream ? "messages" : "queues",
                     ", so its \"stream_input\" must be ", wanted.is_stream ? "false" : "true");
  }
  fail<ModelError>("no function is registered as ", quote(wanted.name), suggest(wanted.name, names));
}

class Assembler {
 public:
  Assembler(Machinery& machinery, std::shared_ptr<SharedVariables> variables)
      : machinery_(machinery), variables_(std::move(variables)) {}

  void run(const Snapshot& graph, const Options& options, const Deployment& deployment,
           const std::string& prefix) {
    // Checked now, because a node would put its own name in front and lose the status.
    options.cache_location("");
    machinery_.settings = *graph.flow;
    std::vector<Outlet> inputs;
    for (const size_t input : graph.inputs) {
      inputs.push_back({Outlet::kFlowInput, inputs.size()});
      layout_.inputs.push_back(graph.nodes[input].name);
    }
    layout_.outputs = add_graph(graph, {options, deployment, prefix}, *graph.flow, inputs);
    check_cycles();
    machinery_.channels = std::make_shared<flow::Channels>(std::move(layout_));
    for (const auto& worker : machinery_.workers) worker->attach(*machinery_.channels);
    for (const auto& worker : machinery_.workers) worker->start();
    machinery_.channels->start();
  }

 private:
  struct Context {
    const Options& options;
    const Deployment& deployment;
    std::string prefix;
    std::shared_ptr<FlowScope> scope = std::make_shared<FlowScope>();
  };

  int next_stage() const { return static_cast<int>(layout_.stages.size()); }

  int add_process(const std::string& name, size_t inputs, size_t outputs, Process process,
                  std::unique_ptr<Worker> worker) {
    process.step = [worker = machinery_.workers.emplace_back(std::move(worker)).get()] { worker->step(); };
    layout_.stages.push_back(
        {name, flow::task_of(std::move(process)), std::vector<flow::Inlet>(inputs), outputs});
    return next_stage() - 1;
  }

  template <class Make>
  int add_instances(const Node& node, const Context& context, const Worker::Place& place, size_t outputs,
                    Process process, const Make& make) {
    std::vector<std::unique_ptr<Worker>> all;
    while (all.size() < context.deployment.of(node.name).devices.size()) all.push_back(make(all.size()));
    const auto count = static_cast<int>(all.size());
    const int stage = add_process(place.name, place.inputs, outputs, std::move(process),
                                  make_instances(place, std::move(all), context.deployment.routes_by_load));
    return layout_.stages[stage].replicas = count, stage;
  }

  // A nested flow's own compile config may name a file.
  static Deployment deployment_for(const Options& own, const Context& context, const Deployment& otherwise) {
    return own[kDeployOption] != context.options[kDeployOption] ? read_deployment(own[kDeployOption])
                                                                : otherwise;
  }

  int add_relay(const std::string& name, std::function<bool(const flow::Tag&)> keeps = {}) {
    return add_process(name, 1, 1, {},
                       make_relay({name, nullptr, next_stage(), next_stage(), 1, {0}}, std::move(keeps)));
  }

  // Gives the queues of its outputs, for the caller to place.
  std::vector<flow::Inlet> add_graph(const Snapshot& graph, const Context& context,
                                     const FlowSettings& settings, const std::vector<Outlet>& inputs) {
    const std::string& prefix = context.prefix;
    context.deployment.check(graph);
    context.scope->settings = settings;
    std::vector<Ports> ports(graph.nodes.size());
    for (size_t i = 0; i < inputs.size(); ++i) ports[graph.inputs[i]].outputs = {inputs[i]};
    const auto inlet_from = [&](const Snapshot::Link& link, std::string name) {
      flow::Inlet inlet = {ports[link.node].outputs[link.port], std::move(name), kDefaultDepth};
      return apply_queue_attributes(graph.nodes[link.node], inlet), inlet;
    };
    const auto for_each_node = [&](const auto& action) {
      for (size_t i = 0; i < ports.size(); ++i) {
        try {
          if (!graph.nodes[i].is_data()) action(graph.nodes[i], ports[i]);
        } catch (const Error&) {
          rethrow_at(describe(graph.nodes[i]));
        }
      }
    };
    // All stages come before any edge, because a node may read what comes of its own output.
    for_each_node([&](const Node& node, Ports& own) { own = add_node(node, context); });
    for_each_node([&](const Node& node, const Ports& own) {
      for (uint32_t port = 0; port < node.counted_inputs; ++port) {
        flow::Inlet inlet = inlet_from(node.inputs.at(join(port)), join(prefix, node.name, ":", port));
        apply_queue_attributes(node, inlet);
        if (node.batching.contains(port))
          inlet = add_batching(prefix + node.name, node.batching.at(port), std::move(inlet));
        layout_.stages[own.inputs[port].stage].inlets[own.inputs[port].port] = std::move(inlet);
      }
    });
    std::vector<flow::Inlet> outputs;
    for (const Snapshot::Link& link : graph.outputs)
      outputs.push_back(inlet_from(link, join(prefix, "output:", outputs.size())));
    return outputs;
  }

  flow::Inlet add_batching(const std::string& name, const Definition::Batching& batching, flow::Inlet inlet) {
    const auto is_full = fullness_test(batching);
    // The batches of one input may have to wait for those of another, so their queue is as deep.
    flow::Inlet inner = {{next_stage(), 0},
                         inlet.name + "/batches",
                         inlet.overflow == Overflow::kBlock ? inlet.capacity : kInnerDepth};
    layout_.stages.push_back({name + "/batch", window_of(batching), {std::move(inlet)}});
    if (!is_full) return inner;
    const int relay = add_relay(name + "/remainder", [is_full](const flow::Tag& tag) {
      return tag.bypassed || tag.kind != flow::Tag::kValue || is_full(tag);
    });
    layout_.stages[relay].inlets = {inner};
    return {{relay, 0}, inner.name + "/full", inner.capacity};
  }

  Ports add_node(const Node& node, const Context& context) {
    if (node.counted_inputs == 0) fail<ModelError>("it has no input, so it would never run");
    if (node.find("_balance_scatter") != nullptr && node.find("_balance_gather") != nullptr)
      fail<ModelError>("it cannot both scatter and gather");
    if (node.point->type == ProcessPointType::FUNCTION) return add_functions(node, context);
    const Snapshot& graph = *node.point->graph;
    const std::vector<size_t> inputs =
        node_ports(node.input_map, node.counted_inputs, graph.input_count(), "input");
    const std::vector<size_t> outputs =
        node_ports(node.output_map, node.outputs, graph.output_count(), "output");
    return graph.flow ? add_nested_flow(node, context, inputs, outputs)
                      : add_model(node, context, inputs, outputs);
  }

  Ports add_model(const Node& node, const Context& context, const std::vector<size_t>& inputs,
                  const std::vector<size_t>& outputs) {
    const std::shared_ptr<ServedGraph> served = open_graph(*node.point, context);
    const Worker::Place place = {
        context.prefix + node.name, context.scope, next_stage(), next_stage(), inputs.size(), outputs};
    const int stage = add_instances(node, context, place, outputs.size(),
                                    {{}, pairing_of(context.scope->settings), flow::CustomTask::Role::kModel},
                                    [&](size_t) { return make_model_worker(place, served); });
    Ports ports = {std::vector<Slot>(inputs.size())};
    for (size_t i = 0; i < inputs.size(); ++i) ports.inputs[inputs[i]] = {stage, i};
    for (size_t i = 0; i < outputs.size(); ++i) ports.outputs.push_back({stage, i});
    return ports;
  }

  // Its stages join this flow's, with a relay for each of the node's ports.
  Ports add_nested_flow(const Node& node, const Context& context, const std::vector<size_t>& inputs,
                        const std::vector<size_t>& outputs) {
    const Snapshot& graph = *node.point->graph;
    const std::string name = context.prefix + node.name;
    Ports ports = {std::vector<Slot>(inputs.size()), std::vector<Outlet>(outputs.size())};
    std::vector<Outlet> inside;
    for (const size_t port : inputs) {
      const int relay = add_relay(join(name, "/in", port));
      ports.inputs[port] = {relay, 0};
      inside.push_back({relay, 0});
    }
    const FlowSettings settings =
        graph.flow->most_waiting > 0 || graph.flow->catches ? *graph.flow : context.scope->settings;
    const Options options = read_graph_config(*node.point, context.options).options;
    const Deployment deployment = deployment_for(
        options, context, {{}, context.deployment.of(node.name), context.deployment.routes_by_load});
    const std::vector<flow::Inlet> results =
        add_graph(graph, {options, deployment, name + "/"}, settings, inside);
    for (size_t i = 0; i < results.size(); ++i) {
      ports.outputs[outputs[i]] = {add_relay(join(name, "/out", outputs[i])), 0};
      layout_.stages.back().inlets = {results[i]};
    }
    return ports;
  }

  std::shared_ptr<ServedGraph> open_graph(const Point& point, const Context& context) const {
    const GraphConfig config = read_graph_config(point, context.options.for_nodes());
    auto graph =
        std::make_shared<ServedGraph>(point.graph, config.options, variables_, context.prefix + point.name);
    config.apply_to(graph->declared());
    if (std::ranges::count(graph->declared().is_described, false) == 0) graph->build({});
    return graph;
  }

  void add_closures(FunctionNode& node, const Deployment::Node& deployed, const Context& context) {
    for (const auto& [key, point] : node.point->closures) {
      const bool is_listed = deployed.closures.contains(key);
      const Deployment listed = is_listed ? *deployed.closures.at(key) : Deployment();
      if (point->graph->flow && node.instances > 1)
        fail<ModelError>("it invokes the FlowGraph ", quote(key), ", so it can have only one device");
      if (!point->graph->flow) {
        if (is_listed && (!listed.nodes.empty() || listed.others.devices.size() != deployed.devices.size()))
          fail<ModelError>("its closure ", quote(key),
                           " is a graph, so it needs a \"logic_device_list\" as long as the node's");
        node.closures[key] = closure_of(open_graph(*point, context));
        continue;
      }
      const Options options = read_graph_config(*point, context.options).options;
      const Deployment deployment = deployment_for(options, context, listed);
      machinery_.closures.push_back(
          assemble(*point->graph, options, variables_, deployment, context.prefix + point->name + "/"));
      node.closures[key] = closure_of(machinery_.closures.back());
    }
  }

  Ports add_functions(const Node& node, const Context& context) {
    const Point& point = *node.point;
    if (!point.hosted && point.config.empty())
      fail<ModelError>("FunctionPp ", quote(point.name), " needs SetCompileConfig");
    const FunctionConfig config = point.hosted
                                      ? FunctionConfig{node.counted_inputs, node.outputs, point.hosted->ports}
                                      : read_function_config(point.config);
    const std::vector<size_t> inputs =
        node_ports(node.input_map, node.counted_inputs, config.inputs, "input");
    const std::vector<size_t> outputs = node_ports(node.output_map, node.outputs, config.outputs, "output");
    config.check_ports();
    const Library library =
        point.hosted
            ? Library{"", &point.hosted->functions}
            : load_workspace(config.workspace, context.options.cache_location(context.prefix + point.name));
    const Deployment::Node& deployed = context.deployment.of(node.name);
    FunctionNode next = {
        node.point, inputs.size(), outputs, library.folder, 0, static_cast<int32_t>(deployed.devices.size())};
    add_closures(next, deployed, context);
    const size_t first_instance = machinery_.nodes.size();
    for (const int32_t device : deployed.devices)
      next.device = device, machinery_.nodes.push_back(next), ++next.instance;

    const int first = next_stage();
    Ports ports = {std::vector<Slot>(inputs.size())};
    for (size_t i = 0; i < outputs.size(); ++i) ports.outputs.push_back({first, i});
    for (const FunctionPorts& function : config.functions) {
      Worker::Place place = {
          join(context.prefix, node.name, config.functions.size() > 1 ? "." + function.name : ""),
          context.scope, next_stage(), first, function.inputs.size()};
      for (const size_t output : function.outputs) place.outputs.push_back(outputs[output]);
      for (size_t i = 0; i < function.inputs.size(); ++i)
        ports.inputs[inputs[function.inputs[i]]] = {place.stage, i};
      writers_[place.stage] = first;
      const flow::Pairing pairing =
          function.is_stream ? flow::Pairing{flow::Pairing::kNone} : pairing_of(context.scope->settings);
      if (function.is_stream && next.instances > 1)
        fail<ModelError>("function ", quote(function.name),
                         " reads its queues itself, so it can have only one device");
      add_instances(node, context, place, place.stage == first ? outputs.size() : 0,
                    {{}, pairing, flow::CustomTask::Role::kFunction}, [&](size_t instance) {
                      return make_function_worker(place, machinery_.nodes[first_instance + instance],
                                                  registered(*library.functions, function));
                    });
      for (const size_t output : place.outputs)
        layout_.stages[first].delegated_outputs.emplace(output, place.stage);
    }
    return ports;
  }

  // A cycle is sound only if something outside it can set it going.
  void check_cycles() const {
    std::set<int> running, writing = {Outlet::kFlowInput};
    const auto is_fed = [&](const flow::Inlet& inlet) { return writing.contains(inlet.source.stage); };
    for (size_t before = SIZE_MAX; std::exchange(before, running.size()) != running.size();) {
      for (int i = 0; i < next_stage(); ++i) {
        const flow::StageLayout& stage = layout_.stages[i];
        const Process* process = flow::process_of(stage);
        const bool needs_all = process == nullptr || process->pairing.kind == flow::Pairing::kByOrder;
        if (needs_all ? std::ranges::all_of(stage.inlets, is_fed) : std::ranges::any_of(stage.inlets, is_fed))
          running.insert(i), writing.insert(writers_.contains(i) ? writers_.at(i) : i);
      }
    }
    for (int i = 0; i < next_stage(); ++i) {
      if (!running.contains(i))
        fail<ModelError>("node ", quote(layout_.stages[i].name),
                         " could never run, because it waits on a cycle");
    }
  }

  Machinery& machinery_;
  const std::shared_ptr<SharedVariables> variables_;
  flow::Layout layout_;
  /// For each function's stage, the one whose outputs it writes.
  std::map<int, int> writers_;
};

}  // namespace

std::shared_ptr<Machinery> assemble(const Snapshot& graph, const Options& options,
                                    const std::shared_ptr<SharedVariables>& variables,
                                    const Deployment& deployment, const std::string& prefix) {
  profile::start_from_environment();
  auto machinery = std::make_shared<Machinery>();
  Assembler(*machinery, variables).run(graph, options, deployment, prefix);
  return machinery;
}

}  // namespace hr::compat
