// Runs and their kernels.
#include "base/text.h"
#include "profile/analysis.h"

namespace hr::profile {
namespace {

Model& model_of(Analysis& analysis, trace::Subject subject) {
  const auto [model, is_new] = analysis.models.try_emplace(subject);
  if (is_new) model->second.name = subject == 0 ? "model" : analysis.recording.about<std::string>(subject);
  return model->second;
}

void note_kernel(const Options& options, const KernelRun& kernel, Run& run) {
  const auto is = [&](const std::string& point) { return std::ranges::count(kernel.step->names, point) > 0; };
  if (!run.forward_start && (options.fp_point.empty() || is(options.fp_point)))
    run.forward_start = kernel.event->start;
  const trace::StepInfo::Phase phase = kernel.step->phase;
  if (options.bp_point.empty() ? phase == trace::StepInfo::kBackward
                               : is(options.bp_point) && phase != trace::StepInfo::kUpdate)
    run.backward_end = kernel.event->end;
  if (phase != trace::StepInfo::kForward)
    (phase == trace::StepInfo::kBackward ? run.in_backward : run.in_updates) += kernel.event->duration();
  run.in_kernels += kernel.event->duration();
  run.is_warm_up = run.is_warm_up || kernel.is_warm_up();
}

void read_lane(Analysis& analysis, const trace::Lane& lane) {
  const Event *call = nullptr, *previous = nullptr;
  // A custom operator may run another model.
  std::vector<Run> open;
  const auto close_until = [&](Time time) {
    for (; !open.empty() && open.back().event->end <= time; open.pop_back())
      model_of(analysis, open.back().event->subject).runs.push_back(open.back());
  };
  for (const Event& event : lane.events) {
    if (event.kind != Kind::kQueueWait) close_until(event.start);
    if (event.kind == Kind::kNodeCall) call = &event;
    if (event.kind == Kind::kCall && event.subject != 0) model_of(analysis, event.subject);
    if (event.kind == Kind::kRun) {
      open.push_back({&event});
      Model& model = model_of(analysis, event.subject);
      if (call != nullptr && call->end >= event.end && model.runs.empty())
        model.name = analysis.name_of(*call);
    }
    if (event.kind == Kind::kCompile || event.kind == Kind::kCacheLookup) {
      Model& model = model_of(analysis, event.a);
      if (event.kind == Kind::kCompile) model.compiles.push_back(&event);
      if (!open.empty()) open.back().is_warm_up = true;
    }
    if (event.kind == Kind::kAllReduce && !open.empty()) {
      const auto [first, last] = open.back().reduces.value_or(std::pair(event.start, event.end));
      open.back().reduces = {first, std::max(last, event.end)};
    }
    if (event.kind != Kind::kKernel) continue;
    const auto& plan = analysis.recording.about<trace::PlanInfo>(event.subject);
    model_of(analysis, plan.model);
    const Time wait = previous != nullptr ? std::max<Time>(event.start - previous->end, 0) : 0;
    const KernelRun& kernel = analysis.kernels.emplace_back(
        KernelRun{&event, &plan, &plan.steps[event.index], lane.thread, wait, 1, event.duration()});
    if (!open.empty()) note_kernel(analysis.options, kernel, open.back());
    previous = &event;
  }
  close_until(INT64_MAX);
}

// Adds what other threads did for a kernel, and what the hardware counted.
void add_shares(Analysis& analysis, const trace::Lane& lane) {
  for (const Event& event : lane.events) {
    if (event.kind != Kind::kShare && event.kind != Kind::kCounters) continue;
    const auto started =
        std::ranges::equal_range(analysis.kernels, event.kind == Kind::kShare ? event.a : event.start, {},
                                 [](const KernelRun& kernel) { return kernel.event->start; });
    const auto kernel = std::ranges::find_if(started, [&](const KernelRun& run) {
      return run.event->subject == event.subject && run.event->index == event.index;
    });
    if (kernel == started.end()) continue;
    if (event.kind == Kind::kShare) {
      kernel->threads = std::min(kernel->threads + 1, kernel->plan->threads),
      kernel->on_all_threads += event.duration();
    } else {
      const std::array<int64_t, 3> sum = kernel->counted.value_or(std::array<int64_t, 3>());
      kernel->counted = {sum[0] + event.a, sum[1] + event.b, sum[2] + event.c};
      ++kernel->threads_counted;
    }
  }
}

void sum_up_operators(Analysis& analysis) {
  std::map<std::tuple<trace::Subject, std::vector<std::string>, std::string>, std::vector<const KernelRun*>>
      groups;
  for (const KernelRun& kernel : analysis.kernels)
    groups[{kernel.plan->model, kernel.step->names, kernel.step->kernel}].push_back(&kernel);
  for (const auto& [key, runs] : groups) {
    Operator& sum = analysis.operators.emplace_back(Operator{runs[0]});
    const bool has_steady_runs = 2 * std::ranges::count_if(runs, &KernelRun::is_warm_up) <= std::ssize(runs);
    for (const KernelRun* run : runs) {
      if (run->is_warm_up()) sum.warm_up += run->event->duration();
      if (run->is_warm_up() && has_steady_runs) continue;
      const auto flops = static_cast<double>(run->step->flops), bytes = static_cast<double>(run->step->bytes);
      sum.times.add(run->event->duration());
      sum.flops += flops, sum.bytes += bytes;
      const trace::Peak peak = analysis.peak_for(*run);
      sum.at_best +=
          static_cast<Time>(1e9 * std::max(flops / peak.flops_per_second, bytes / peak.bytes_per_second));
    }
  }
  std::ranges::stable_sort(analysis.operators, std::greater(),
                           [](const Operator& sum) { return sum.times.total(); });
}

}  // namespace

void analyse_models(Analysis& analysis) {
  for (const trace::Lane& lane : analysis.recording.lanes) read_lane(analysis, lane);
  std::ranges::stable_sort(analysis.kernels, {}, [](const KernelRun& kernel) { return kernel.event->start; });
  for (const trace::Lane& lane : analysis.recording.lanes) add_shares(analysis, lane);
  for (KernelRun& kernel : analysis.kernels) {
    if (kernel.threads_counted < kernel.threads) kernel.counted.reset();
  }
  std::map<std::string, int> uses;
  for (auto& [subject, model] : analysis.models) {
    if (const int use = ++uses[model.name]; use > 1) model.name += join(" (", use, ")");
    std::ranges::sort(model.runs, {}, [](const Run& run) { return run.event->start; });
    for (int64_t iteration = 0; Run & run : model.runs) {
      run.iteration = ++iteration;
      if (!run.is_warm_up) model.steady_runs.add(run.event->duration()), model.in_kernels += run.in_kernels;
    }
  }
  if (analysis.kernels.empty()) return;
  analysis.peak = cpu::machine_peak();
  sum_up_operators(analysis);
}

}  // namespace hr::profile
