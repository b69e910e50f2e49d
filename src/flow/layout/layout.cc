#include "flow/layout/layout.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "engine/engine.h"
#include "flow/layout/scopes.h"
#include "profile/session.h"

namespace hr::flow {
namespace {

using Outlets = std::vector<Outlet>;
using Names = std::map<const Operator*, std::string>;

// Between a window or a gather and its node. The node's own depth applies in front of them.
constexpr int64_t kInnerCapacity = 2;

Names unique_names(std::vector<std::shared_ptr<Operator>> operators) {
  // Chosen names first, so that a default name never takes one away.
  std::ranges::sort(operators, {}, [](const auto& target) {
    return std::pair(target->options.name.empty(), target->serial);
  });
  Names names;
  std::set<std::string> taken;
  // The highest number that has been put behind each default name.
  std::map<std::string, int> last_numbers;
  for (const auto& target : operators) {
    const std::string wanted = target->name();
    if (taken.contains(wanted) && !target->options.name.empty())
      fail<ModelError>("two nodes or inputs are named ", quote(wanted), "; give each its own name");
    int& number = last_numbers.try_emplace(wanted, 1).first->second;
    std::string name = wanted;
    while (taken.contains(name)) {
      ++number;
      name = join(wanted, "_", number);
    }
    taken.insert(name);
    names[target.get()] = name;
  }
  return names;
}

std::vector<TensorSpec> open_inputs(const Model& model) {
  std::vector<TensorSpec> specs;
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    if (!model.is_frozen(i)) specs.push_back(model.inputs()[i]);
  }
  return specs;
}

// How many inputs a node's process point takes, and how many outputs it has.
struct Arity {
  size_t least_inputs;
  size_t most_inputs;
  size_t outputs;
};

Arity arity_of(const Operator& node) {
  if (const auto* function = std::get_if<FunctionPp>(&node.point))
    return {function->definition().least_inputs, function->definition().most_inputs, node.outputs};
  if (const auto* model = std::get_if<Model>(&node.point)) {
    const size_t inputs = open_inputs(*model).size();
    return {inputs, inputs, model->outputs().size()};
  }
  const Wiring& nested = *std::get<std::shared_ptr<const Wiring>>(node.point);
  return {nested.inputs.size(), nested.inputs.size(), nested.outputs.size()};
}

std::string describe_broken_bound(const Arity& arity, size_t wired) {
  if (arity.least_inputs == arity.most_inputs) return join(arity.least_inputs);
  return wired < arity.least_inputs ? join("at least ", arity.least_inputs)
                                    : join("at most ", arity.most_inputs);
}

void check_ports(const Operator& node, const std::string& name) {
  const Arity arity = arity_of(node);
  const size_t wired = node.inputs.size();
  if (wired == 0) fail<ModelError>("node ", quote(name), " is not wired; call it with its inputs");
  if (wired < arity.least_inputs || wired > arity.most_inputs) {
    fail<ModelError>("node ", quote(name), " is wired to ", count_of(wired, "input"), ", but takes ",
                     describe_broken_bound(arity, wired));
  }
  if (arity.outputs != node.outputs) {
    fail<ModelError>("node ", quote(name), " is declared with ", count_of(node.outputs, "output"),
                     ", but has ", arity.outputs);
  }
  if (const size_t windows = node.options.input_windows.size(); windows != 0 && windows != wired) {
    fail<ModelError>("node ", quote(name), " has ", count_of(windows, "window"), " for ",
                     count_of(wired, "input"));
  }
}

// Where the sizes agree by chance, splitting such an output would give members each other's values.
void check_batch_axis(const Model& model, const std::string& name) {
  for (const TensorSpec& input : open_inputs(model)) {
    if (!input.shape || input.shape->empty() || input.shape->front().name.empty()) continue;
    for (const TensorSpec& output : model.outputs()) {
      if (!output.shape) continue;
      const auto axis = std::ranges::find(*output.shape, input.shape->front().name, &Dim::name);
      if (axis == output.shape->begin() || axis == output.shape->end()) continue;
      fail<ModelError>("node ", quote(name), " splits its batch along axis 0, but output ",
                       quote(output.name), " has ", quote(axis->name), " on axis ",
                       axis - output.shape->begin(), "; transpose it in the model, or leave the batch out");
    }
  }
}

bool is_window(const Window& window) { return !std::holds_alternative<std::monostate>(window); }

void check_combination(const Operator& node, const std::string& name, bool runs_whole) {
  const NodeOptions& options = node.options;
  const auto refuse = [&](bool condition, std::string_view what) {
    if (condition) fail<ModelError>("node ", quote(name), " ", what);
  };
  const auto* function = std::get_if<FunctionPp>(&node.point);
  const bool generates = function != nullptr && function->definition().generates;
  const bool shares = function != nullptr && function->definition().shares_object;
  const bool has_window = is_window(options.window);
  const bool has_windows = !options.input_windows.empty();
  refuse(options.gather && (has_window || has_windows || options.batch),
         "cannot both gather and batch; split it in two");
  refuse(has_window && has_windows, "has both one window and a window per input");
  refuse(generates && options.batch,
         "is a generator, so its batch could not be split again; batch the node after it");
  refuse(shares && options.replicas > 1, "shares one object, so it cannot have replicas");
  refuse(shares && generates,
         "shares its object's thread, so it cannot be a generator; return a list and generate from that");
  const bool is_inlined = std::holds_alternative<std::shared_ptr<const Wiring>>(node.point) && !runs_whole;
  const bool has_threads = options.replicas > 1 && options.place == Where::kThread;
  const bool sets_queues = options.queue_depth || options.overflow != Overflow::kBlock;
  refuse(is_inlined && (options.batch || has_windows || has_threads || sets_queues),
         "is a nested flow; set batches, windows per input, replicas and queues on the nodes inside it");
}

// Whether it acts as one function would: any worker can then serve any message, and serve it again.
bool answers_one_by_one(const Layout& layout) {
  const auto drops = [](const Inlet& inlet) { return inlet.overflow != Overflow::kBlock; };
  for (const StageLayout& stage : layout.stages) {
    if (std::holds_alternative<Window>(stage.task) || std::ranges::any_of(stage.inlets, drops)) return false;
  }
  for (size_t i = 0; i < layout.outputs.size(); ++i) {
    if (layout.outputs[i].depth > 0 || layout.inputs_behind[i].size() != layout.inputs.size()) return false;
  }
  return true;
}

// The layout that each worker runs, if `node` is a nested flow that is placed and can run whole.
std::shared_ptr<const Layout> whole_flow_of(const Operator& node, const std::string& name);

// The nodes of a placed flow that cannot run whole are placed one by one.
Operator placed_like(Operator node, const NodeOptions& outer) {
  NodeOptions& options = node.options;
  if (outer.place == Where::kThread || options.place != Where::kThread) return node;
  options.place = outer.place;
  options.retries = outer.retries;
  options.resources = outer.resources;
  options.replicas =
      static_cast<int>(std::min<int64_t>(int64_t{options.replicas} * outer.replicas, kMaxReplicas));
  return node;
}

class LayoutMaker {
 public:
  Layout run(const Wiring& wiring, const std::string& prefix = "") && {
    const Names names = unique_names(operators_in_order(wiring));
    Outlets inputs;
    for (const auto& input : wiring.inputs) {
      inputs.push_back({Outlet::kFlowInput, inputs.size()});
      layout_.inputs.push_back(names.at(input.get()));
    }
    for (const Outlet& outlet : add_flow(wiring, inputs, prefix, {})) {
      layout_.outputs.push_back(
          inlet(outlet, join("output:", layout_.outputs.size()), wiring.queue_depth, Overflow::kBlock));
    }
    scopes_.add_outputs();
    return std::move(layout_);
  }

 private:
  Inlet inlet(const Outlet& source, std::string name, int64_t capacity, Overflow overflow) {
    while (queue_names_.contains(name)) name += '\'';
    queue_names_.insert(name);
    return {source, std::move(name), capacity, overflow, scopes_.depth_of(source)};
  }

  Outlets add_flow(const Wiring& wiring, const Outlets& inputs, const std::string& prefix,
                   const NodeOptions& outer) {
    const std::vector<std::shared_ptr<Operator>> order = operators_in_order(wiring);
    const Names names = unique_names(order);
    std::map<const Operator*, Outlets> made;
    for (size_t i = 0; i < inputs.size(); ++i) made[wiring.inputs[i].get()] = {inputs[i]};
    const auto outlets_of = [&](const std::vector<Port>& ports) {
      Outlets outlets;
      for (const Port& port : ports) outlets.push_back(made.at(port.target.get())[port.index]);
      return outlets;
    };
    for (const auto& node : order) {
      if (node->is_data()) continue;
      const std::string name = prefix + names.at(node.get());
      if (node_names_.contains(name))
        fail<ModelError>("two nodes are named ", quote(name), "; give each its own name");
      node_names_.insert(name);
      check_ports(*node, name);
      made[node.get()] = add_node(placed_like(*node, outer), name, outlets_of(node->inputs),
                                  node->options.queue_depth.value_or(wiring.queue_depth));
    }
    return outlets_of(wiring.outputs);
  }

  Outlets add_stage(StageLayout stage) {
    Outlets outlets;
    for (size_t port = 0; port < stage.outputs; ++port)
      outlets.push_back({static_cast<int>(layout_.stages.size()), port});
    layout_.stages.push_back(std::move(stage));
    scopes_.add_stage();
    return outlets;
  }

  // Puts a window or a gather in front of some of a node's inlets.
  void interpose(StageLayout stage, std::span<Inlet> inlets, std::string_view suffix, bool feeds_batch) {
    stage.inlets.assign(inlets.begin(), inlets.end());
    stage.outputs = inlets.size();
    const Outlets outlets = add_stage(std::move(stage));
    for (size_t i = 0; i < inlets.size(); ++i) {
      const int64_t capacity =
          feeds_batch ? inlets[i].capacity : std::min(inlets[i].capacity, kInnerCapacity);
      inlets[i] = inlet(outlets[i], join(inlets[i].name, suffix), capacity, Overflow::kBlock);
    }
  }

  // The windows and gathers that a node's options ask for.
  void interpose_all(const NodeOptions& options, StageLayout& stage) {
    const int depth = stage.input_depth();
    if (options.gather && depth == 0) {
      fail<ModelError>(
          "node ", quote(stage.name),
          " gathers, but there is no generator above it; a generator is a function with `yield`");
    }
    const bool feeds_batch = options.batch.has_value();
    if (is_window(options.window))
      interpose({stage.name, options.window}, stage.inlets, "/windows", feeds_batch);
    for (size_t i = 0; i < stage.inlets.size(); ++i) {
      const std::span<Inlet> one(&stage.inlets[i], 1);
      if (options.gather && one[0].depth == depth)
        interpose({stage.name, Gather()}, one, "/gathered", feeds_batch);
      if (i < options.input_windows.size() && is_window(options.input_windows[i]))
        interpose({stage.name, options.input_windows[i]}, one, "/windows", feeds_batch);
    }
  }

  Outlets add_node(const Operator& node, const std::string& name, const Outlets& sources, int64_t capacity) {
    const NodeOptions& options = node.options;
    const std::shared_ptr<const Layout> whole = whole_flow_of(node, name);
    check_combination(node, name, /*runs_whole=*/whole != nullptr);
    StageLayout stage = {.name = name,
                         .outputs = node.outputs,
                         .batch = options.batch,
                         .replicas = options.replicas,
                         .pairs_by_order = options.input_windows.size() > 1};
    for (size_t i = 0; i < sources.size(); ++i) {
      std::string queue_name = sources.size() == 1 ? name : join(name, ":", i);
      stage.inlets.push_back(inlet(sources[i], std::move(queue_name), capacity, options.overflow));
    }
    interpose_all(options, stage);

    if (whole) {
      stage.task = WholeFlow{whole};
    } else if (const auto* function = std::get_if<FunctionPp>(&node.point)) {
      stage.task = *function;
    } else if (const auto* model = std::get_if<Model>(&node.point)) {
      if (options.batch) check_batch_axis(*model, name);
      stage.task = *model;
      stage.model_inputs = open_inputs(*model);
    } else {
      Outlets inputs;
      for (const Inlet& each : stage.inlets) inputs.push_back(each.source);
      return add_flow(*std::get<std::shared_ptr<const Wiring>>(node.point), inputs, name + "/", options);
    }
    if (options.place != Where::kThread) {
      stage.placed = Placed{Placement{node, sources.size(), capacity}};
      stage.placed->placement.node.options.name = name;
    }
    return add_stage(std::move(stage));
  }

  Layout layout_;
  Scopes scopes_{layout_};
  std::set<std::string> node_names_;
  std::set<std::string> queue_names_;
};

std::shared_ptr<const Layout> whole_flow_of(const Operator& node, const std::string& name) {
  const auto* nested = std::get_if<std::shared_ptr<const Wiring>>(&node.point);
  if (nested == nullptr || node.options.place == Where::kThread) return nullptr;
  const auto layout = std::make_shared<const Layout>(LayoutMaker().run(**nested, name + "/"));
  return answers_one_by_one(*layout) ? layout : nullptr;
}

DeviceMemory* device_of(const StageLayout& stage) {
  return stage.local_model() != nullptr ? Engine::of(*stage.local_model()).device() : nullptr;
}

// An output of a model stays on its device if only models there read it. Batches are put together and taken
// apart on the host.
void keep_on_devices(Layout& layout) {
  const auto note_reader = [&](const Inlet& inlet, const DeviceMemory* reader) {
    if (inlet.source.stage == Outlet::kFlowInput) return;
    StageLayout& writer = layout.stages[inlet.source.stage];
    if (device_of(writer) != nullptr && device_of(writer) != reader)
      writer.stays_on_device[inlet.source.port] = false;
  };
  for (StageLayout& stage : layout.stages) {
    if (device_of(stage) != nullptr) stage.stays_on_device.assign(stage.outputs, !stage.batch);
    for (const Inlet& inlet : stage.inlets) note_reader(inlet, stage.batch ? nullptr : device_of(stage));
  }
  for (const Inlet& inlet : layout.outputs) note_reader(inlet, nullptr);
}

}  // namespace

int StageLayout::input_depth() const {
  int depth = 0;
  for (const Inlet& inlet : inlets) depth = std::max(depth, inlet.depth);
  return depth;
}

std::string Layout::describe(const Outlet& outlet) const {
  if (outlet.stage == Outlet::kFlowInput) return quote(inputs[outlet.port]);
  const StageLayout& stage = stages[outlet.stage];
  return join(quote(stage.name), stage.outputs > 1 ? join(":", outlet.port) : "");
}

Layout make_layout(const Wiring& wiring, const FlowOptions& options) {
  const cache::Location cache = cache::locate(options.cache_dir, options.key, "flow");
  profile::start_from_environment();
  Layout layout = LayoutMaker().run(wiring);
  add_sites(layout);
  add_workers(layout, cache);
  keep_on_devices(layout);
  // Nodes that run one model go on sharing its weights.
  std::map<const Engine*, Model> cached;
  for (StageLayout& stage : layout.stages) {
    auto* model = std::get_if<Model>(&stage.task);
    if (model == nullptr || stage.placed) continue;
    Engine& engine = Engine::of(*model);
    if (!cached.contains(&engine)) cached.emplace(&engine, engine.as_node(cache, stage.name));
    *model = cached.at(&engine);
  }
  return layout;
}

}  // namespace hr::flow
