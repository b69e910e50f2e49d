#include "flow/ledger.h"

#include "base/trace_relay.h"
#include "flow/workers.h"

namespace hr::flow {

void Ledger::add(const Report::Node& news) {
  const std::lock_guard lock(mutex_);
  FlowStats::Node& counts = counts_[news.name];
  counts.processed += news.processed, counts.failed += news.failed, counts.skipped += news.skipped;
  counts.busy_s += news.busy_s;
  if (counts.cache != "miss" && news.cache != "off") counts.cache = news.cache == "hit" ? "hit" : "miss";
}

void Ledger::add_to(FlowStats& stats, const std::string& placed) {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, counts] : counts_)
    name == placed ? void(stats.nodes[name].cache = counts.cache) : void(stats.nodes[name] = counts);
}

struct Link::State {
  std::shared_ptr<Ledger> ledger;
  trace::Receiver receiver;
};

Link::Link(std::shared_ptr<Ledger> ledger) : state_(std::make_shared<State>(std::move(ledger))) {}

Link Link::another() const { return Link(state_->ledger); }

Watch Link::watch() { return {trace::current_recording(), trace::switches, trace::room_left()}; }

void Link::note(const Exchange& exchange, std::string_view report) const {
  Ledger& ledger = *state_->ledger;
  trace::ClockOffset& clock = state_->receiver.clock;
  clock.observe(exchange.asked, exchange.arrived, exchange.answered, exchange.heard);
  const auto record = [&](const char* name, int64_t messages, int64_t bytes, trace::Time from,
                          trace::Time to) {
    if (messages == 0 || !trace::is_on(trace::kQueues)) return;
    trace::Event event = ledger.site.event(trace::Kind::kTransfer, name, exchange.first_id);
    event.b = messages, event.c = bytes, event.start = from, event.end = to;
    trace::record(event);
  };
  record("send to", exchange.requests, exchange.bytes_sent, exchange.asked, clock.to_own(exchange.arrived));
  record("receive from", exchange.answers, exchange.bytes_received, clock.to_own(exchange.answered),
         exchange.heard);

  Report news;
  ReportArchive<archive::Reader> in = {{report}};
  archive::transfer(in, news);
  for (const Report::Node& node : news.nodes) ledger.add(node);
  state_->receiver.add(news.events, [&](trace::Event& event) {
    const std::vector<int32_t>& places = event.kind == trace::Kind::kQueueWait ? ledger.queues : ledger.nodes;
    event.index = event.index < std::ssize(places) ? places[event.index] : -1;
    event.subject = ledger.site.subject();
    return event.index >= 0;
  });
}

}  // namespace hr::flow
