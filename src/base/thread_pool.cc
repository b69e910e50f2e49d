#include "base/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <climits>
#include <csignal>
#include <exception>
#include <memory>
#include <optional>
#include <system_error>

#include "base/counters.h"
#include "base/cpu_budget.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/spin.h"
#include "base/text.h"

namespace hr {
namespace {

// Long enough to bridge the gap between two steps of a run, short enough to cost nothing when idle.
constexpr auto kSpinTime = std::chrono::microseconds(200);
constexpr timespec kTimeBetweenPolls = {0, 50'000'000};
constexpr int64_t kLargestJob = (1 << 24) - 1;
// Further callers at the same time run their loops alone.
constexpr int kMaxJobs = 64;
// Set in `unfinished` by a caller that has gone to sleep on it.
constexpr uint32_t kCallerSleeps = 1U << 31;

/// Ends a task whose loop has been interrupted on another thread.
struct LoopStopped {};

// std::atomic::wait would spin and yield once more, and shares state between unrelated addresses.
void sleep_while_equal(std::atomic<uint32_t>& word, uint32_t value, const timespec* limit = nullptr) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, limit, nullptr, 0);
}

void wake_all(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

trace::Event share_of(const trace::KernelLabel& kernel) {
  return {.kind = trace::Kind::kShare, .index = kernel.step, .subject = kernel.plan, .a = kernel.start};
}

void raise_to(std::atomic<int>& number, int least) {
  int seen = number.load();
  while (seen < least) {
    if (number.compare_exchange_weak(seen, least)) return;
  }
}

// It writes even if the number stays, so that it is ordered with the other threads' calls.
int lower_to(std::atomic<int>& number, int most) {
  int seen = number.load(std::memory_order_relaxed);
  while (!number.compare_exchange_weak(seen, std::min(seen, most))) relax();
  return seen;
}

std::atomic<ThreadPool*> shared_pool = nullptr;

}  // namespace

ThreadPool::ThreadPool(int size) : size_(size), jobs_(std::min(size, kMaxJobs)), first_parked_(size) {
  for (Job& job : jobs_) job.seats = std::vector<Seat>(size);
  // Workers inherit a full mask, so that signals go to the host's own threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  // A mapped file that is cut short raises this in the thread that reads it.
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  try {
    for (int worker = 1; worker < size; ++worker) workers_.emplace_back([this, worker] { work(worker); });
  } catch (const std::system_error& error) {
    log(LogLevel::kWarning,
        join("only ", workers_.size() + 1, " of ", size, " threads started: ", error.what()));
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  wake_workers();
  for (std::thread& worker : workers_) worker.join();
}

// Never destroyed: other threads may still be running models while the process exits.
ThreadPool& ThreadPool::shared() {
  ThreadPool* pool = shared_pool.load();
  if (pool != nullptr) return *pool;
  [[maybe_unused]] static const int kForkHandler =
      pthread_atfork(nullptr, nullptr, [] { shared_pool = nullptr; });
  auto fresh = std::make_unique<ThreadPool>(thread_budget());
  const bool is_first = shared_pool.compare_exchange_strong(pool, fresh.get());
  return is_first ? *fresh.release() : *pool;
}

ThreadPool::Caller::Caller(ThreadPool& pool) : pool_(pool) { ++pool_.callers_; }

ThreadPool::Caller::~Caller() { --pool_.callers_; }

bool ThreadPool::has_core_for(int worker) const {
  return worker + callers_.load(std::memory_order_relaxed) <= size_;
}

ThreadPool::Job* ThreadPool::take_job() {
  for (int i = 0; i < std::ssize(jobs_); ++i) {
    if (jobs_[i].taken.load(std::memory_order_relaxed) || jobs_[i].taken.exchange(true)) continue;
    raise_to(jobs_ever_used_, i + 1);
    return &jobs_[i];
  }
  return nullptr;
}

void ThreadPool::run(int64_t count, int threads, const void* task, Invoke invoke,
                     const Action& while_waiting) {
  threads = std::min(threads, size_);
  const bool can_use_workers = count > 1 && threads > 1 && has_core_for(1);
  Job* job = can_use_workers ? take_job() : nullptr;
  if (job == nullptr) {
    for (int64_t index = 0; index < count; ++index) invoke(task, index, 0);
    return;
  }
  const trace::KernelLabel label =
      trace::is_on(trace::kKernels) ? trace::current_kernel : trace::KernelLabel();
  for (int64_t first = 0; first < count; first += kLargestJob) {
    const auto piece = static_cast<uint32_t>(std::min(count - first, kLargestJob));
    run_with_workers(*job, {task, invoke, first, threads, label}, piece, while_waiting);
  }
  job->taken.store(false, std::memory_order_release);
}

void ThreadPool::run_polling(int64_t count, int threads, const void* task, Invoke invoke) {
  std::exception_ptr first_error;
  std::atomic<bool> is_stopped = false;
  const auto attempt = [&](const auto& action) {
    if (is_stopped.load(std::memory_order_relaxed)) return;
    try {
      action();
    } catch (...) {
      if (!is_stopped.exchange(true)) first_error = std::current_exception();
    }
  };
  const auto run_as_worker = [&](int64_t index, int thread) {
    const InterruptScope scope([&] {
      if (is_stopped.load(std::memory_order_relaxed)) throw LoopStopped();
    });
    invoke(task, index, thread);
  };
  const auto run_task = [&](int64_t index, int thread) {
    attempt([&] {
      if (thread > 0) return run_as_worker(index, thread);
      poll_after(kWorkBetweenPolls / 4);
      invoke(task, index, thread);
    });
  };
  const auto poll = [&] { attempt([] { poll_after(kWorkBetweenPolls); }); };
  run(count, threads, &run_task, invoke_task<decltype(run_task)>, poll);
  if (first_error) std::rethrow_exception(first_error);
}

void ThreadPool::run_with_workers(Job& job, const Loop& loop, uint32_t count, const Action& while_waiting) {
  job.unfinished.store(count, std::memory_order_relaxed);
  if (job.threads.load(std::memory_order_relaxed) != loop.threads) job.threads = loop.threads;
  // Rounding up gives the caller index 0, which it claims at once.
  const auto start_of = [&](uint64_t thread) { return (count * thread + loop.threads - 1) / loop.threads; };
  job.seats[0].range.store({.front = 1, .back = start_of(1), .has_owner = 1}, std::memory_order_release);
  for (int thread = 1; thread < loop.threads; ++thread) {
    const Range range = {.front = start_of(thread), .back = start_of(thread + 1), .has_owner = 0};
    if (!range.has_work()) continue;
    job.seats[thread].loop = loop;
    job.seats[thread].range.store(range, std::memory_order_release);
  }
  // Either this sees that a worker has parked, or that worker's last look sees the ranges.
  if (lower_to(first_parked_, size_) <= invited_workers(job, loop.threads)) {
    first_parked_ = size_;
    wake_workers();
  }
  job.unfinished -= work_from(/*index=*/0, job, loop, /*thread=*/0);
  wait_for_workers(job, while_waiting);
}

// A lone caller always gets the same workers, and the others stay asleep.
int ThreadPool::invited_workers(const Job& job, int threads) const {
  const int callers = callers_.load(std::memory_order_relaxed);
  const bool is_alone = &job == jobs_.data() && callers <= 1;
  return is_alone ? threads - 1 : size_ - std::max(callers, 1);
}

void ThreadPool::wake_workers() {
  ++wake_signal_;
  wake_all(wake_signal_);
}

void ThreadPool::wait_for_workers(Job& job, const Action& while_waiting) {
  if (spin_until(kSpinTime, [&] { return job.unfinished.load(std::memory_order_acquire) == 0; })) return;
  uint32_t seen = job.unfinished.fetch_or(kCallerSleeps) | kCallerSleeps;
  while (seen != kCallerSleeps) {
    sleep_while_equal(job.unfinished, seen, &kTimeBetweenPolls);
    if (while_waiting) while_waiting();
    seen = job.unfinished.load();
  }
}

std::optional<uint32_t> ThreadPool::claim_next(Seat& seat) {
  Range left = seat.range.load(std::memory_order_relaxed);
  while (left.has_work()) {
    if (seat.range.compare_exchange_weak(left, {left.front + 1U, left.back, 1}))
      return static_cast<uint32_t>(left.front);
  }
  return std::nullopt;
}

// Moves the back half of another thread's range into this one's, and claims its first index. This thread's
// own range is empty, so nobody else writes to it.
std::optional<uint32_t> ThreadPool::steal(Job& job, int thread, int threads) {
  for (int distance = 1; distance < threads; ++distance) {
    std::atomic<Range>& other = job.seats[(thread + distance) % threads].range;
    Range left = other.load(std::memory_order_relaxed);
    while (left.has_work()) {
      const uint32_t middle = (left.front + left.back) / 2;
      if (!other.compare_exchange_weak(left, {left.front, middle, left.has_owner})) continue;
      const Range rest = {middle + 1, left.back, 1};
      if (rest.has_work()) job.seats[thread].range.store(rest, std::memory_order_release);
      return middle;
    }
  }
  return std::nullopt;
}

// Runs an index that this thread has claimed, and then all that it can find. Gives their number.
uint32_t ThreadPool::work_from(uint32_t index, Job& job, const Loop& loop, int thread) {
  uint32_t finished = 0;
  for (std::optional<uint32_t> next = index; next; ++finished) {
    loop.invoke(loop.task, loop.first + *next, thread);
    next = claim_next(job.seats[thread]);
    if (!next) next = steal(job, thread, loop.threads);
  }
  return finished;
}

// One step takes the seat and its first index, so a worker never holds a seat of a job that has ended.
bool ThreadPool::help_as(Job& job, int thread) {
  Seat& seat = job.seats[thread];
  Range left = seat.range.load(std::memory_order_relaxed);
  do {
    if (!left.has_work() || left.has_owner != 0) return false;
  } while (!seat.range.compare_exchange_weak(left, {left.front + 1U, left.back, 1}));

  const Loop loop = seat.loop;
  std::optional<trace::Span> span;
  std::optional<trace::CounterSpan> counters;
  if (loop.label.plan != 0) {
    span.emplace(trace::kKernels, [&] { return share_of(loop.label); });
    counters.emplace(loop.label);
  }
  const uint32_t finished = work_from(left.front, job, loop, thread);

  // The events are recorded before the caller can go on and stop the profile.
  counters.reset();
  span.reset();
  const uint32_t unfinished = job.unfinished.fetch_sub(finished) - finished;
  if (unfinished == kCallerSleeps) wake_all(job.unfinished);
  return true;
}

bool ThreadPool::help(Job& job, int worker) const {
  const int threads = job.threads.load(std::memory_order_relaxed);
  const int invited = invited_workers(job, threads);
  if (threads < 2 || worker > invited) return false;
  if (invited == threads - 1 && &job == jobs_.data()) return help_as(job, worker);
  // Several jobs share the workers, so any seat may be free.
  const int seats = threads - 1;
  for (int i = 0; i < seats; ++i) {
    if (help_as(job, 1 + (worker - 1 + i) % seats)) return true;
  }
  return false;
}

bool ThreadPool::help_any(int worker) {
  const int used = jobs_ever_used_.load();
  return std::any_of(jobs_.begin(), jobs_.begin() + used, [&](Job& job) { return help(job, worker); });
}

// Says whether it found any.
bool ThreadPool::spin_for_work(int worker) {
  bool helped = false;
  spin_until(kSpinTime, [&] {
    if (!has_core_for(worker)) return true;
    helped = help_any(worker);
    return helped;
  });
  return helped;
}

void ThreadPool::work(int worker) {
  pthread_setname_np(pthread_self(), "headrace-pool");
  // A thread starts in the floating-point mode of the one that made it.
  std::fesetenv(FE_DFL_ENV);
  while (true) {
    if (spin_for_work(worker)) continue;
    // Announce first and look again after, so that a job posted in between is not slept through.
    const uint32_t signal = wake_signal_.load();
    lower_to(first_parked_, worker);
    if (stopping_) return;
    if (!has_core_for(worker) || !help_any(worker)) sleep_while_equal(wake_signal_, signal);
  }
}

}  // namespace hr
