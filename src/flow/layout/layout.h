// A flow as it runs: nested flows copied in, and each window and gather a stage of its own.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/trace.h"
#include "cache/model_cache.h"
#include "flow/workers/workers.h"

namespace hr::flow {

/// A flow, or one of its stages or queues, for the profiler.
struct Site {
  struct Flow {
    trace::FlowInfo info;
    trace::Handle handle;
  };
  std::shared_ptr<const Flow> flow;
  int32_t index = 0;

  trace::Subject subject() const {
    return flow->handle.get([&] { return flow->info; });
  }
  trace::Event event(trace::Kind kind, const char* name, int64_t id = 0) const {
    return {kind, index, name, subject(), id};
  }
  /// One call of this stage, on one message.
  trace::Span call_span(int64_t id) const {
    return {trace::kNodes, [&] {
              trace::Event call = event(trace::Kind::kNodeCall, "call", id);
              // One message, and no time spent on joining a batch.
              call.b = 1;
              call.c = -1;
              return call;
            }};
  }
};

/// One output of a stage, or an input of the flow.
struct Outlet {
  static constexpr int kFlowInput = -1;
  int stage;
  size_t port;
  bool operator==(const Outlet&) const = default;
};

/// A queue, seen from its reader.
struct Inlet {
  Outlet source;
  std::string name;
  int64_t capacity;
  Overflow overflow = Overflow::kBlock;
  /// How many generators above it are not yet gathered.
  int depth = 0;
  Site site = {};
};

struct Gather {};

class StagePolicy;

/// A kind of stage that the core does not know.
struct CustomTask {
  /// What it counts as in a profile or a drawing.
  enum class Role { kFunction, kModel, kRelay };

  std::shared_ptr<StagePolicy> policy;
  Role role = Role::kRelay;
};

struct Layout;

/// A nested flow that workers run whole. It gives one result for each message.
struct WholeFlow {
  std::shared_ptr<const Layout> layout;
};

/// Of a stage whose replicas are workers.
struct Placed {
  Placement placement;
  /// What a replica takes at least, if as many wait: enough to fill the batches and stages inside it.
  int64_t least_rows = 1;
  /// Requests cross one by one, so that none waits for another, unless they could fill a batch inside it.
  int64_t largest_inner_batch = 1;
  std::shared_ptr<WorkerStats> stats;
  WorkerMaker make_worker;

  Where place() const { return placement.node.options.place; }
};

struct StageLayout {
  /// That of the user's node, for a window or a gather too.
  std::string name;
  std::variant<Gather, Window, FunctionPp, Model, CustomTask, WholeFlow> task;
  std::vector<Inlet> inlets;
  size_t outputs = 1;
  std::optional<Batch> batch;
  int replicas = 1;
  /// Its inputs run at rates of their own, and are paired in order.
  bool pairs_by_order = false;
  /// Those of a model's inputs that are not frozen.
  std::vector<TensorSpec> model_inputs = {};
  /// For a model on a device, the outputs that only models there read.
  std::vector<bool> stays_on_device = {};
  /// For the profiler: the outputs that another custom stage writes on its behalf, with that stage's index.
  std::map<size_t, int> delegated_outputs = {};
  std::optional<Placed> placed = {};
  Site site = {};

  const FunctionPp::Definition* function() const {
    const auto* found = std::get_if<FunctionPp>(&task);
    return found != nullptr ? &found->definition() : nullptr;
  }
  const CustomTask* custom() const { return std::get_if<CustomTask>(&task); }
  /// Null unless it runs a model in this process.
  const Model* local_model() const { return placed ? nullptr : std::get_if<Model>(&task); }
  /// It runs a function, a model or a nested flow, and so is not a window, a gather or a custom stage.
  bool is_user_node() const { return function() != nullptr || std::holds_alternative<Model>(task) || placed; }
  bool generates() const { return function() != nullptr && function()->generates; }
  bool needs_interpreter() const { return function() != nullptr && function()->around_calls && !placed; }
  /// The Inlet::depth of its deepest input.
  int input_depth() const;
};

struct Layout {
  std::vector<std::string> inputs;
  /// Each after those that it reads, unless custom stages form a cycle.
  std::vector<StageLayout> stages;
  std::vector<Inlet> outputs;
  /// For each output, the inputs that it depends on.
  std::vector<std::set<size_t>> inputs_behind;
  /// If not empty, why the flow can only be used by ports.
  std::string needs_ports;
  Site site;

  /// `"tokenize":1`, for messages.
  std::string describe(const Outlet& outlet) const;
};

/// Throws ModelError on wiring that is incomplete, or that could stall or mispair.
Layout make_layout(const Wiring& wiring, const FlowOptions& options);

const Layout& layout_of(const FlowGraph& flow);

/// Describes a finished layout to the profiler.
void add_sites(Layout& layout);
/// Readies the workers of its placed stages, without starting any. Throws ModelError.
void add_workers(Layout& layout, const cache::Location& cache);

/// "model, batches of 32"
std::string describe_task(const StageLayout& stage);
std::string to_text(const Layout& layout);
std::string to_dot(const Layout& layout);

}  // namespace hr::flow
