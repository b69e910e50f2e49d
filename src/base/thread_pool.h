#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "base/memory.h"
#include "base/trace.h"

namespace hr {

/// Shares loops between the calling thread and `size() - 1` workers. Any number of threads may call it.
class ThreadPool {
 public:
  explicit ThreadPool(int size);
  ~ThreadPool();

  /// The process's one pool. A forked child gets a new one.
  static ThreadPool& shared();

  int size() const { return size_; }

  /// Calls `task(index, thread)` for each index below `count`, on at most `threads` threads, and returns
  /// when all calls have. `thread` is below `threads` and differs between calls that overlap, so it can
  /// choose a scratch buffer. The caller is thread 0. The task must neither throw nor block.
  ///
  /// The indexes are cut evenly into one range for each thread, in order. A thread goes forward through its
  /// own, so successive loops find their data in the same core's cache. It then takes over half of what is
  /// left of another's.
  template <class Task>
  void for_each(int64_t count, int threads, const Task& task) {
    run(count, threads, &task, invoke_task<Task>);
  }

  /// The same, but a task may throw, and the caller can be interrupted. Either drops the tasks that have not
  /// begun, ends the others at their next `poll_after`, and is thrown.
  template <class Task>
  void for_each_until_interrupted(int64_t count, int threads, const Task& task) {
    if (count == 1) return task(0, 0);
    run_polling(count, threads, &task, invoke_task<Task>);
  }

  /// Counts the calling thread against the pool's budget while it runs kernels, so that workers stand
  /// back when callers alone fill the cores.
  class Caller {
   public:
    explicit Caller(ThreadPool& pool);
    ~Caller();
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;

   private:
    ThreadPool& pool_;
  };

 private:
  using Action = std::function<void()>;
  using Invoke = void (*)(const void* task, int64_t index, int thread);
  template <class Task>
  static void invoke_task(const void* task, int64_t index, int thread) {
    (*static_cast<const Task*>(task))(index, thread);
  }

  // The indexes of one thread that nobody has claimed. Its owner claims from the front, and others from the
  // back.
  struct Range {
    uint64_t front : 24;
    uint64_t back : 24;
    uint64_t has_owner : 16;

    bool has_work() const { return front < back; }
  };

  struct Loop {
    const void* task = nullptr;
    Invoke invoke = nullptr;
    /// What is added to each index: a loop that is too long for a Range runs in pieces.
    int64_t first = 0;
    int threads = 0;
    trace::KernelLabel label;
  };

  // A thread's place in a job. It is one cache line, which holds all that a worker needs to start. `loop` is
  // read only by a thread that has claimed an index of `range`, which keeps the job from ending.
  struct alignas(kAlignment) Seat {
    std::atomic<Range> range = Range{0, 0, 0};
    Loop loop;
  };

  struct Job {
    /// Workers poll this line, so it is written only when it changes. It is a hint.
    alignas(kAlignment) std::atomic<int> threads = 0;
    std::vector<Seat> seats;
    alignas(kAlignment) std::atomic<uint32_t> unfinished = 0;
    std::atomic<bool> taken = false;
  };

  void run(int64_t count, int threads, const void* task, Invoke invoke, const Action& while_waiting = {});
  void run_polling(int64_t count, int threads, const void* task, Invoke invoke);
  void run_with_workers(Job& job, const Loop& loop, uint32_t count, const Action& while_waiting);
  int invited_workers(const Job& job, int threads) const;
  void wake_workers();
  static void wait_for_workers(Job& job, const Action& while_waiting);
  Job* take_job();
  static std::optional<uint32_t> claim_next(Seat& seat);
  static std::optional<uint32_t> steal(Job& job, int thread, int threads);
  static uint32_t work_from(uint32_t index, Job& job, const Loop& loop, int thread);
  static bool help_as(Job& job, int thread);
  bool help(Job& job, int worker) const;
  bool help_any(int worker);
  bool has_core_for(int worker) const;
  bool spin_for_work(int worker);
  void work(int worker);

  const int size_;
  std::vector<Job> jobs_;
  alignas(kAlignment) std::atomic<int> jobs_ever_used_ = 0;
  std::atomic<int> callers_ = 0;
  std::atomic<bool> stopping_ = false;
  /// The lowest number among the workers that sleep, or `size_`.
  alignas(kAlignment) std::atomic<int> first_parked_;
  std::atomic<uint32_t> wake_signal_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace hr
