#include "flow/workers/reports.h"

#include "base/trace_relay.h"
#include "flow/workers/workers.h"

namespace hr::flow {

void WorkerStats::add(const WorkerReport::Node& news) {
  const std::lock_guard lock(mutex_);
  FlowStats::Node& counts = counts_[news.name];
  counts.processed += news.processed;
  counts.failed += news.failed;
  counts.skipped += news.skipped;
  counts.busy_s += news.busy_s;
  if (counts.cache != "miss" && news.cache != "off") counts.cache = news.cache == "hit" ? "hit" : "miss";
}

void WorkerStats::add_to(FlowStats& stats, const std::string& placed) {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, counts] : counts_) {
    if (name == placed) {
      stats.nodes[name].cache = counts.cache;
    } else {
      stats.nodes[name] = counts;
    }
  }
}

struct WorkerLink::State {
  std::shared_ptr<WorkerStats> stats;
  trace::Receiver receiver;
};

WorkerLink::WorkerLink(std::shared_ptr<WorkerStats> stats)
    : state_(std::make_shared<State>(std::move(stats))) {}

WorkerLink WorkerLink::another() const { return WorkerLink(state_->stats); }

Recording WorkerLink::current_recording() {
  return {trace::current_recording(), trace::switches, trace::room_left()};
}

void WorkerLink::note(const RoundTrip& trip, std::string_view report) const {
  WorkerStats& stats = *state_->stats;
  trace::ClockOffset& clock = state_->receiver.clock;
  clock.observe(trip.asked, trip.arrived, trip.answered, trip.heard);
  const auto record = [&](const char* name, int64_t messages, int64_t bytes, trace::Time from,
                          trace::Time to) {
    if (messages == 0 || !trace::is_on(trace::kQueues)) return;
    trace::Event event = stats.site.event(trace::Kind::kTransfer, name, trip.first_id);
    event.b = messages;
    event.c = bytes;
    event.start = from;
    event.end = to;
    trace::record(event);
  };
  record("send to", trip.inputs, trip.bytes_sent, trip.asked, clock.to_own(trip.arrived));
  record("receive from", trip.answers, trip.bytes_received, clock.to_own(trip.answered), trip.heard);

  WorkerReport news;
  ReportArchive<archive::Reader> in = {{report}};
  archive::transfer(in, news);
  for (const WorkerReport::Node& node : news.nodes) stats.add(node);
  state_->receiver.add(news.events, [&](trace::Event& event) {
    const std::vector<int32_t>& places = event.kind == trace::Kind::kQueueWait ? stats.queues : stats.nodes;
    event.index = event.index < std::ssize(places) ? places[event.index] : -1;
    event.subject = stats.site.subject();
    return event.index >= 0;
  });
}

}  // namespace hr::flow
