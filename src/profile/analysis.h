// A recording, put in order: which kernels belong to which run, and where each flow's time went.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cpu/peak.h"
#include "profile/durations.h"
#include "profile/event_fields.h"
#include "profile/host_monitor.h"
#include "profile/options.h"

namespace hr::profile {

/// One run of a model, or one step of a trainer.
struct ModelRun {
  struct Interval {
    Time start;
    Time end;
  };

  const Event* event;
  /// Counts up from 1 for each model.
  int64_t iteration = 0;
  /// The start of its first kernel, or of the one that `fp_point` names.
  std::optional<Time> forward_start;
  /// The end of its last backward kernel, or of the one that `bp_point` names.
  std::optional<Time> backward_end;
  /// From the start of its first all-reduce to the end of its last.
  std::optional<Interval> all_reduces;
  /// The time in all kernels, and the parts of it in the backward pass and in updates.
  Time in_kernels = 0;
  Time in_backward = 0;
  Time in_updates = 0;
  /// It compiled, or ran a plan for the first time.
  bool is_warm_up = false;
};

struct HardwareCounts {
  int64_t cycles = 0;
  int64_t cache_requests = 0;
  int64_t cache_misses = 0;
};

/// One run of one kernel.
struct KernelRun {
  bool is_warm_up() const { return is_first_run_of_plan(*event); }

  const Event* event;
  const trace::PlanInfo* plan;
  const trace::StepInfo* step;
  /// The thread that started it.
  int lane;
  /// Since the kernel before it on its lane.
  Time wait = 0;
  int threads = 1;
  Time on_all_threads = 0;
  /// Only if every one of its threads was counted.
  std::optional<HardwareCounts> counts;
  int threads_counted = 0;
};

/// All runs of one kernel of a model, at any shape. Warm-up counts only if it is most of them.
struct KernelStats {
  const trace::StepInfo& step() const { return *first->step; }
  trace::Subject model() const { return first->plan->model; }

  const KernelRun* first;
  Durations times;
  Time warm_up = 0;
  /// With all warm-up.
  Time total = 0;
  double flops = 0;
  double bytes = 0;
  /// The time that the runs would take at the machine's peaks.
  Time at_peak = 0;
};

struct ModelProfile {
  /// That of its node, if it ran in a flow.
  std::string name;
  std::vector<ModelRun> runs;
  /// Of the runs that are not warm-up.
  Durations steady_runs;
  Time in_kernels = 0;
  std::vector<const Event*> compiles;
};

struct NodeCall {
  const Event* event;
  int lane;
  /// Without compiling, or waiting for room.
  Time busy;
  /// When its last input came into a queue.
  std::optional<Time> ready;
};

struct FlowProfile {
  struct Node {
    std::vector<NodeCall> calls;
    Durations busy;
    int64_t messages = 0;
    Time compiling = 0;
    /// Its share of the flow's time, per replica.
    double load = 0;
  };
  struct Queue {
    Durations waits;
    int64_t high_water = 0;
  };
  struct Message {
    std::optional<Time> latency() const {
      return fed && answered ? std::optional(*answered - *fed) : std::nullopt;
    }

    std::optional<Time> fed;
    std::optional<Time> answered;
  };

  trace::Subject subject = 0;
  const trace::FlowInfo* info = nullptr;
  std::vector<Node> nodes;
  std::vector<Queue> queues;
  /// By id.
  std::map<int64_t, Message> messages;
  Durations latencies;
  Time start = INT64_MAX;
  Time end = 0;
  /// The shares of the flow's time that its callers spent making inputs, and handling results.
  double source_load = 0;
  double reader_load = 0;
  /// An event loop feeds it, so its messages come when clients send them.
  bool has_clients = false;
};

struct Analysis {
  Analysis(trace::Recording recording, HostUsage host, Options options);
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  /// Microseconds since the recording started, or NaN for no time.
  double at(std::optional<Time> time) const { return time ? at(*time) : NAN; }
  double at(Time time) const { return microseconds(time - recording.start); }
  const std::string& model_name(trace::Subject model) const { return models.at(model).name; }
  /// For example "Model.run", a node's name, or the names behind a kernel.
  std::string name_of(const Event& event) const;
  /// Of the device that the kernel ran on, with the threads that its plan may use.
  trace::Peak peak_for(const KernelRun& run) const;
  const trace::FlowInfo& flow_info(const Event& event) const {
    return recording.about<trace::FlowInfo>(event.subject);
  }

  /// Each lane's events are sorted by their start, an outer one first.
  trace::Recording recording;
  const HostUsage host;
  const Options options;
  cpu::Peak peak;
  /// Sorted by their start.
  std::vector<KernelRun> kernels;
  /// The slowest first.
  std::vector<KernelStats> operators;
  std::map<trace::Subject, ModelProfile> models;
  std::map<trace::Subject, FlowProfile> flows;
  /// Between processes, by name.
  std::map<std::string, Durations> transfers;
};

void analyse_models(Analysis& analysis);
void analyse_flows(Analysis& analysis);

/// False for an operator that runs between plans, whose shapes, FLOPs and bytes are not recorded.
inline bool has_shapes(const trace::StepInfo& step) { return !step.outputs.empty(); }
/// Whether the source node with this name is one of those behind the step.
bool has_node(const trace::StepInfo& step, const std::string& name);
/// `a;b;c`
std::string joined(const std::vector<std::string>& parts);
/// `1,3,224;8`
std::string shapes_of(const std::vector<trace::StepInfo::Operand>& operands);

}  // namespace hr::profile
