// What the profile says, in sentences.
#include <fmt/format.h>

#include "base/counters.h"
#include "base/text.h"
#include "profile/outputs.h"

namespace hr::profile {
namespace {

using Sentences = std::vector<std::string>;

std::string percent(double part) { return fmt::format("{:.0f}%", 100 * part); }
std::string readable(Time time) { return readable_time(microseconds(time)); }

std::string advice_for(const trace::FlowInfo::Node& info, const Flow::Node& node) {
  const double batch = share(node.messages, node.busy.count());
  if (info.is_function)
    return join("Make it faster, or give it replicas=", 2 * info.replicas,
                info.is_placed ? "." : ", with place=\"process\" if it holds the GIL.");
  if (!info.batches) return "Try batch=hr.Batch(32) on it, and see its slowest operators below.";
  return fmt::format(
      "Its batches hold {:.1f} messages on average{}", batch,
      batch < 2 ? ", so try a longer timeout_ms, or pad." : "; see its slowest operators below.");
}

std::string name_the_limit(const Flow& flow) {
  const auto busiest = std::ranges::max_element(flow.nodes, {}, &Flow::Node::load);
  const double node_load = busiest == flow.nodes.end() ? 0 : busiest->load,
               most = std::max({node_load, flow.source_load, flow.reader_load});
  const char* idle =
      most < 0.5 ? " No stage is busy half of the time, so keep more messages in flight, as map does." : "";
  if (most == flow.reader_load)
    return join("The reader of the results limits throughput: your code spends ", percent(most),
                " of the time between one fetch and the next. Move that work into a node, where it overlaps "
                "with the rest.",
                idle);
  if (most == flow.source_load)
    return join("The source of the inputs limits throughput: your code spends ", percent(most),
                " of the time making the next one. Move that work into a node, or feed from several threads.",
                idle);
  const trace::FlowInfo::Node& info = flow.info->nodes[busiest - flow.nodes.begin()];
  return join("The ", info.is_model ? "model " : "function ", quote(info.name),
              " limits throughput: it is busy ", percent(most), " of the time, for ",
              readable(busiest->busy.total() / std::max<int64_t>(busiest->messages, 1)), " a message. ",
              advice_for(info, *busiest), idle);
}

// Where paths run side by side, the parts can add up to more than the whole.
std::string follow_the_slowest(const Analysis& analysis, const Flow& flow) {
  const auto latency = [](const auto& entry) {
    return entry.second.fed && entry.second.answered ? *entry.second.answered - *entry.second.fed : -1;
  };
  const auto& slowest = *std::ranges::max_element(flow.messages, {}, latency);
  std::map<int32_t, Time> waits;
  Time working = 0, compiling = 0, waiting = 0;
  for (const trace::Lane& lane : analysis.recording.lanes) {
    for (const Event& event : lane.events) {
      if (event.subject != flow.subject || event.a != slowest.first) continue;
      if (event.kind == Kind::kQueueWait)
        waits[flow.info->queues[event.index].reader] =
            std::max(waits[flow.info->queues[event.index].reader], event.duration());
      if (event.kind != Kind::kNodeCall && event.kind != Kind::kMember) continue;
      const std::vector<NodeCall>& calls = flow.nodes[event.index].calls;
      const auto call = std::ranges::lower_bound(calls, event.start, {},
                                                 [](const NodeCall& each) { return each.event->start; });
      if (call == calls.end()) continue;
      working += call->busy;
      if (flow.info->nodes[event.index].is_model) compiling += call->event->duration() - call->busy;
    }
  }
  for (const auto& [reader, wait] : waits) waiting += wait;
  const Time rest = latency(slowest) - waiting - working - compiling;
  return join("Half of the messages were answered within ", readable_time(flow.latencies.percentile(50)),
              ". The slowest, number ", slowest.first, ", took ", readable(latency(slowest)), ": ",
              readable(waiting), " in queues, ", readable(working), " in nodes",
              compiling > 0 ? join(", ", readable(compiling), " compiling") : "",
              20 * rest > latency(slowest)
                  ? join(", and ", readable(rest), " waiting for others to go with it or ahead of it.")
                  : ".");
}

void find_in_compiles(const Analysis& analysis, const Model& model, Sentences& found) {
  if (model.compiles.empty()) return;
  Time total = 0;
  std::map<std::string, int> times;
  for (const Event* compile : model.compiles)
    total += compile->duration(), ++times[analysis.recording.about<std::string>(compile->subject)];
  const double part = share(total, analysis.recording.end - analysis.recording.start);
  if (model.compiles.size() < 4) {
    if (part > 0.1)
      found.push_back(join("Compiling ", quote(model.name), " took ", readable(total), ", ", percent(part),
                           " of the profile. Call load() ahead of time, or give it a cache_dir."));
    return;
  }
  const auto& [shapes, count] =
      *std::ranges::max_element(times, {}, [](const auto& entry) { return entry.second; });
  found.push_back(
      join("Changing shapes made ", quote(model.name), " recompile: ", model.compiles.size(), " plans took ",
           readable(total), ", ", percent(part), " of the profile. ",
           count > 1 ? join("The one for ", shapes, " was made ", count, " times. ")
                     : join("They include ", times.begin()->first, " and ", times.rbegin()->first, ". "),
           part < 0.05 ? "That costs little." : "Pad the inputs to fewer sizes."));
}

void find_in_kernels(const Analysis& analysis, Sentences& found) {
  Time whole = 0;
  for (const Operator& sum : analysis.operators) whole += sum.times.total();
  const auto named = [&](const Operator& sum) {
    const Sentences& names = sum.first->step->names;
    return join(quote(names[0]), " (", printable(sum.first->step->type),
                names.size() > 1 ? join(", fused with ", names.size() - 1, " more") : "", ") of ",
                quote(analysis.model_name(sum.first->plan->model)));
  };
  const Operator& slowest = analysis.operators[0];
  found.push_back(join("The slowest kernel is ", named(slowest), ", with ",
                       percent(share(slowest.times.total(), whole)), " of all kernel time."));
  int shown = 0;
  for (const Operator& sum : analysis.operators) {
    const double part = share(sum.times.total(), whole), reached = share(sum.at_best, sum.times.total());
    if (part < 0.02 || reached > 0.4 || sum.first->step->outputs.empty() || ++shown > 3) continue;
    const char* reason = sum.first->step->kernel == "reference"
                             ? "It has no fast kernel for this type or form; use float32 if you can."
                         : sum.times.mean() < 20
                             ? "It is too small to keep the cores busy, so batch the inputs."
                             : "Larger batches may help.";
    found.push_back(join("Kernel ", named(sum), " is far from the machine's peak: it takes ", percent(part),
                         " of kernel time at ", percent(reached), " of what arithmetic and memory allow. ",
                         reason));
  }
  if (shown == 0)
    found.emplace_back("No kernel that takes 2% of the time is far from the machine's measured peak.");
}

}  // namespace

std::string readable_time(double microseconds) {
  const auto [value, unit] = microseconds < 999.5     ? std::pair(microseconds, "µs")
                             : microseconds < 999'500 ? std::pair(microseconds / 1e3, "ms")
                                                      : std::pair(microseconds / 1e6, "s");
  return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : value < 100 ? 1 : 0, unit);
}

std::vector<std::string> findings_of(const Analysis& analysis) {
  Sentences found;
  for (int number = 0; const auto& [subject, flow] : analysis.flows) {
    const std::string prefix = analysis.flows.size() > 1 ? join("Flow ", ++number, ": ") : "";
    if (flow.end > flow.start && analysis.options.functions && analysis.options.queues)
      found.push_back(prefix + name_the_limit(flow));
    if (flow.latencies.count() > 0) found.push_back(prefix + follow_the_slowest(analysis, flow));
  }
  for (const auto& [subject, model] : analysis.models) {
    const Durations& runs = model.steady_runs;
    if (analysis.flows.empty() && runs.count() > 0)
      found.push_back(
          join("A run of ", quote(model.name), " takes ", readable_time(runs.percentile(50)),
               ", the median of ", runs.count(), " after warm-up.",
               analysis.options.kernels
                   ? join(" Kernels are ", percent(share(model.in_kernels, runs.total())), " of that.")
                   : ""));
    find_in_compiles(analysis, model, found);
  }
  if (!analysis.operators.empty()) find_in_kernels(analysis, found);
  const trace::Recording& recording = analysis.recording;
  if (recording.lost > 0)
    found.push_back(join("The profile became full after ", readable(recording.end - recording.start),
                         ", and ", recording.lost,
                         " later events were lost. Raise storage_limit, or switch some events off."));
  if (found.empty()) found.emplace_back("No run of a model or a flow was recorded.");
  return found;
}

std::vector<std::string> notes_of(const Analysis& analysis) {
  const Options& options = analysis.options;
  Sentences notes;
  const std::string refusal = trace::Counters().refusal();
  if (!refusal.empty()) notes.push_back(join("Cycles and cache hit rates are N/A, because ", refusal, "."));
  if (refusal.empty() && options.l2 != true)
    notes.emplace_back(
        "Cycles and cache hit rates are N/A, because hardware counters slow each kernel and are read only "
        "with the option l2.");
  if (refusal.empty() && options.l2 == true)
    notes.emplace_back(
        "Hit rates come from the system's generic cache counters: the last level on Intel's processors, L2 "
        "on AMD's. They are N/A for a kernel during which another program had the counters.");
  if (!options.shapes) notes.emplace_back("Shapes are N/A, because task_time is l0.");
  if (std::ranges::any_of(analysis.operators,
                          [](const Operator& sum) { return sum.first->step->device_peak.has_value(); }))
    notes.emplace_back(
        "A GPU's kernels are timed by events on their stream, and launched one by one instead of as a graph, "
        "so each takes a few microseconds longer than without a profile. Its peaks follow from its clocks, "
        "in float32.");
  notes.insert(
      notes.end(),
      {"FLOPs and bytes are counted from shapes, not measured: two FLOPs for a multiply-add and one for any "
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
       "kernel's times unless it is most of them; the CSV tables hold every run."});
  for (const std::string* point : {&options.fp_point, &options.bp_point}) {
    const auto has_it = [&](const Operator& sum) {
      return std::ranges::count(sum.first->step->names, *point) > 0;
    };
    if (!point->empty() && std::ranges::none_of(analysis.operators, has_it))
      notes.push_back(
          join("No kernel has a node named ", quote(*point), ", so that point of step_trace is N/A."));
  }
  return notes;
}

}  // namespace hr::profile
