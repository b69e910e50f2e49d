// msprof_*.json: the timeline in Chrome's trace event format.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/file.h"
#include "profile/outputs.h"
#include "profile/timeline.h"

namespace hr::profile {
namespace {

// The values of the format's field "ph".
enum class Phase : char {
  kMetadata = 'M',
  kBar = 'X',
  kCounter = 'C',
  kAsyncBegin = 'b',
  kAsyncEnd = 'e',
  kArrowStart = 's',
  kArrowStep = 't',
  kArrowEnd = 'f',
};

struct TraceEntry {
  Phase phase;
  std::string name;
  Layer layer;
  int thread = 0;
  /// In microseconds.
  double time = 0;
  /// Those that only this phase has, as JSON text with a comma in front of each.
  std::string extra_fields;
  Json details = Json::object();
};

class ChromeTraceWriter {
 public:
  ChromeTraceWriter(const Analysis& analysis, const std::filesystem::path& path)
      : analysis_(analysis), file_(path) {}

  void write() {
    file_.write(fmt::format(
        R"({{"displayTimeUnit":"ms","otherData":{{"format_version":1,"lost_events":{}}},"traceEvents":[)",
        analysis_.recording.lost));
    write_layers();
    for (const trace::Lane& lane : analysis_.recording.lanes) write_lane(lane);
    write_arrows();
    write_host_counters();
    file_.write("\n]}\n");
    file_.commit();
  }

 private:
  /// The times and threads that an arrow passes through.
  using ArrowStops = std::vector<std::pair<Time, int>>;

  void add(const TraceEntry& entry) {
    file_.write(fmt::format(R"({}{{"ph":"{}","name":{},"pid":{},"tid":{},"ts":{:.3f}{},"args":{}}})",
                            separator_, static_cast<char>(entry.phase), to_text(entry.name),
                            static_cast<int>(entry.layer), entry.thread, entry.time, entry.extra_fields,
                            to_text(entry.details)));
    separator_ = ",\n";
  }

  void add_metadata(const char* name, Layer layer, int thread, const char* key, const Json& value) {
    add({.phase = Phase::kMetadata,
         .name = name,
         .layer = layer,
         .thread = thread,
         .details = {{key, value}}});
  }

  void add_counter(const std::string& name, Layer layer, double time, const char* key, const Json& value) {
    add({.phase = Phase::kCounter, .name = name, .layer = layer, .time = time, .details = {{key, value}}});
  }

  void write_layers() {
    constexpr std::pair<Layer, const char*> kLayers[] = {{kApplication, "Application"},
                                                         {kCalls, "Calls"},
                                                         {kKernels, "Kernels"},
                                                         {kQueues, "Queues"},
                                                         {kCpu, "CPU Usage"},
                                                         {kMemory, "Memory Usage"},
                                                         {kCommunication, "Communication"}};
    for (const auto& [layer, name] : kLayers) {
      const int place = layer == kCommunication ? kQueues : layer;
      add_metadata("process_name", layer, /*thread=*/0, "name", name);
      add_metadata("process_sort_index", layer, /*thread=*/0, "sort_index", place);
    }
  }

  void write_lane(const trace::Lane& lane) {
    for (const Layer layer : {kApplication, kCalls, kKernels, kCommunication})
      add_metadata("thread_name", layer, lane.thread, "name", lane.name);
    for (const Event& event : lane.events) {
      if (layer_of(event) == kQueues) {
        write_wait(event);
        continue;
      }
      note_arrow_stop(event, lane.thread);
      if (const std::optional<Layer> layer = layer_of(event)) write_bar(event, *layer, lane);
    }
  }

  void write_bar(const Event& event, Layer layer, const trace::Lane& lane) {
    const int row = event.kind == Kind::kAllReduce ? row_of_bucket(event.index, lane) : lane.thread;
    add({.phase = Phase::kBar,
         .name = analysis_.name_of(event),
         .layer = layer,
         .thread = row,
         .time = analysis_.at(event.start),
         .extra_fields = fmt::format(R"(,"dur":{:.3f},"cat":"{}")", microseconds(event.duration()),
                                     category_of(analysis_, event)),
         .details = details_of(analysis_, event)});
  }

  // The all-reduces of different buckets overlap without nesting, so each bucket has a row of its own. Their
  // numbers count down from the top, where no real thread's is.
  int row_of_bucket(int32_t bucket, const trace::Lane& lane) {
    const auto [row, is_new] =
        bucket_rows_.try_emplace({lane.thread, bucket}, INT32_MAX - bucket_rows_.size());
    if (is_new)
      add_metadata("thread_name", kCommunication, row->second, "name",
                   fmt::format("{}, bucket {}", lane.name, bucket));
    return row->second;
  }

  // Waits overlap, as requests do, so each is a pair of asynchronous events.
  void write_wait(const Event& event) {
    ++last_id_;
    const std::string fields = fmt::format(R"(,"cat":"{}","id":{})", category_of(analysis_, event), last_id_);
    const std::string name = analysis_.name_of(event);
    const double start = analysis_.at(event.start);
    const double end = analysis_.at(event.end);
    add({.phase = Phase::kAsyncBegin,
         .name = name,
         .layer = kQueues,
         .time = start,
         .extra_fields = fields,
         .details = details_of(analysis_, event)});
    add({.phase = Phase::kAsyncEnd, .name = name, .layer = kQueues, .time = end, .extra_fields = fields});
    if (event.kind != Kind::kQueueWait) return;

    const std::string& queue = analysis_.flow_info(event).queues[event.index].name;
    const std::string counter =
        fmt::format("depth of {} in flow {}", queue, trace::Recording::number_of(event.subject));
    add_counter(counter, kQueues, start, "depth", depth_on_arrival(event));
    add_counter(counter, kQueues, end, "depth", depth_on_departure(event));
  }

  void note_arrow_stop(const Event& event, int thread) {
    if (is_stream_event(event))
      task_arrows_[{event.index, stream_task_id(event)}].emplace_back(event.start, thread);
    if (message_of(event) == 0) return;
    // A fetch may start long before its message is fed, so its stop is just inside its end.
    const Time time = event.kind == Kind::kFetch ? event.end - 1 : event.start;
    message_arrows_[{event.subject, message_of(event)}].emplace_back(time, thread);
  }

  void write_arrows() {
    for (auto& [task, stops] : task_arrows_) write_arrow("launch", "stream", stops);
    for (auto& [message, stops] : message_arrows_)
      write_arrow(fmt::format("message {}", message.second), "message", stops);
  }

  void write_arrow(const std::string& name, const char* category, ArrowStops& stops) {
    ++last_id_;
    if (stops.size() < 2) return;
    std::ranges::sort(stops);
    const std::string fields = fmt::format(R"(,"cat":"{}","id":{},"bp":"e")", category, last_id_);
    for (size_t i = 0; i < stops.size(); ++i) {
      Phase phase = Phase::kArrowStep;
      if (i == 0) phase = Phase::kArrowStart;
      if (i + 1 == stops.size()) phase = Phase::kArrowEnd;
      const auto [time, thread] = stops[i];
      add({.phase = phase,
           .name = name,
           .layer = kCalls,
           .thread = thread,
           .time = analysis_.at(time),
           .extra_fields = fields});
    }
  }

  // Processor time is shown from the start of the interval between two samples, and memory at its end.
  void write_host_counters() {
    const Options& options = analysis_.options;
    const std::vector<HostSample>& samples = analysis_.host.samples;
    for (size_t i = 1; i < samples.size(); ++i) {
      const HostSample& before = samples[i - 1];
      const HostSample& after = samples[i];
      const double start = std::max(analysis_.at(before.time), 0.0);
      const double end = analysis_.at(after.time);
      const int64_t ticks = after.ticks.total() - before.ticks.total();
      if (options.process_cpu) {
        const double busy_cores = share(after.cpu_time - before.cpu_time, after.time - before.time);
        add_counter("process CPU", kCpu, start, "percent", std::round(100 * busy_cores));
      }
      if (options.system_cpu && ticks > 0) {
        const double idle = share(after.ticks.idle - before.ticks.idle, ticks);
        add_counter("system CPU", kCpu, start, "percent", std::round(100 - 100 * idle));
      }
      if (options.process_memory)
        add_counter("resident memory", kMemory, end, "MiB", after.resident_bytes() >> 20);
      if (options.system_memory)
        add_counter("available memory", kMemory, end, "MiB", after.available_kib >> 10);
    }
  }

  const Analysis& analysis_;
  AtomicFile file_;
  const char* separator_ = "\n";
  /// Of waits and arrows.
  int64_t last_id_ = 0;
  /// By thread and bucket.
  std::map<std::pair<int, int32_t>, int> bucket_rows_;
  /// By stream and task.
  std::map<std::pair<int32_t, int64_t>, ArrowStops> task_arrows_;
  /// By flow and message.
  std::map<std::pair<trace::Subject, int64_t>, ArrowStops> message_arrows_;
};

}  // namespace

void write_trace(const Analysis& analysis, const std::filesystem::path& path) {
  ChromeTraceWriter(analysis, path).write();
}

}  // namespace hr::profile
