// What the profile says, in sentences.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "profile/outputs.h"

namespace hr::profile {
namespace {

using Sentences = std::vector<std::string>;

std::string percent(double part) { return fmt::format("{:.0f}%", 100 * part); }
std::string readable(Time time) { return readable_time(microseconds(time)); }

std::string advice_for(const trace::FlowInfo::Node& info, const FlowProfile::Node& node) {
  if (info.is_function) {
    return join("Make it faster, or give it replicas=", 2 * info.replicas,
                info.is_placed ? "." : ", with place=\"process\" if it holds the GIL.");
  }
  if (!info.batches)
    return R"(Try batch=hr.Batch(32) on it ("batch": {"max_size": 32} in a pipeline file), )"
           "and see its slowest operators below.";
  const double mean_batch = share(node.messages, node.busy.count());
  return fmt::format(
      "Its batches hold {:.1f} messages on average{}", mean_batch,
      mean_batch < 2 ? ", so try a longer timeout_ms, or pad." : "; see its slowest operators below.");
}

std::string describe_bottleneck(const FlowProfile& flow) {
  const auto busiest = std::ranges::max_element(flow.nodes, {}, &FlowProfile::Node::load);
  const double node_load = busiest == flow.nodes.end() ? 0 : busiest->load;
  const double load = std::max({node_load, flow.source_load, flow.reader_load});
  if (flow.has_clients && load < 0.5 && busiest != flow.nodes.end()) {
    return join("It has room for more requests: its busiest node, ",
                quote(flow.info->nodes[busiest - flow.nodes.begin()].name), ", works ", percent(node_load),
                " of the time.");
  }
  const char* idle_advice =
      load < 0.5 ? " No stage is busy half of the time, so keep more messages in flight, as map does." : "";
  if (load == flow.reader_load) {
    return join("The reader of the results limits throughput: your code spends ", percent(load),
                " of the time between one fetch and the next. Move that work into a node, where it overlaps "
                "with the rest.",
                idle_advice);
  }
  if (load == flow.source_load) {
    return join("The source of the inputs limits throughput: your code spends ", percent(load),
                " of the time making the next one. Move that work into a node, or feed from several threads.",
                idle_advice);
  }
  const trace::FlowInfo::Node& info = flow.info->nodes[busiest - flow.nodes.begin()];
  const Time per_message = busiest->busy.total() / std::max<int64_t>(busiest->messages, 1);
  return join("The ", info.is_model ? "model " : "function ", quote(info.name),
              " limits throughput: it is busy ", percent(load), " of the time, for ", readable(per_message),
              " a message. ", advice_for(info, *busiest), idle_advice);
}

// Where paths run side by side, these can add up to more than the message's latency.
struct MessageTimes {
  Time waiting = 0;
  Time working = 0;
  Time compiling = 0;
};

MessageTimes times_of_message(const Analysis& analysis, const FlowProfile& flow, int64_t id) {
  MessageTimes times;
  // A node with several inputs waits for them at the same time, so only its longest wait counts.
  std::map<int, Time> longest_wait_by_node;
  for (const trace::Lane& lane : analysis.recording.lanes) {
    for (const Event& event : lane.events) {
      if (event.subject != flow.subject || message_of(event) != id) continue;
      if (event.kind == Kind::kQueueWait) {
        Time& longest = longest_wait_by_node[flow.info->queues[event.index].reader];
        longest = std::max(longest, event.duration());
      }
      if (event.kind != Kind::kNodeCall && event.kind != Kind::kMember) continue;
      const std::vector<NodeCall>& calls = flow.nodes[event.index].calls;
      const auto start_of = [](const NodeCall& call) { return call.event->start; };
      const auto call = std::ranges::lower_bound(calls, event.start, {}, start_of);
      if (call == calls.end()) continue;
      times.working += call->busy;
      if (flow.info->nodes[event.index].is_model) times.compiling += call->event->duration() - call->busy;
    }
  }
  for (const auto& [node, wait] : longest_wait_by_node) times.waiting += wait;
  return times;
}

std::string describe_slowest_message(const Analysis& analysis, const FlowProfile& flow) {
  const auto latency_of = [](const auto& entry) { return entry.second.latency().value_or(-1); };
  const auto& [id, message] = *std::ranges::max_element(flow.messages, {}, latency_of);
  const Time latency = *message.latency();
  const MessageTimes times = times_of_message(analysis, flow, id);
  std::string text =
      join("Half of the messages were answered within ", readable_time(flow.latencies.percentile(50)),
           ". The slowest, number ", id, ", took ", readable(latency), ": ", readable(times.waiting),
           " in queues, ", readable(times.working), " in nodes");
  if (times.compiling > 0) text += join(", ", readable(times.compiling), " compiling");
  const Time rest = latency - times.waiting - times.working - times.compiling;
  const bool is_rest_notable = 20 * rest > latency;
  if (is_rest_notable)
    text += join(", and ", readable(rest), " waiting for others to go with it or ahead of it");
  return text + ".";
}

void add_flow_findings(const Analysis& analysis, Sentences& found) {
  int number = 0;
  for (const auto& [subject, flow] : analysis.flows) {
    ++number;
    const std::string prefix = analysis.flows.size() > 1 ? join("Flow ", number, ": ") : "";
    if (flow.end > flow.start && analysis.options.functions && analysis.options.queues)
      found.push_back(prefix + describe_bottleneck(flow));
    if (flow.latencies.count() > 0) found.push_back(prefix + describe_slowest_message(analysis, flow));
  }
}

std::string describe_runs(const Analysis& analysis, const ModelProfile& model) {
  const Durations& runs = model.steady_runs;
  std::string text = join("A run of ", quote(model.name), " takes ", readable_time(runs.percentile(50)),
                          ", the median of ", runs.count(), " after warm-up.");
  if (analysis.options.kernels)
    text += join(" Kernels are ", percent(share(model.in_kernels, runs.total())), " of that.");
  return text;
}

// From `"ids" [1, 8], "mask" [1, 8]`, each input with its shape.
std::vector<std::string_view> inputs_in(std::string_view shapes) {
  std::vector<std::string_view> inputs;
  for (size_t end = shapes.find("], \""); end != std::string_view::npos; end = shapes.find("], \"")) {
    inputs.push_back(shapes.substr(0, end + 1));
    shapes.remove_prefix(end + 3);
  }
  inputs.push_back(shapes);
  return inputs;
}

// A decoder has dozens of inputs, so one stands for them all.
std::string contrast_shapes(std::string_view first, std::string_view last) {
  const std::vector<std::string_view> before = inputs_in(first);
  const std::vector<std::string_view> after = inputs_in(last);
  std::vector<size_t> changed;
  for (size_t i = 0; i < std::min(before.size(), after.size()); ++i) {
    if (before[i] != after[i]) changed.push_back(i);
  }
  const size_t shown = changed.empty() ? 0 : changed[0];
  const std::string others =
      changed.size() > 1 ? join(", with ", count_of(changed.size() - 1, "more input"), " changing") : "";
  return join("They include ", before[shown], " and ", after[shown], others, ".");
}

std::string describe_compiled_shapes(const Analysis& analysis, const ModelProfile& model) {
  std::map<std::string, int> counts;
  for (const Event* compile : model.compiles)
    ++counts[analysis.recording.about<std::string>(compile->subject)];
  const auto& [shapes, count] =
      *std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  if (count == 1) return contrast_shapes(counts.begin()->first, counts.rbegin()->first);
  const std::vector<std::string_view> inputs = inputs_in(shapes);
  const std::string others =
      inputs.size() > 1 ? join(" and ", count_of(inputs.size() - 1, "more input")) : "";
  return join("The one for ", inputs[0], others, " was made ", count, " times.");
}

void add_compile_findings(const Analysis& analysis, const ModelProfile& model, Sentences& found) {
  constexpr size_t kFewestRecompiles = 4;
  Time total = 0;
  for (const Event* compile : model.compiles) total += compile->duration();
  const double part = share(total, analysis.recording.end - analysis.recording.start);
  if (model.compiles.size() >= kFewestRecompiles) {
    const char* advice = part < 0.05 ? "That costs little." : "Pad the inputs to fewer sizes.";
    found.push_back(join("Changing shapes made ", quote(model.name), " recompile: ", model.compiles.size(),
                         " plans took ", readable(total), ", ", percent(part), " of the profile. ",
                         describe_compiled_shapes(analysis, model), " ", advice));
  } else if (part > 0.1) {
    found.push_back(join("Compiling ", quote(model.name), " took ", readable(total), ", ", percent(part),
                         " of the profile. Call load() ahead of time, or give it a cache_dir."));
  }
}

std::string describe_kernel(const Analysis& analysis, const KernelStats& stats) {
  const std::vector<std::string>& nodes = stats.step().names;
  const std::string fused = nodes.size() > 1 ? join(", fused with ", nodes.size() - 1, " more") : "";
  return join(quote(nodes[0]), " (", printable(stats.step().type), fused, ") of ",
              quote(analysis.model_name(stats.model())));
}

const char* advice_for_slow_kernel(const KernelStats& stats) {
  constexpr double kSmallKernelMicroseconds = 20;
  if (stats.step().kernel == "reference")
    return "It has no fast kernel for this type or form; use float32 if you can.";
  if (stats.times.mean() < kSmallKernelMicroseconds)
    return "It is too small to keep the cores busy, so batch the inputs.";
  return "Larger batches may help.";
}

void add_kernel_findings(const Analysis& analysis, Sentences& found) {
  constexpr double kMinShareOfTime = 0.02;
  constexpr double kGoodShareOfPeak = 0.4;
  constexpr int kMaxShown = 3;
  Time whole = 0;
  for (const KernelStats& stats : analysis.operators) whole += stats.times.total();
  const KernelStats& slowest = analysis.operators[0];
  found.push_back(join("The slowest kernel is ", describe_kernel(analysis, slowest), ", with ",
                       percent(share(slowest.times.total(), whole)), " of all kernel time."));
  int shown = 0;
  for (const KernelStats& stats : analysis.operators) {
    const double of_time = share(stats.times.total(), whole);
    const double of_peak = share(stats.at_peak, stats.times.total());
    if (of_time < kMinShareOfTime || of_peak > kGoodShareOfPeak || !has_shapes(stats.step())) continue;
    found.push_back(join("Kernel ", describe_kernel(analysis, stats),
                         " is far from the machine's peak: it takes ", percent(of_time),
                         " of kernel time at ", percent(of_peak), " of what arithmetic and memory allow. ",
                         advice_for_slow_kernel(stats)));
    ++shown;
    if (shown == kMaxShown) break;
  }
  if (shown == 0)
    found.emplace_back("No kernel that takes 2% of the time is far from the machine's measured peak.");
}

std::string with_three_digits(double value, const char* unit) {
  if (value < 10) return fmt::format("{:.2f} {}", value, unit);
  if (value < 100) return fmt::format("{:.1f} {}", value, unit);
  return fmt::format("{:.0f} {}", value, unit);
}

}  // namespace

std::string readable_time(double microseconds) {
  // From here on, a value would round to 1000.
  constexpr double kNextUnit = 999.5;
  if (microseconds < kNextUnit) return with_three_digits(microseconds, "µs");
  if (microseconds < 1e3 * kNextUnit) return with_three_digits(microseconds / 1e3, "ms");
  return with_three_digits(microseconds / 1e6, "s");
}

std::vector<std::string> findings_of(const Analysis& analysis) {
  Sentences found;
  add_flow_findings(analysis, found);
  for (const auto& [subject, model] : analysis.models) {
    if (analysis.flows.empty() && model.steady_runs.count() > 0)
      found.push_back(describe_runs(analysis, model));
    add_compile_findings(analysis, model, found);
  }
  if (!analysis.operators.empty()) add_kernel_findings(analysis, found);
  const trace::Recording& recording = analysis.recording;
  if (recording.lost > 0)
    found.push_back(join("The profile became full after ", readable(recording.end - recording.start),
                         ", and ", recording.lost,
                         " later events were lost. Raise storage_limit, or switch some events off."));
  if (found.empty()) found.emplace_back("No run of a model or a flow was recorded.");
  return found;
}

}  // namespace hr::profile
