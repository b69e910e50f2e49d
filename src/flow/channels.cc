#include "flow/channels.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"

namespace hr::flow {
namespace {

class ProcessProcessor final : public Processor {
 public:
  explicit ProcessProcessor(const Process& process) : process_(process) {}

  void process(Work&, Context& context) override {
    try {
      process_.step();
    } catch (const std::exception& error) {
      if (!context.is_cancelled()) log(LogLevel::kWarning, join("a message was lost: ", error.what()));
    }
  }

 private:
  const Process& process_;
};

Layout with_sites(Layout layout) { return add_sites(layout), std::move(layout); }

}  // namespace

std::unique_ptr<Processor> make_process_processor(const Process& process) {
  return std::make_unique<ProcessProcessor>(process);
}

Channels::Channels(Layout layout)
    : Scheduler(with_sites(std::move(layout))), last_ids_(layout_.inputs.size()) {}

// Until the time that `due` gives has come.
void Channels::wait(Lock& lock, int stage, Signal& signal, Timeout timeout,
                    const std::function<Time()>& due) {
  const Time started = Clock::now(), deadline = deadline_of(started, timeout);
  bool may_warn = stage == kCaller && !timeout;
  for (Time now = started;; now = Clock::now()) {
    check_not_cancelled();
    const Time when = due();
    if (when <= now) return;
    if (timeout && now >= deadline)
      fail_to_wait(&signal == &room_ ? "the flow had no room" : "no message came", *timeout);
    if (may_warn && now - started > kStuckTime && is_at_rest()) {
      if (const std::string jam = describe_jam(); !jam.empty())
        may_warn = false, log(LogLevel::kWarning, "the flow stands still: " + jam);
    }
    if (stage != kCaller) ++network_.stages()[stage].waits;
    // Only cancelling interrupts a stage's sleep, and then the count no longer matters.
    sleep(lock, signal, std::min(when, deadline));
    if (stage != kCaller) --network_.stages()[stage].waits;
  }
}

int64_t Channels::number(std::span<const size_t> ports, std::span<Packet> packets) {
  uint64_t last = 0;
  for (const size_t port : ports) last = std::max(last, last_ids_[port]);
  const auto id_of = [&](size_t i) {
    return packets[i].tag.id != 0 ? static_cast<uint64_t>(packets[i].tag.id) : last + 1;
  };
  for (size_t i = 0; i < ports.size(); ++i) {
    if (id_of(i) >= last_ids_[ports[i]] && id_of(i) != UINT64_MAX) continue;
    fail<InputError>("input ", quote(layout_.inputs[ports[i]]), " got the id ", id_of(i), " after ",
                     last_ids_[ports[i]], "; ids must not go down, or reach ", UINT64_MAX);
  }
  for (size_t i = 0; i < ports.size(); ++i)
    packets[i].tag.id = static_cast<int64_t>(last_ids_[ports[i]] = id_of(i));
  return packets.empty() ? 0 : packets[0].tag.id;
}

int64_t Channels::put(int stage, std::span<const size_t> ports, std::span<Packet> packets, Timeout timeout) {
  const bool is_caller = stage == kCaller;
  trace::Span span(is_caller ? trace::kQueues : trace::kNodes, [&] {
    return is_caller ? layout_.site.event(trace::Kind::kFeed, "FlowGraph.feed")
                     : layout_.stages[stage].site.event(trace::Kind::kBlocked, "send");
  });
  Lock held = lock();
  const std::span fanout(is_caller ? network_.inputs() : network_.stages()[stage].fanout);
  wait(held, stage, is_caller ? room_ : parts_sent_, timeout, [&] {
    const auto has_room = [&](size_t port) { return room_in(fanout.subspan(port, 1)) > 0; };
    return std::ranges::all_of(ports, has_room) ? Time::min() : Time::max();
  });
  const int64_t id = is_caller ? number(ports, packets) : packets.empty() ? 0 : packets[0].tag.id;
  if (trace::Event* event = span.event()) event->a = id;
  const Time now = Clock::now();
  for (size_t i = 0; i < ports.size(); ++i) {
    network_.send(fanout.subspan(ports[i], 1), std::move(packets[i].tag), {&packets[i].value, 1}, now);
    // Pairing by id also depends on how many wait.
    for (const Queue* queue : fanout[ports[i]])
      queue->reader() < 0 ? results_.notify() : network_.touch(network_.stages()[queue->reader()]);
  }
  advance(now);
  return id;
}

std::vector<Queue*> Channels::queues_of(int stage, std::span<const size_t> ports) {
  const std::vector<Queue*>& all =
      stage == kCaller ? network_.outputs() : network_.stages()[stage].join.queues();
  std::vector<Queue*> queues;
  for (const size_t port : ports) queues.push_back(all[port]);
  return queues;
}

Packets Channels::pop(std::span<Queue* const> queues, const Pairing& pairing) {
  const Time now = Clock::now();
  Packets packets(queues.size());
  for (const size_t place : next_set(queues, pairing)) {
    network_.before_reading(*queues[place], now);
    Packet& packet = packets[place].emplace();
    queues[place]->pop(packet.tag, packet.value);
  }
  if (const int reader = queues[0]->reader(); reader >= 0) network_.touch(network_.stages()[reader]);
  advance(now);
  return packets;
}

Packets Channels::take(int stage, std::span<const size_t> ports, const Pairing& pairing, Timeout timeout) {
  trace::Span span(stage == kCaller ? trace::kQueues : trace::kNodes, [&] {
    return stage == kCaller ? layout_.site.event(trace::Kind::kFetch, "FlowGraph.fetch")
                            : layout_.stages[stage].site.event(trace::Kind::kBlocked, "receive");
  });
  Lock held = lock();
  const std::vector<Queue*> queues = queues_of(stage, ports);
  wait(held, stage, stage == kCaller ? results_ : parts_sent_, timeout,
       [&] { return time_of_next_set(queues, pairing); });
  Packets packets = pop(queues, pairing);
  if (trace::Event* event = span.event(); event != nullptr && packets[0]) event->a = packets[0]->tag.id;
  return packets;
}

Packets Channels::take_ready(int stage, std::span<const size_t> ports, const Pairing& pairing) {
  const Lock held = lock();
  const std::vector<Queue*> queues = queues_of(stage, ports);
  return time_of_next_set(queues, pairing) <= Clock::now() ? pop(queues, pairing) : Packets();
}

int64_t Channels::waiting(int stage, size_t port) {
  const Lock held = lock();
  return queues_of(stage, {&port, 1})[0]->size();
}

void Channels::finish(std::chrono::duration<double> patience) {
  constexpr auto kNap = std::chrono::milliseconds(1);
  // Messages that a function sends in a circle, or without end, must not count as progress.
  int64_t least_fed = INT64_MAX, least_inner = INT64_MAX;
  Time deadline;
  // A function that waits for a queue looks at rest until it has woken.
  Time busy_at = Clock::now();
  for (Lock held = lock(); !is_cancelled() && !is_own_thread(); sleep(held, results_, Clock::now() + kNap)) {
    const Time now = Clock::now();
    std::vector<Packets> unfetched;
    int64_t fed = 0, inner = 0;
    for (Queue& queue : network_.queues()) {
      Queue* const one = &queue;
      while (queue.reader() < 0 && !queue.empty()) unfetched.push_back(pop({&one, 1}, {}));
      (queue.inlet().source.stage == Outlet::kFlowInput ? fed : inner) += queue.size();
    }
    const bool has_waiter =
        std::ranges::any_of(network_.stages(), [](const Stage& stage) { return stage.waits > 0; });
    if (!unfetched.empty() || !is_at_rest()) {
      busy_at = now;
    } else if (!has_waiter || now - busy_at > 100 * kNap) {
      return;
    }
    if (fed < least_fed || inner < least_inner) {
      least_inner = inner;
      least_fed = fed;
      deadline = after(now, patience);
    }
    if (now >= deadline) {
      log(LogLevel::kWarning,
          join("a flow was cancelled with work unfinished, because it had got no further for ",
               patience.count(), " s; fetch its results before it ends"));
      return;
    }
    held.unlock();
    unfetched.clear();
    held.lock();
  }
}

void Channels::nudge_functions() {
  const Lock held = lock();
  for (Stage& stage : network_.stages()) {
    const Process* process = stage.layout->process();
    if (process != nullptr && process->role == Process::kFunction)
      stage.is_nudged = true, network_.touch(stage);
  }
  advance(Clock::now());
}

}  // namespace hr::flow
