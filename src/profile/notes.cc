// What a profile did not measure, or only counted or estimated, and why.
#include <algorithm>
#include <iterator>

#include "base/counters.h"
#include "base/text.h"
#include "profile/outputs.h"

namespace hr::profile {
namespace {

constexpr const char* kNotesOfEveryProfile[] = {
    "FLOPs and bytes are counted from shapes, not measured: two FLOPs for a multiply-add and one for any "
    "function of a value. A convolution counts as if it were done directly, so with Winograd's method it "
    "can exceed the peak. The main_mem bandwidths are estimates, those bytes over the time, whichever "
    "cache held them. For operators that run between plans they are N/A.",
    "The peaks were measured when the profile stopped: multiply-adds in registers, and "
    "reading 128 MiB. A kernel whose data is in a cache can lie above the memory roof.",
    "Columns about the units of an accelerator are N/A, because they are not measured: the per-unit "
    "times, ratios and bandwidths, Mix Block Num, HF32 Eligible, Context ID, aiv_time and Victim Rate. "
    "Recommend Memory is N/A, because it would be a guess.",
    "In step_trace, what concerns the backward pass or an all-reduce is N/A for a run that has none. In "
    "aicpu, Memcpy_time is N/A unless the node batches, because nothing else is copied for it.",
    "Warm-up is a run that compiles, or that is the first of its plan. This report leaves it out of a "
    "kernel's times unless it is most of them; the CSV tables hold every run."};

std::string note_on_counters(const Options& options) {
  const std::string refusal = trace::Counters().refusal();
  if (!refusal.empty()) return join("Cycles and cache hit rates are N/A, because ", refusal, ".");
  if (options.l2.value_or(false)) {
    return "Hit rates come from the system's generic cache counters: the last level on Intel's processors, "
           "L2 "
           "on AMD's. They are N/A for a kernel during which another program had the counters.";
  }
  return "Cycles and cache hit rates are N/A, because hardware counters slow each kernel and are read only "
         "with the option l2.";
}

}  // namespace

std::vector<std::string> notes_of(const Analysis& analysis) {
  const Options& options = analysis.options;
  std::vector<std::string> notes = {note_on_counters(options)};
  if (!options.shapes) notes.emplace_back("Shapes are N/A, because task_time is l0.");
  const auto ran_on_gpu = [](const KernelStats& stats) { return stats.step().device_peak.has_value(); };
  if (std::ranges::any_of(analysis.operators, ran_on_gpu)) {
    notes.emplace_back(
        "A GPU's kernels are timed by events on their stream, and launched one by one instead of as a graph, "
        "so each takes a few microseconds longer than without a profile. Its peaks follow from its clocks, "
        "in float32.");
  }
  notes.insert(notes.end(), std::begin(kNotesOfEveryProfile), std::end(kNotesOfEveryProfile));
  for (const std::string& point : {options.fp_point, options.bp_point}) {
    const auto has_point = [&](const KernelStats& stats) { return has_node(stats.step(), point); };
    if (!point.empty() && std::ranges::none_of(analysis.operators, has_point))
      notes.push_back(
          join("No kernel has a node named ", quote(point), ", so that point of step_trace is N/A."));
  }
  return notes;
}

}  // namespace hr::profile
