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

// What went around a window belongs to no set, unless it is a mark, which the other queues have too.
bool goes_alone(const Queue* queue) {
  if (queue->empty() || !queue->front().tag.bypassed) return false;
  const Tag& tag = queue->front().tag;
  return tag.kind == Tag::kFailed ||
         !(tag.details().header.end_of_stream || tag.details().header.end_of_segment);
}

// When these queues will have a set to take, if no more messages come.
Time time_of_next_set(std::span<Queue* const> queues, const Pairing& pairing) {
  if (std::ranges::none_of(queues, &Queue::empty)) return Time::min();
  Time due = Time::max();
  for (const Queue* queue : queues) {
    if (queue->empty()) continue;
    if (pairing.kind == Pairing::kNone || goes_alone(queue)) return Time::min();
    if (pairing.kind != Pairing::kById) continue;
    if (queue->size() > pairing.most_waiting) return Time::min();
    if (pairing.patience) due = std::min(due, after(queue->front().since, *pairing.patience));
  }
  return due;
}

// The places of the queues whose first messages are that set.
std::vector<size_t> next_set(std::span<Queue* const> queues, const Pairing& pairing) {
  if (const auto alone = std::ranges::find_if(queues, goes_alone); alone != queues.end())
    return {static_cast<size_t>(alone - queues.begin())};
  // Ids rise along each queue, so the lowest at a front has no partner further back.
  const auto rank_of = [&](const Queue* queue) -> uint64_t {
    if (pairing.kind == Pairing::kById) return queue->front().tag.id;
    return pairing.kind == Pairing::kNone ? trace::time_of(queue->front().since) : 0;
  };
  std::vector<size_t> places;
  for (size_t i = 0; i < queues.size(); ++i) {
    if (queues[i]->empty()) continue;
    if (!places.empty() && rank_of(queues[i]) < rank_of(queues[places[0]])) places.clear();
    if (places.empty() || rank_of(queues[i]) == rank_of(queues[places[0]])) places.push_back(i);
  }
  return places;
}

class ProcessPolicy final : public StagePolicy {
 public:
  explicit ProcessPolicy(Process process)
      : StagePolicy({.waits_for_queues = true}), process(std::move(process)) {}

  std::unique_ptr<Processor> make_processor(void*) const override {
    return std::make_unique<ProcessProcessor>(process);
  }
  Time ready_at(const Join& inputs) const override {
    return is_nudged ? Time::min() : time_of_next_set(inputs.queues(), process.pairing);
  }
  int64_t begin_task(const Join&, Clock::duration) override {
    is_nudged = false;
    return 0;
  }

  const Process process;
  /// It is to take a step even without input.
  bool is_nudged = false;
};

ProcessPolicy* policy_of(const StageLayout& stage) {
  return stage.custom() != nullptr ? static_cast<ProcessPolicy*>(stage.custom()->policy.get()) : nullptr;
}

Layout with_sites(Layout layout) {
  add_sites(layout);
  return layout;
}

}  // namespace

CustomTask task_of(Process process) {
  const CustomTask::Role role = process.role;
  return {std::make_shared<ProcessPolicy>(std::move(process)), role};
}

const Process* process_of(const StageLayout& stage) {
  const ProcessPolicy* policy = policy_of(stage);
  return policy != nullptr ? &policy->process : nullptr;
}

Channels::Channels(Layout layout)
    : Scheduler(with_sites(std::move(layout))),
      lane_(network_.ordered_lane()),
      last_ids_(layout_.inputs.size()) {}

// Until the time that `due` gives has come.
void Channels::wait(Lock& lock, int stage, Awaited awaited, Timeout timeout,
                    const std::function<Time()>& due) {
  const Time started = Clock::now(), deadline = deadline_of(started, timeout);
  bool may_warn = stage == kCaller && !timeout;
  for (Time now = started;; now = Clock::now()) {
    check_not_cancelled();
    const Time when = due();
    if (when <= now) return;
    if (timeout && now >= deadline)
      fail_to_wait(awaited == Awaited::kRoom ? "the flow had no room" : "no message came", *timeout);
    if (may_warn && now - started > kStuckTime && is_at_rest()) {
      const std::string jam = describe_jam();
      may_warn = jam.empty();
      if (!jam.empty()) log(LogLevel::kWarning, "the flow stands still: " + jam);
    }
    if (stage == kCaller) {
      sleep(lock, awaited == Awaited::kRoom ? room_ : results_, std::min(when, deadline));
    } else {
      sleep_in_stage(lock, stage, std::min(when, deadline));
    }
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
  const std::span fanout(is_caller ? lane_.inputs : lane_.stages[stage].fanout);
  wait(held, stage, Awaited::kRoom, timeout, [&] {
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
      queue->reader() < 0 ? results_.notify() : network_.touch(lane_.stages[queue->reader()]);
  }
  advance(now);
  return id;
}

std::vector<Queue*> Channels::queues_of(int stage, std::span<const size_t> ports) {
  const std::vector<Queue*>& all =
      stage == kCaller ? lane_.outputs.queues() : lane_.stages[stage].inputs.queues();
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
  if (const int reader = queues[0]->reader(); reader >= 0) network_.touch(lane_.stages[reader]);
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
  wait(held, stage, Awaited::kMessages, timeout, [&] { return time_of_next_set(queues, pairing); });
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
    for (Queue& queue : lane_.queues) {
      Queue* const one = &queue;
      while (queue.reader() < 0 && !queue.empty()) unfetched.push_back(pop({&one, 1}, {}));
      (queue.inlet().source.stage == Outlet::kFlowInput ? fed : inner) += queue.size();
    }
    const bool has_waiter = has_sleeping_stage();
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
  for (LaneStage& lane_stage : lane_.stages) {
    ProcessPolicy* policy = policy_of(*lane_stage.stage->layout);
    if (policy == nullptr || policy->process.role != CustomTask::Role::kFunction) continue;
    policy->is_nudged = true;
    network_.touch(lane_stage);
  }
  advance(Clock::now());
}

}  // namespace hr::flow
