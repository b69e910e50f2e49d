// Which kernels belong to which run of a model, and their totals.
#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

#include "base/text.h"
#include "profile/analysis.h"

namespace hr::profile {
namespace {

// Adds it if it is new.
ModelProfile& model_of(Analysis& analysis, trace::Subject subject) {
  const auto [model, is_new] = analysis.models.try_emplace(subject);
  if (is_new) model->second.name = subject == 0 ? "model" : analysis.recording.about<std::string>(subject);
  return model->second;
}

void add_kernel_to_run(const Options& options, const KernelRun& kernel, ModelRun& run) {
  const trace::StepInfo& step = *kernel.step;
  const bool is_backward = step.phase == trace::StepInfo::kBackward;
  const bool is_update = step.phase == trace::StepInfo::kUpdate;
  const bool may_start_forward = options.fp_point.empty() || has_node(step, options.fp_point);
  const bool may_end_backward =
      options.bp_point.empty() ? is_backward : has_node(step, options.bp_point) && !is_update;
  if (may_start_forward && !run.forward_start) run.forward_start = kernel.event->start;
  if (may_end_backward) run.backward_end = kernel.event->end;

  const Time duration = kernel.event->duration();
  run.in_kernels += duration;
  if (is_backward) run.in_backward += duration;
  if (is_update) run.in_updates += duration;
  if (kernel.is_warm_up()) run.is_warm_up = true;
}

// Collects one thread's runs and kernels.
class LaneAnalyser {
 public:
  LaneAnalyser(Analysis& analysis, const trace::Lane& lane) : analysis_(analysis), lane_(lane) {}

  void analyse() {
    for (const Event& event : lane_.events) {
      // A queue's wait is not this thread's work, so it says nothing about the runs.
      if (event.kind != Kind::kQueueWait) close_runs_until(event.start);
      switch (event.kind) {
        case Kind::kNodeCall: last_node_call_ = &event; break;
        case Kind::kCall:
          if (event.subject != 0) model_of(analysis_, event.subject);
          break;
        case Kind::kRun: open_run(event); break;
        case Kind::kCompile:
        case Kind::kCacheLookup: add_compile(event); break;
        case Kind::kAllReduce: add_all_reduce(event); break;
        case Kind::kKernel: add_kernel(event); break;
        default: break;
      }
    }
    close_runs_until(INT64_MAX);
  }

 private:
  void open_run(const Event& event) {
    open_runs_.push_back({&event});
    ModelProfile& model = model_of(analysis_, event.subject);
    const bool is_inside_node = last_node_call_ != nullptr && last_node_call_->end >= event.end;
    if (is_inside_node && model.runs.empty()) model.name = analysis_.name_of(*last_node_call_);
  }

  void close_runs_until(Time time) {
    while (!open_runs_.empty() && open_runs_.back().event->end <= time) {
      const ModelRun& run = open_runs_.back();
      model_of(analysis_, run.event->subject).runs.push_back(run);
      open_runs_.pop_back();
    }
  }

  void add_compile(const Event& event) {
    ModelProfile& model = model_of(analysis_, compiled_model(event));
    if (event.kind == Kind::kCompile) model.compiles.push_back(&event);
    if (!open_runs_.empty()) open_runs_.back().is_warm_up = true;
  }

  void add_all_reduce(const Event& event) {
    if (open_runs_.empty()) return;
    std::optional<ModelRun::Interval>& interval = open_runs_.back().all_reduces;
    if (!interval) interval = ModelRun::Interval{event.start, event.end};
    interval->end = std::max(interval->end, event.end);
  }

  void add_kernel(const Event& event) {
    const auto& plan = analysis_.recording.about<trace::PlanInfo>(event.subject);
    model_of(analysis_, plan.model);
    const Time wait = last_kernel_ != nullptr ? std::max<Time>(event.start - last_kernel_->end, 0) : 0;
    analysis_.kernels.push_back({.event = &event,
                                 .plan = &plan,
                                 .step = &plan.steps[event.index],
                                 .lane = lane_.thread,
                                 .wait = wait,
                                 .on_all_threads = event.duration()});
    if (!open_runs_.empty())
      add_kernel_to_run(analysis_.options, analysis_.kernels.back(), open_runs_.back());
    last_kernel_ = &event;
  }

  Analysis& analysis_;
  const trace::Lane& lane_;
  /// The innermost is last. They nest when a custom operator runs another model.
  std::vector<ModelRun> open_runs_;
  const Event* last_node_call_ = nullptr;
  const Event* last_kernel_ = nullptr;
};

Time start_of_kernel(const KernelRun& kernel) { return kernel.event->start; }

// Null if the recording does not have it.
KernelRun* kernel_behind(Analysis& analysis, const Event& event) {
  for (KernelRun& run :
       std::ranges::equal_range(analysis.kernels, kernel_start(event), {}, start_of_kernel)) {
    if (run.event->subject == event.subject && run.event->index == event.index) return &run;
  }
  return nullptr;
}

// Adds what other threads did for a kernel, and what the hardware counted.
void add_shares_and_counts(Analysis& analysis, const trace::Lane& lane) {
  for (const Event& event : lane.events) {
    if (event.kind != Kind::kShare && event.kind != Kind::kCounters) continue;
    KernelRun* kernel = kernel_behind(analysis, event);
    if (kernel == nullptr) continue;
    if (event.kind == Kind::kShare) {
      kernel->threads = std::min(kernel->threads + 1, kernel->plan->threads);
      kernel->on_all_threads += event.duration();
      continue;
    }
    if (!kernel->counts) kernel->counts.emplace();
    kernel->counts->cycles += event.a;
    kernel->counts->cache_requests += event.b;
    kernel->counts->cache_misses += event.c;
    ++kernel->threads_counted;
  }
}

KernelStats sum_up_kernel(const Analysis& analysis, const std::vector<const KernelRun*>& runs) {
  KernelStats stats = {.first = runs[0]};
  const bool is_mostly_warm_up = 2 * std::ranges::count_if(runs, &KernelRun::is_warm_up) > std::ssize(runs);
  for (const KernelRun* run : runs) {
    stats.total += run->event->duration();
    if (run->is_warm_up()) stats.warm_up += run->event->duration();
    if (run->is_warm_up() && !is_mostly_warm_up) continue;
    const auto flops = static_cast<double>(run->step->flops);
    const auto bytes = static_cast<double>(run->step->bytes);
    const trace::Peak peak = analysis.peak_for(*run);
    const double seconds_at_peak = std::max(flops / peak.flops_per_second, bytes / peak.bytes_per_second);
    stats.times.add(run->event->duration());
    stats.flops += flops;
    stats.bytes += bytes;
    stats.at_peak += static_cast<Time>(1e9 * seconds_at_peak);
  }
  return stats;
}

void sum_up_kernels(Analysis& analysis) {
  // The model, the source nodes and the family of kernels.
  using Key = std::tuple<trace::Subject, std::vector<std::string>, std::string>;
  std::map<Key, std::vector<const KernelRun*>> groups;
  for (const KernelRun& kernel : analysis.kernels)
    groups[{kernel.plan->model, kernel.step->names, kernel.step->kernel}].push_back(&kernel);
  for (const auto& [key, runs] : groups) analysis.operators.push_back(sum_up_kernel(analysis, runs));
  std::ranges::stable_sort(analysis.operators, std::greater(),
                           [](const KernelStats& stats) { return stats.times.total(); });
}

void sum_up_runs(ModelProfile& model) {
  std::ranges::sort(model.runs, {}, [](const ModelRun& run) { return run.event->start; });
  for (int64_t i = 0; i < std::ssize(model.runs); ++i) {
    ModelRun& run = model.runs[i];
    run.iteration = i + 1;
    if (run.is_warm_up) continue;
    model.steady_runs.add(run.event->duration());
    model.in_kernels += run.in_kernels;
  }
}

void number_repeated_names(Analysis& analysis) {
  std::map<std::string, int> uses_by_name;
  for (auto& [subject, model] : analysis.models) {
    int& uses = uses_by_name[model.name];
    ++uses;
    if (uses > 1) model.name += join(" (", uses, ")");
  }
}

}  // namespace

void analyse_models(Analysis& analysis) {
  for (const trace::Lane& lane : analysis.recording.lanes) LaneAnalyser(analysis, lane).analyse();
  std::ranges::stable_sort(analysis.kernels, {}, start_of_kernel);
  for (const trace::Lane& lane : analysis.recording.lanes) add_shares_and_counts(analysis, lane);
  for (KernelRun& kernel : analysis.kernels) {
    if (kernel.threads_counted < kernel.threads) kernel.counts.reset();
  }
  number_repeated_names(analysis);
  for (auto& [subject, model] : analysis.models) sum_up_runs(model);
  if (analysis.kernels.empty()) return;
  analysis.peak = cpu::machine_peak();
  sum_up_kernels(analysis);
}

}  // namespace hr::profile
