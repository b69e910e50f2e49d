// Starting and stopping a flow's threads, and what they do. scheduler_waits.cc has the waits.
#include "flow/runtime/scheduler.h"

#include <pthread.h>

#include <algorithm>
#include <map>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/spin.h"
#include "flow/runtime/timing.h"

namespace hr::flow {
namespace {

// With so many threads in line for an interpreter's lock, waking another gains nothing.
constexpr int kMaxInterpreterWaiters = 4;

std::atomic<uint64_t> forks = 0;

uint64_t current_generation() {
  [[maybe_unused]] static const int kHandler = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

// The flow that started this thread, and the thread's number there.
thread_local const Scheduler* thread_owner = nullptr;
thread_local size_t thread_number = 0;

int64_t count_rows(const Replica& replica) {
  int64_t rows = 0;
  for (const Work* work : replica.tasks) rows += std::ssize(work->in.tags);
  return rows;
}

}  // namespace

Scheduler::Scheduler(Layout layout)
    : layout_(std::move(layout)),
      network_(layout_),
      generation_(current_generation()),
      stage_threads_(layout_.stages.size()) {}

// Each thread holds the scheduler, so any that was not joined has already left its body.
Scheduler::~Scheduler() {
  for (std::thread& thread : threads_) thread.detach();
}

bool Scheduler::is_forked() const { return generation_ != current_generation(); }

bool Scheduler::is_own_thread() const { return thread_owner == this; }

Scheduler::Lock Scheduler::lock() {
  if (is_forked())
    fail<Error>("this flow belongs to the parent process; build a new FlowGraph after the fork");
  Lock held(mutex_, std::defer_lock);
  acquire(held);
  return held;
}

void Scheduler::run_in_interpreter(Work& work, const InterruptScope::Wrapper& take_lock,
                                   const InterruptScope::Action& calls) {
  const Time asked_at = Clock::now();
  ++interpreter_waiters_;
  std::unique_lock gate(interpreter_gates_[thread_number % interpreter_gates_.size()]);
  take_lock([&] {
    gate.unlock();
    const int waiters = interpreter_waiters_.fetch_sub(1) - 1;
    if (waiters < kMaxInterpreterWaiters && has_deferred_wake_) {
      Lock held(mutex_, std::defer_lock);
      acquire(held);
      has_deferred_wake_ = false;
      advance(Clock::now());
    }
    work.lock_wait = Clock::now() - asked_at;
    calls();
  });
}

bool Scheduler::could_use_another_thread() {
  if (queued_native_stages_ > 0 || interpreter_waiters_ < kMaxInterpreterWaiters) return true;
  has_deferred_wake_ = true;
  // The waiters may have got in before they could see the flag.
  return interpreter_waiters_ < kMaxInterpreterWaiters;
}

// Gives the number of shared threads.
size_t Scheduler::assign_threads() {
  size_t shared = 0;
  std::map<const void*, DedicatedThread*> by_sharing_key;
  for (Stage& stage : network_.stages()) {
    const std::optional<StageTraits::ObjectFactory>& object = stage.policy->traits.object;
    for (Replica& replica : stage.replicas) {
      if (!object) {
        replica.processor = stage.policy->make_processor(nullptr);
        ++shared;
        continue;
      }
      DedicatedThread*& thread = by_sharing_key[object->sharing_key];
      if (thread == nullptr || object->sharing_key == nullptr) thread = &dedicated_threads_.emplace_back();
      thread->replicas.push_back(&replica);
      stage_threads_[stage.index].dedicated.push_back(thread);
    }
  }
  return shared;
}

void Scheduler::spawn(std::function<void(Lock&)> body) {
  threads_.emplace_back([self = shared_from_this(), number = threads_.size(), body = std::move(body)] {
    pthread_setname_np(pthread_self(), "headrace-flow");
    thread_owner = self.get();
    thread_number = number;
    Lock held(self->mutex_);
    body(held);
    thread_owner = nullptr;
    --self->live_threads_;
    if (self->live_threads_ == 0) self->lifecycle_.notify();
  });
  ++live_threads_;
}

void Scheduler::start_threads(bool prepares_in_background) {
  const size_t shared = assign_threads();
  for (size_t i = 0; i < shared; ++i) {
    spawn([this](Lock& held) { run_shared_thread(held); });
    ++sleeping_threads_;
  }
  for (DedicatedThread& thread : dedicated_threads_) {
    spawn([this, &thread](Lock& held) { run_dedicated_thread(held, thread); });
    ++threads_in_setup_;
  }
  spawn([this](Lock& held) { run_watchdog(held); });
  if (!prepares_in_background) return;
  spawn([this](Lock& held) {
    try {
      prepare_stages(held);
    } catch (const std::exception&) {
      // The stage's first call meets the same fault, and reports it.
      held.lock();
    }
    finish_setup();
  });
  ++threads_in_setup_;
}

void Scheduler::start() {
  Lock held = lock();
  start(held);
}

// Gives whether this call started the flow.
bool Scheduler::start_once(Lock& lock, bool prepares_in_background) {
  if (has_started_ || is_cancelled()) return false;
  has_started_ = true;
  try {
    start_threads(prepares_in_background);
  } catch (const std::system_error& error) {
    stop(lock);
    fail<Error>("the flow's threads could not start (", error.what(), "); use fewer replicas");
  }
  advance(Clock::now());
  return true;
}

void Scheduler::prepare_stages(Lock& lock) {
  lock.unlock();
  InterruptScope::sleep([&] {
    for (const Stage& stage : network_.stages()) stage.policy->prepare();
  });
  lock.lock();
}

void Scheduler::finish_setup() {
  --threads_in_setup_;
  if (threads_in_setup_ == 0) lifecycle_.notify();
}

void Scheduler::start(Lock& lock) {
  if (start_once(lock, /*prepares_in_background=*/false)) prepare_stages(lock);
  while (threads_in_setup_ > 0 && !is_cancelled()) sleep(lock, lifecycle_, Time::max());
  if (setup_error_) throw NodeError(*setup_error_);
}

void Scheduler::start_in_background(Lock& lock) {
  start_once(lock, /*prepares_in_background=*/true);
  if (setup_error_) throw NodeError(*setup_error_);
}

void Scheduler::advance_at(Time when) {
  if (when >= watchdog_due_) return;
  watchdog_due_ = when;
  watchdog_.notify_one();
}

void Scheduler::schedule(Stage& stage) {
  StageThreads& threads = stage_threads_[stage.index];
  if (threads.blocked_generators > 0 || threads.sleepers > 0) threads.queues_changed.notify();
  if (!stage.is_runnable()) return;
  if (!threads.dedicated.empty()) {
    const ptrdiff_t replica = stage.idle_replicas.back() - stage.replicas.data();
    threads.dedicated[replica]->has_work.notify_one();
  } else if (!threads.is_in_run_queue) {
    threads.is_in_run_queue = true;
    run_queue_.push_back(&stage);
    if (!stage.policy->traits.needs_interpreter) ++queued_native_stages_;
    // The lock keeps writers apart, so this needs no atomic addition.
    times_queued_.store(times_queued_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
}

void Scheduler::advance(Time now) {
  if (is_cancelled() || !has_started_) return;
  network_.settle(now);
  on_settled(now);
  Network::Changes& changes = network_.changes();
  for (Stage* stage : changes.stages) schedule(*stage);
  changes.stages.clear();
  notify_callers(changes);
  advance_at(network_.next_timer());

  // One thread is woken at a time. If it takes a task that is not quick, it wakes the next.
  if (!run_queue_.empty() && available_threads_ == 0 && sleeping_threads_ > 0 && could_use_another_thread()) {
    --sleeping_threads_;
    ++wake_ups_;
    ++available_threads_;
    has_work_.notify_one();
  } else if (!run_queue_.empty() && quick_replicas_ > 0) {
    advance_at(now + kWatchdogDelay);
  }
  if (network_.has_closed()) end();
}

void Scheduler::watch(RunningReplica& running) {
  running.position = watched_.size();
  watched_.push_back(&running);
}

void Scheduler::unwatch(const RunningReplica& running) {
  watched_[running.position] = watched_.back();
  watched_[running.position]->position = running.position;
  watched_.pop_back();
}

// Gives the time at which it had finished.
Time Scheduler::run_replica(Lock& lock, Replica& replica, Time now) {
  const Stage& stage = *replica.stage;
  const StageTraits& traits = stage.policy->traits;
  network_.begin_tasks(replica, now);
  ++tasks_begun_;

  const bool is_shared_thread = !traits.object;
  const int64_t rows = count_rows(replica);
  const bool is_cheap = stage.row_cost < (rows > 1 ? kQuickTime / rows : kQuickTime);
  RunningReplica running = {.replica = &replica,
                            .is_quick = is_shared_thread && is_cheap && !traits.waits_for_queues,
                            .has_many_rows = rows > 1 && !traits.batching};
  const bool is_watched = running.is_quick || running.has_many_rows;
  if (is_watched) watch(running);
  if (running.has_many_rows) advance_at(now + kWatchdogDelay);
  if (running.is_quick) {
    ++quick_replicas_;
  } else if (is_shared_thread) {
    --available_threads_;
  }
  if (network_.has_news() || !run_queue_.empty()) advance(now);

  lock.unlock();
  if (replica.tasks.size() == 1) {
    replica.processor->process(*replica.tasks[0], *this);
  } else {
    replica.processor->process_together(replica.tasks, *this);
  }
  for (Work* work : replica.tasks) work->in.clear();
  now = Clock::now();
  acquire(lock);

  if (is_watched) unwatch(running);
  if (running.is_quick) {
    --quick_replicas_;
  } else if (is_shared_thread) {
    ++available_threads_;
  }
  network_.end_tasks(replica, now);
  advance(now);
  return now;
}

void Scheduler::run_shared_thread(Lock& lock) {
  const InterruptScope scope([this] { check_not_cancelled(); });
  while (true) {
    has_work_.wait(lock, [&] { return wake_ups_ > 0 || has_ended_; });
    if (has_ended_) return;
    --wake_ups_;

    Time now = Clock::now();
    while (!has_ended_) {
      if (run_queue_.empty() && available_threads_ == 1) {
        // The last thread awake lingers, since the next message often follows at once.
        const uint64_t seen = times_queued_;
        lock.unlock();
        spin_until(kSpinTime, [&] { return times_queued_ != seen; });
        acquire(lock);
        now = Clock::now();
      }
      if (run_queue_.empty() || has_ended_) break;
      Stage& stage = *run_queue_.front();
      run_queue_.pop_front();
      if (!stage.policy->traits.needs_interpreter) --queued_native_stages_;
      stage_threads_[stage.index].is_in_run_queue = false;
      if (stage.is_runnable()) now = run_replica(lock, *stage.idle_replicas.back(), now);
    }
    --available_threads_;
    ++sleeping_threads_;
  }
}

// Makes the thread's object. If that fails, the flow is cancelled.
std::shared_ptr<void> Scheduler::set_up(Lock& lock, DedicatedThread& thread) {
  const Stage& first = *thread.replicas[0]->stage;
  std::shared_ptr<void> object;
  std::optional<NodeError> error;
  lock.unlock();
  try {
    object = first.policy->traits.object->make();
  } catch (...) {
    // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
    if (!std::current_exception()) throw;
    error = NodeError(first.layout->name, 0, std::current_exception());
  }
  lock.lock();
  if (!error) {
    for (Replica* replica : thread.replicas)
      replica->processor = replica->stage->policy->make_processor(object.get());
  } else if (!is_cancelled()) {
    setup_error_ = error;
    stop(lock);
  }
  finish_setup();
  return object;
}

void Scheduler::run_dedicated_thread(Lock& lock, DedicatedThread& thread) {
  const InterruptScope scope([this] { check_not_cancelled(); });
  std::shared_ptr<void> object = set_up(lock, thread);
  while (!has_ended_) {
    bool has_worked = false;
    for (Replica* replica : thread.replicas) {
      if (has_ended_ || !replica->stage->is_runnable()) continue;
      run_replica(lock, *replica, Clock::now());
      has_worked = true;
    }
    if (!has_worked && !has_ended_) thread.has_work.wait(lock);
  }
  lock.unlock();
  object.reset();
  lock.lock();
}

void Scheduler::run_watchdog(Lock& lock) {
  while (!has_ended_) {
    const Time now = Clock::now();
    const Time due = watchdog_due_;
    if (due == Time::max()) {
      watchdog_.wait(lock);
      continue;
    }
    if (now < due) {
      watchdog_.wait_until(lock, due);
      continue;
    }
    watchdog_due_ = Time::max();
    network_.fire_timers(now);
    for (RunningReplica* running : watched_) {
      const Clock::duration age = now - running->replica->started;
      if (running->is_quick && age >= kWatchdogDelay) {
        running->is_quick = false;
        --quick_replicas_;
        --available_threads_;
      }
      if (!running->has_many_rows) continue;
      // Rows that are done must not wait behind one that blocks.
      for (Work* work : running->replica->tasks) network_.touch(*static_cast<Task*>(work)->owner);
      watchdog_due_ = std::min(watchdog_due_, now + std::clamp(age / 2, kWatchdogDelay, kLongestSleep));
    }
    advance(now);
  }
}

void Scheduler::end() {
  if (has_ended_) return;
  has_ended_ = true;
  has_work_.notify_all();
  watchdog_.notify_all();
  for (DedicatedThread& thread : dedicated_threads_) thread.has_work.notify_all();
  on_end();
}

void Scheduler::check_not_cancelled() const {
  if (is_cancelled()) fail<Error>("the flow was cancelled");
}

void Scheduler::cancel() {
  Lock held = lock();
  stop(held);
}

void Scheduler::stop(Lock& lock) {
  cancelled_ = true;
  std::vector<std::vector<Queue::Entry>> abandoned = network_.take_all();
  end();
  wake_callers();
  for (StageThreads& threads : stage_threads_) threads.queues_changed.notify();
  lock.unlock();
  abandoned.clear();
  lock.lock();
}

bool Scheduler::join_threads(Timeout timeout) {
  const Time deadline = deadline_of(Clock::now(), timeout);
  Lock held = lock();
  if (is_own_thread()) return false;
  while (live_threads_ > 0) {
    if (Clock::now() >= deadline) return false;
    sleep(held, lifecycle_, deadline);
  }
  std::vector<std::thread> ended = std::exchange(threads_, {});
  held.unlock();
  // An interpreter's thread takes its lock once more on the way out.
  InterruptScope::sleep([&] { std::ranges::for_each(ended, &std::thread::join); });
  return true;
}

}  // namespace hr::flow
