// How callers and generators wait for a flow, and what they are told when it stands still.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/spin.h"
#include "flow/runtime/scheduler.h"
#include "flow/runtime/timing.h"

namespace hr::flow {
namespace {

bool is_making_progress(const Replica& replica) {
  return !replica.tasks.empty() && !static_cast<const Task*>(replica.tasks[0])->is_blocked();
}

size_t input_capacity(const Stage& stage) { return stage.layout->inlets[0].capacity; }

bool holds_up_other_lane(const Task& task) {
  const Stage& stage = *task.owner->stage;
  const int64_t own_entries = task.owner->is_ready ? 1 : 0;
  return stage.idle_replicas.empty() && stage.ready.size() > own_entries;
}

// A generator keeps its replica while it waits for room. To free that for other lanes, it may run ahead by so
// many queues' worth of parts. The ordered lane gets less, since its callers rely on back-pressure.
bool may_overdraw(const Task& task) {
  constexpr size_t kQueuesForAStage = 32;
  constexpr size_t kQueuesForAnOrderedTask = 4;
  const Stage& stage = *task.owner->stage;
  if (!task.request) return task.overdraft < kQueuesForAnOrderedTask * input_capacity(stage);
  return stage.overdraft < kQueuesForAStage * input_capacity(stage);
}

void raise_allowance(Task& task, size_t parts) {
  task.allowance += parts;
  task.overdraft += parts;
  task.owner->stage->overdraft += parts;
}

}  // namespace

void Scheduler::sleep(Lock& lock, Signal& signal, Time deadline) {
  // The lock is let go around the wrapper, which may wait for an interpreter's own. A change in that
  // gap is counted, and so is not missed.
  const uint64_t seen = signal.changes;
  const auto has_changed = [&] { return signal.changes != seen; };
  lock.unlock();
  InterruptScope::sleep([&] {
    if (spin_until(kSpinTime, has_changed)) return;
    Lock held(mutex_);
    signal.changed.wait_until(held, std::min(deadline, Clock::now() + kLongestSleep), has_changed);
  });
  InterruptScope::poll();
  acquire(lock);
}

// Only cancelling interrupts a stage's sleep, and then the count no longer matters.
void Scheduler::sleep_in_stage(Lock& lock, int stage, Time deadline) {
  StageThreads& threads = stage_threads_[stage];
  ++threads.sleepers;
  sleep(lock, threads.queues_changed, deadline);
  --threads.sleepers;
}

bool Scheduler::has_sleeping_stage() const {
  return std::ranges::any_of(stage_threads_,
                             [](const StageThreads& threads) { return threads.sleepers > 0; });
}

void Scheduler::notify_callers(Network::Changes& changes) {
  if (changes.has_room) room_.notify();
  if (changes.has_results) results_.notify();
  if (changes.has_urgent_results) urgent_results_.notify();
  if (changes.has_room || changes.has_results) {
    room_or_results_.notify();
    wake_event_loops();
  }
  changes.has_room = false;
  changes.has_results = false;
  changes.has_urgent_results = false;
}

void Scheduler::wake_callers() {
  for (Signal* signal : {&room_, &results_, &room_or_results_, &lifecycle_}) signal->notify();
  wake_event_loops();
}

void Scheduler::wake_event_loops() {
  for (const auto& weak : wake_once_) {
    if (const auto wake = weak.lock()) (*wake)();
  }
  wake_once_.clear();
}

void Scheduler::notify_once(std::weak_ptr<const std::function<void()>> wake) {
  const Lock held = lock();
  std::erase_if(wake_once_, [](const auto& weak) { return weak.expired(); });
  wake_once_.push_back(std::move(wake));
}

void Scheduler::send_complete_rows(Work& work) {
  Lock held(mutex_, std::defer_lock);
  acquire(held);
  network_.touch(*static_cast<Task&>(work).owner);
  advance(Clock::now());
}

void Scheduler::send_part(Work& work, Tag tag, std::span<Message> values) {
  auto& task = static_cast<Task&>(work);
  Lock held(mutex_, std::defer_lock);
  acquire(held);
  if (2 * task.sent >= task.out.size()) {
    task.out.remove_first(task.sent);
    task.sent = 0;
  }
  std::ranges::move(values, task.out.add(std::move(tag)).begin());
  task.complete.store(task.out.size(), std::memory_order_relaxed);
  network_.touch(*task.owner);
  advance(Clock::now());
  if (!values.empty()) wait_for_room(held, task);
  check_not_cancelled();
}

void Scheduler::wait_for_room(Lock& lock, Task& task) {
  constexpr auto kTimeBetweenChecks = std::chrono::milliseconds(5);
  const Stage& stage = *task.owner->stage;
  StageThreads& threads = stage_threads_[stage.index];
  // A replica that is not the oldest of its lane cannot send yet, so it may hold a queue's worth.
  const bool is_alone_in_lane = stage.replicas.size() == 1 || (task.request && task.owner->tasks.size() == 1);
  if (!is_alone_in_lane) task.allowance = std::max(task.allowance, input_capacity(stage));

  // Only cancelling interrupts the sleep, and then the flag and the counts no longer matter.
  task.is_sending_part = true;
  ++threads.blocked_generators;
  if (!task.request) ++blocked_ordered_generators_;
  Time next_check = Clock::now() + kTimeBetweenChecks;
  while (task.is_blocked() && !is_cancelled()) {
    if (!holds_up_other_lane(task)) {
      sleep(lock, threads.queues_changed, Time::max());
    } else if (may_overdraw(task)) {
      raise_allowance(task, input_capacity(stage));
    } else if (Clock::now() < next_check) {
      sleep(lock, threads.queues_changed, next_check);
    } else {
      if (is_deadlocked()) raise_allowance(task, task.allowance + 1);
      next_check = Clock::now() + kTimeBetweenChecks;
    }
  }
  if (!task.request) --blocked_ordered_generators_;
  --threads.blocked_generators;
  task.is_sending_part = false;
}

// Two lanes may each hold the replica of a generator that the other needs. The only way out is to let one
// finish its message. A generator that waits for its results to be read is no such case, because reading
// frees it.
bool Scheduler::is_deadlocked() {
  const bool waits_for_reader = blocked_ordered_generators_ > 0 && network_.ordered_lane().outputs.ready();
  return !waits_for_reader && is_at_rest();
}

bool Scheduler::is_at_rest() {
  for (const Stage& stage : network_.stages()) {
    if (stage_threads_[stage.index].sleepers > 0) continue;
    if (stage.is_runnable() || std::ranges::any_of(stage.replicas, is_making_progress)) return false;
    const LaneStage& ordered = network_.ordered_lane().stages[stage.index];
    const Time input_due = stage.policy->ready_at(ordered.inputs);
    const bool waits_for_partners = input_due != Time::min() && input_due != Time::max();
    if (waits_for_partners || ordered.wake_at != Time::max() || stage.batch.due != Time::max()) return false;
  }
  return true;
}

std::string Scheduler::describe_jam() {
  const auto name_of = [&](const Queue& queue) {
    const bool is_output = queue.reader() == Edge::kFlowOutput;
    const std::string& reader = is_output ? queue.inlet().name : layout_.stages[queue.reader()].name;
    return join(layout_.describe(queue.inlet().source), " -> ", quote(reader));
  };
  // The full queue furthest downstream holds up all those before it.
  const Lane& lane = network_.ordered_lane();
  const auto is_full = [](const Queue& queue) { return queue.room() <= 0; };
  const auto full = std::find_if(lane.queues.rbegin(), lane.queues.rend(), is_full);
  if (full == lane.queues.rend()) return "";
  const std::string jam = join("the edge ", name_of(*full), " is full");
  if (full->reader() == Edge::kFlowOutput) return jam + " and waits to be fetched";
  const std::vector<Queue*>& partners = lane.stages[full->reader()].inputs.queues();
  const auto empty = std::ranges::find_if(partners, &Queue::empty);
  return empty == partners.end() ? jam : join(jam, " and waits for ", name_of(**empty));
}

void Scheduler::fail_to_wait(std::string_view what, std::chrono::duration<double> timeout) {
  const std::string jam = describe_jam();
  fail<TimeoutError>(what, " within ", timeout.count(), " s", jam.empty() ? "" : ": ", jam);
}

}  // namespace hr::flow
