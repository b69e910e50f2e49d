// A recording, put in order: which kernels belong to which run, and where each flow's time went.
#pragma once

#include <map>

#include "cpu/peak.h"
#include "profile/durations.h"
#include "profile/host_monitor.h"

namespace hr::profile {

using trace::Event;
using trace::Kind;

struct Run {
  const Event* event;
  /// Counts up from 1 for each model.
  int64_t iteration = 0;
  /// From the start of its first kernel, or from `fp_point`; and to the end of `bp_point`.
  std::optional<Time> forward_start, backward_end;
  /// From the start of its first all-reduce to the end of its last.
  std::optional<std::pair<Time, Time>> reduces;
  Time in_kernels = 0, in_backward = 0, in_updates = 0;
  /// It compiled, or ran a plan for the first time.
  bool is_warm_up = false;
};

struct KernelRun {
  const Event* event;
  const trace::PlanInfo* plan;
  const trace::StepInfo* step;
  int lane;
  /// Since the kernel before it on its lane.
  Time wait = 0;
  int threads = 1;
  Time on_all_threads = 0;
  /// Cycles, cache requests and cache misses, if every thread was counted.
  std::optional<std::array<int64_t, 3>> counted;
  int threads_counted = 0;

  bool is_warm_up() const { return event->a != 0; }
};

/// All runs of one kernel of a model, at any shape. Warm-up counts only if it is most of them.
struct Operator {
  const KernelRun* first;
  Durations times;
  Time warm_up = 0;
  double flops = 0, bytes = 0;
  /// What the machine's peaks would allow.
  Time at_best = 0;
};

struct Model {
  /// With its node, if it ran in a flow.
  std::string name;
  std::vector<Run> runs;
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

struct Flow {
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
    std::optional<Time> fed, answered;
  };

  trace::Subject subject = 0;
  const trace::FlowInfo* info = nullptr;
  std::vector<Node> nodes;
  std::vector<Queue> queues;
  std::map<int64_t, Message> messages;
  Durations latencies;
  Time start = INT64_MAX, end = 0;
  /// The share of the time that the callers spent making inputs, and busy with results.
  double source_load = 0, reader_load = 0;
};

struct Analysis {
  Analysis(trace::Recording recording, HostUsage host, Options options);
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  double at(Time time) const { return microseconds(time - recording.start); }
  const std::string& model_name(trace::Subject model) const { return models.at(model).name; }
  /// For example "Model.run", a node's name, or the names behind a kernel.
  std::string name_of(const Event& event) const;
  trace::Peak peak_for(const KernelRun& run) const {
    return run.step->device_peak.value_or(
        trace::Peak{peak.flops_per_second * run.plan->threads / peak.threads, peak.bytes_per_second});
  }

  /// Each lane's events are by their start, an outer one first.
  trace::Recording recording;
  const HostUsage host;
  const Options options;
  cpu::Peak peak;
  /// By their start.
  std::vector<KernelRun> kernels;
  /// The slowest first.
  std::vector<Operator> operators;
  std::map<trace::Subject, Model> models;
  std::map<trace::Subject, Flow> flows;
  /// Between processes, by name.
  std::map<std::string, Durations> transfers;
};

void analyse_models(Analysis& analysis);
void analyse_flows(Analysis& analysis);

/// `a;b;c`
std::string joined(const std::vector<std::string>& parts);
/// `1,3,224;8`
std::string shapes_of(const std::vector<trace::StepInfo::Operand>& operands);

}  // namespace hr::profile
