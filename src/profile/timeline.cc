#include "profile/timeline.h"

#include <fmt/format.h>

#include "base/file.h"
#include "profile/outputs.h"

namespace hr::profile {
namespace {

class TraceWriter {
 public:
  TraceWriter(const Analysis& analysis, const std::filesystem::path& path)
      : analysis_(analysis), file_(path) {}

  void write() {
    file_.write(fmt::format(
        R"({{"displayTimeUnit":"ms","otherData":{{"format_version":1,"lost_events":{}}},"traceEvents":[)",
        analysis_.recording.lost));
    for (int layer = kApplication; const char* name : {"Application", "Calls", "Kernels", "Queues",
                                                       "CPU Usage", "Memory Usage", "Communication"}) {
      add("M", "process_name", layer, 0, 0, "", {{"name", name}});
      add("M", "process_sort_index", layer, 0, 0, "",
          {{"sort_index", layer == kCommunication ? kQueues : layer}});
      ++layer;
    }
    for (const trace::Lane& lane : analysis_.recording.lanes) write_lane(lane);
    write_arrows();
    write_counters();
    file_.write("\n]}\n");
    file_.commit();
  }

 private:
  void add(const char* phase, const std::string& name, int layer, int thread, double time,
           const std::string& more, const Json& details = Json::object()) {
    file_.write(fmt::format(R"({}{{"ph":"{}","name":{},"pid":{},"tid":{},"ts":{:.3f}{},"args":{}}})",
                            std::exchange(separator_, ",\n"), phase, to_text(name), layer, thread, time, more,
                            to_text(details)));
  }

  // Waits overlap, so each is a pair of asynchronous events.
  void write_wait(const Event& event) {
    const std::string& queue =
        analysis_.recording.about<trace::FlowInfo>(event.subject).queues[event.index].name;
    const std::string more = fmt::format(R"(,"cat":"queue","id":{})", ++serial_),
                      name = analysis_.name_of(event);
    add("b", name, kQueues, 0, analysis_.at(event.start), more, details_of(analysis_, event));
    add("e", name, kQueues, 0, analysis_.at(event.end), more);
    const std::string counter =
        fmt::format("depth of {} in flow {}", queue, trace::Recording::number_of(event.subject));
    add("C", counter, kQueues, 0, analysis_.at(event.start), "", {{"depth", event.b}});
    add("C", counter, kQueues, 0, analysis_.at(event.end), "", {{"depth", event.c}});
  }

  // Buckets overlap without nesting, so each has a row of its own.
  int row_for(const Event& event, const trace::Lane& lane) {
    const auto [row, is_new] =
        bucket_rows_.try_emplace({lane.thread, event.index}, INT32_MAX - bucket_rows_.size());
    if (is_new)
      add("M", "thread_name", kCommunication, row->second, 0, "",
          {{"name", fmt::format("{}, bucket {}", lane.name, event.index)}});
    return row->second;
  }

  void write_lane(const trace::Lane& lane) {
    for (const int layer : {kApplication, kCalls, kKernels, kCommunication})
      add("M", "thread_name", layer, lane.thread, 0, "", {{"name", lane.name}});
    for (const Event& event : lane.events) {
      if (event.kind == Kind::kLaunch || event.kind == Kind::kStreamTask)
        paths_[{0, event.index, event.a}].emplace_back(event.start, lane.thread);
      if (message_of(event) != 0 && event.kind != Kind::kQueueWait)
        paths_[{event.subject, 0, event.a}].emplace_back(
            event.kind == Kind::kFetch ? event.end - 1 : event.start, lane.thread);
      if (event.kind == Kind::kQueueWait) {
        write_wait(event);
      } else if (const std::optional<Layer> layer = layer_of(event)) {
        add("X", analysis_.name_of(event), *layer,
            event.kind == Kind::kAllReduce ? row_for(event, lane) : lane.thread, analysis_.at(event.start),
            fmt::format(R"(,"dur":{:.3f},"cat":"{}")", microseconds(event.duration()),
                        category_of(analysis_, event)),
            details_of(analysis_, event));
      }
    }
  }

  void write_arrows() {
    for (auto& [key, stops] : paths_) {
      std::ranges::sort(stops);
      const bool is_message = std::get<0>(key) != 0;
      const std::string name = is_message ? fmt::format("message {}", std::get<2>(key)) : "launch";
      const std::string more =
          fmt::format(R"(,"cat":"{}","id":{},"bp":"e")", is_message ? "message" : "stream", ++serial_);
      for (size_t i = 0; stops.size() > 1 && i < stops.size(); ++i)
        add(i == 0                 ? "s"
            : i + 1 < stops.size() ? "t"
                                   : "f",
            name, kCalls, stops[i].second, analysis_.at(stops[i].first), more);
    }
  }

  void write_counters() {
    const Options& options = analysis_.options;
    const std::vector<HostSample>& samples = analysis_.host.samples;
    const auto mebibytes = [](int64_t bytes) { return bytes >> 20; };
    for (size_t i = 1; i < samples.size(); ++i) {
      const HostSample &before = samples[i - 1], &sample = samples[i];
      const double start = std::max(analysis_.at(before.time), 0.0), end = analysis_.at(sample.time);
      const int64_t ticks = sample.all_ticks() - before.all_ticks();
      if (options.process_cpu)
        add("C", "process CPU", kCpu, 0, start, "",
            {{"percent",
              std::round(100 * share(sample.cpu_time - before.cpu_time, sample.time - before.time))}});
      if (options.system_cpu && ticks > 0)
        add("C", "system CPU", kCpu, 0, start, "",
            {{"percent", std::round(100 - 100 * share(sample.ticks.back() - before.ticks.back(), ticks))}});
      if (options.process_memory)
        add("C", "resident memory", kMemory, 0, end, "", {{"MiB", mebibytes(sample.resident_bytes())}});
      if (options.system_memory)
        add("C", "available memory", kMemory, 0, end, "", {{"MiB", mebibytes(sample.available_kib << 10)}});
    }
  }

  const Analysis& analysis_;
  AtomicFile file_;
  const char* separator_ = "\n";
  int64_t serial_ = 0;
  std::map<std::pair<int, int32_t>, int> bucket_rows_;
  /// The times and threads of each message by its flow and id, and of each task by its stream and number.
  std::map<std::tuple<trace::Subject, int32_t, int64_t>, std::vector<std::pair<Time, int>>> paths_;
};

}  // namespace

std::optional<Layer> layer_of(const Event& event) {
  switch (event.kind) {
    case Kind::kCounters:
    case Kind::kMember: return std::nullopt;
    case Kind::kRange: return kApplication;
    case Kind::kKernel:
    case Kind::kShare: return kKernels;
    case Kind::kQueueWait: return kQueues;
    case Kind::kTransfer:
    case Kind::kAllReduce: return kCommunication;
    default: return kCalls;
  }
}

const char* category_of(const Analysis& analysis, const Event& event) {
  switch (event.kind) {
    case Kind::kKernel: return event.a != 0 ? "warm-up" : "kernel";
    case Kind::kShare: return "kernel";
    case Kind::kCompile:
    case Kind::kCacheLookup: return "compile";
    case Kind::kRun: return "model";
    case Kind::kNodeCall:
      return analysis.recording.about<trace::FlowInfo>(event.subject).nodes[event.index].is_model
                 ? "model"
                 : "function";
    case Kind::kSource: return "function";
    case Kind::kQueueWait:
    case Kind::kBlocked: return "queue";
    case Kind::kTransfer:
    case Kind::kAllReduce: return "transfer";
    case Kind::kRange: return "range";
    default: return "api";
  }
}

int64_t message_of(const Event& event) {
  return event.kind >= Kind::kNodeCall && event.kind <= Kind::kFetch && event.kind != Kind::kBlocked ? event.a
                                                                                                     : 0;
}

Json details_of(const Analysis& analysis, const Event& event) {
  const trace::Recording& recording = analysis.recording;
  Json details = Json::object();
  if (message_of(event) != 0) details["message"] = event.a;
  if (event.kind == Kind::kNodeCall && event.b > 1) details["batch"] = event.b;
  if ((event.kind == Kind::kRun || event.kind == Kind::kCall) && event.subject != 0)
    details["model"] = analysis.model_name(event.subject);
  if (event.kind == Kind::kLaunch || event.kind == Kind::kStreamTask)
    details = {{"Stream Id", event.index}, {"Task Id", event.a}};
  if (event.kind == Kind::kCompile || event.kind == Kind::kCacheLookup)
    details = {{"model", analysis.model_name(event.a)},
               {"shapes", recording.about<std::string>(event.subject)}};
  if (event.kind == Kind::kCacheLookup) details["cache"] = event.b != 0 ? "hit" : "miss";
  if (event.kind == Kind::kTransfer)
    details = {{"first message", event.a}, {"messages", event.b}, {"bytes", event.c}};
  if (event.kind == Kind::kAllReduce)
    details = {{"bucket", event.index}, {"ranks", event.b}, {"bytes", event.c}};
  if (event.kind != Kind::kKernel) return details;
  const auto& plan = recording.about<trace::PlanInfo>(event.subject);
  const trace::StepInfo& step = plan.steps[event.index];
  details = {{"Model Id", trace::Recording::number_of(plan.model)},
             {"Task Type", step.kernel},
             {"Task Id", event.index},
             {"type", step.type}};
  if (analysis.options.shapes && !step.outputs.empty())
    details.update({{"inputs", shapes_of(step.inputs)},
                    {"outputs", shapes_of(step.outputs)},
                    {"flops", step.flops},
                    {"bytes", step.bytes}});
  return details;
}

void write_trace(const Analysis& analysis, const std::filesystem::path& path) {
  TraceWriter(analysis, path).write();
}

}  // namespace hr::profile
