#include "compat/stages/channels.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/trace.h"
#include "compat/stages/step_policy.h"

namespace hr::compat {
namespace {

using flow::Clock;
using flow::Time;

constexpr const char* kNoMessageCame = "no message came";

flow::Layout with_profile_sites(flow::Layout layout) {
  flow::add_sites(layout);
  return layout;
}

std::vector<flow::Queue*> select_queues(const flow::Join& join, std::span<const size_t> ports) {
  std::vector<flow::Queue*> queues;
  for (const size_t port : ports) queues.push_back(join.queues()[port]);
  return queues;
}

/// Room comes only when something is taken, so it is due at once or never.
Time time_of_room(std::span<const std::vector<flow::Queue*>> fanout, std::span<const size_t> ports) {
  const auto has_room = [&](size_t port) { return flow::room_in(fanout.subspan(port, 1)) > 0; };
  return std::ranges::all_of(ports, has_room) ? Time::min() : Time::max();
}

void set_message_id(trace::Span& span, int64_t id) {
  if (trace::Event* event = span.event()) event->a = id;
}

}  // namespace

Channels::Channels(flow::Layout layout)
    : Scheduler(with_profile_sites(std::move(layout))),
      lane_(network_.ordered_lane()),
      last_ids_(layout_.inputs.size()) {}

uint64_t Channels::feed(std::span<const size_t> ports, std::span<Packet> packets, Timeout timeout) {
  trace::Span span(trace::kQueues, [&] { return layout_.site.event(trace::Kind::kFeed, "FlowGraph.feed"); });
  Lock held = lock();
  wait_as_caller(held, room_, "the flow had no room", timeout,
                 [&] { return time_of_room(lane_.inputs, ports); });
  assign_ids(ports, packets);
  const int64_t id = packets[0].tag.id;
  set_message_id(span, id);
  const Time now = Clock::now();
  for (size_t i = 0; i < ports.size(); ++i) send(lane_.inputs, ports[i], std::move(packets[i]), now);
  advance(now);
  return id;
}

PacketSet Channels::fetch(std::span<const size_t> ports, const Pairing& pairing, Timeout timeout) {
  trace::Span span(trace::kQueues,
                   [&] { return layout_.site.event(trace::Kind::kFetch, "FlowGraph.fetch"); });
  Lock held = lock();
  const std::vector<flow::Queue*> queues = select_queues(lane_.outputs, ports);
  wait_as_caller(held, results_, kNoMessageCame, timeout, [&] { return time_of_next_set(queues, pairing); });
  PacketSet set = pop_set(queues, pairing);
  if (set[0]) set_message_id(span, set[0]->tag.id);
  return set;
}

void Channels::put(int stage, size_t port, Packet packet) {
  trace::Span span(trace::kNodes,
                   [&] { return layout_.stages[stage].site.event(trace::Kind::kBlocked, "send"); });
  Lock held = lock();
  const Fanout fanout = lane_.stages[stage].fanout;
  wait_as_stage(held, stage, std::nullopt, [&] { return time_of_room(fanout, {&port, 1}); });
  set_message_id(span, packet.tag.id);
  const Time now = Clock::now();
  send(fanout, port, std::move(packet), now);
  advance(now);
}

PacketSet Channels::take(int stage, std::span<const size_t> ports, const Pairing& pairing, Timeout timeout) {
  trace::Span span(trace::kNodes,
                   [&] { return layout_.stages[stage].site.event(trace::Kind::kBlocked, "receive"); });
  Lock held = lock();
  const std::vector<flow::Queue*> queues = select_queues(lane_.stages[stage].inputs, ports);
  wait_as_stage(held, stage, timeout, [&] { return time_of_next_set(queues, pairing); });
  PacketSet set = pop_set(queues, pairing);
  if (set[0]) set_message_id(span, set[0]->tag.id);
  return set;
}

PacketSet Channels::try_take(int stage, std::span<const size_t> ports, const Pairing& pairing) {
  const Lock held = lock();
  const std::vector<flow::Queue*> queues = select_queues(lane_.stages[stage].inputs, ports);
  if (time_of_next_set(queues, pairing) > Clock::now()) return {};
  return pop_set(queues, pairing);
}

int64_t Channels::queue_size(int stage, size_t port) {
  const Lock held = lock();
  return lane_.stages[stage].inputs.queues()[port]->size();
}

void Channels::wake_functions() {
  const Lock held = lock();
  for (size_t stage = 0; stage < layout_.stages.size(); ++stage) {
    const flow::CustomTask* task = layout_.stages[stage].custom();
    if (task == nullptr || task->role != flow::CustomTask::Role::kFunction) continue;
    static_cast<StepPolicy&>(*task->policy).request_step();
    network_.touch(lane_.stages[stage]);
  }
  advance(Clock::now());
}

void Channels::drain(std::chrono::duration<double> max_stall) {
  constexpr auto kPollInterval = std::chrono::milliseconds(1);
  // A function that waits for a queue seems to be at rest until it has woken.
  constexpr auto kTimeToWake = std::chrono::milliseconds(100);
  // Only a new low counts as progress, since a function may send messages in a circle, or without end.
  Backlog lowest = {INT64_MAX, INT64_MAX};
  Time deadline;
  Time last_busy = Clock::now();
  Lock held = lock();
  while (!is_cancelled() && !is_own_thread()) {
    const Time now = Clock::now();
    std::vector<PacketSet> unfetched = pop_all_outputs();
    if (!unfetched.empty() || !is_at_rest()) {
      last_busy = now;
    } else if (!has_sleeping_stage() || now - last_busy > kTimeToWake) {
      return;
    }

    const Backlog current = backlog();
    if (current.at_inputs < lowest.at_inputs || current.inside < lowest.inside) {
      lowest = current;
      deadline = flow::after(now, max_stall);
    }
    if (now >= deadline) {
      log(LogLevel::kWarning,
          join("a flow was cancelled with work unfinished, because it had got no further for ",
               max_stall.count(), " s; fetch its results before it ends"));
      return;
    }

    // Freeing a message may run the program's code.
    held.unlock();
    unfetched.clear();
    held.lock();
    sleep(held, results_, Clock::now() + kPollInterval);
  }
}

// Without a timeout, it warns once if the flow stands still.
void Channels::wait_as_caller(Lock& lock, Signal& signal, const char* complaint, Timeout timeout,
                              const DueTime& due_time) {
  const Time started = Clock::now();
  const Time deadline = flow::deadline_of(started, timeout);
  bool may_warn = !timeout;
  for (Time now = started;; now = Clock::now()) {
    check_not_cancelled();
    const Time due = due_time();
    if (due <= now) return;
    if (timeout && now >= deadline) fail_to_wait(complaint, *timeout);
    if (may_warn && now - started > kStuckTime && is_at_rest()) {
      const std::string jam = describe_jam();
      may_warn = jam.empty();
      if (!jam.empty()) log(LogLevel::kWarning, "the flow stands still: " + jam);
    }
    sleep(lock, signal, std::min(due, deadline));
  }
}

// Only a stage's wait for a message has a timeout.
void Channels::wait_as_stage(Lock& lock, int stage, Timeout timeout, const DueTime& due_time) {
  const Time started = Clock::now();
  const Time deadline = flow::deadline_of(started, timeout);
  for (Time now = started;; now = Clock::now()) {
    check_not_cancelled();
    const Time due = due_time();
    if (due <= now) return;
    if (timeout && now >= deadline) fail_to_wait(kNoMessageCame, *timeout);
    sleep_in_stage(lock, stage, std::min(due, deadline));
  }
}

// A tag's id is signed, but DataFlow's count as unsigned.
void Channels::assign_ids(std::span<const size_t> ports, std::span<Packet> packets) {
  uint64_t highest = 0;
  for (const size_t port : ports) highest = std::max(highest, last_ids_[port]);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (packets[i].tag.id == 0) packets[i].tag.id = static_cast<int64_t>(highest + 1);
    const auto id = static_cast<uint64_t>(packets[i].tag.id);
    if (id < last_ids_[ports[i]] || id == UINT64_MAX)
      fail<InputError>("input ", quote(layout_.inputs[ports[i]]), " got the id ", id, " after ",
                       last_ids_[ports[i]], "; ids must not go down, or reach ", UINT64_MAX);
  }
  for (size_t i = 0; i < ports.size(); ++i) last_ids_[ports[i]] = packets[i].tag.id;
}

void Channels::send(Fanout fanout, size_t port, Packet packet, Time now) {
  network_.send(fanout.subspan(port, 1), std::move(packet.tag), {&packet.value, 1}, now);
  // The readers are told even if their queues were not empty, since pairing by id depends on how many wait.
  for (const flow::Queue* queue : fanout[port]) {
    if (queue->reader() < 0) {
      results_.notify();
    } else {
      network_.touch(lane_.stages[queue->reader()]);
    }
  }
}

PacketSet Channels::pop_set(std::span<flow::Queue* const> queues, const Pairing& pairing) {
  const Time now = Clock::now();
  PacketSet set(queues.size());
  for (const size_t index : next_set(queues, pairing)) {
    network_.before_reading(*queues[index], now);
    Packet& packet = set[index].emplace();
    queues[index]->pop(packet.tag, packet.value);
  }
  const int reader = queues[0]->reader();
  if (reader >= 0) network_.touch(lane_.stages[reader]);
  advance(now);
  return set;
}

std::vector<PacketSet> Channels::pop_all_outputs() {
  std::vector<PacketSet> sets;
  for (flow::Queue* queue : lane_.outputs.queues()) {
    while (!queue->empty()) sets.push_back(pop_set({&queue, 1}, {}));
  }
  return sets;
}

Channels::Backlog Channels::backlog() const {
  Backlog counts;
  for (const flow::Queue& queue : lane_.queues) {
    if (queue.inlet().source.stage == flow::Outlet::kFlowInput) {
      counts.at_inputs += queue.size();
    } else {
      counts.inside += queue.size();
    }
  }
  return counts;
}

}  // namespace hr::compat
