// The threads of a flow.
//
// There is a thread for every replica, so a function that blocks holds up nothing else. But a thread is
// not tied to a stage: it takes whatever is ready, and while its tasks are quick, nobody else is woken.
// A chain of cheap functions therefore runs on one thread, without a context switch. A watchdog steps in
// when a task that was expected to be quick is not. Only stateful objects keep to a thread of their own.
//
// One lock guards the scheduler, its network and its subclass, which is the callers' side of the flow.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "flow/runtime/network.h"

namespace hr::flow {

class Scheduler : private Context, public std::enable_shared_from_this<Scheduler> {
 public:
  explicit Scheduler(Layout layout);
  virtual ~Scheduler();

  const Layout& layout() const { return layout_; }
  void start();
  /// Stops all work and frees what is queued. It does not wait for calls in progress.
  void cancel();
  bool join_threads(Timeout timeout);
  FlowStats stats();
  void notify_once(std::weak_ptr<const std::function<void()>> wake);
  /// Whether this is a forked child, which has none of the threads.
  bool is_forked() const;
  /// Whether the calling thread is one of this flow's.
  bool is_own_thread() const;

 protected:
  using Lock = std::unique_lock<std::mutex>;
  /// How long a full flow must stand still before a caller without a timeout hears of it.
  static constexpr auto kStuckTime = std::chrono::seconds(3);

  /// Those who wait for one kind of change.
  struct Signal {
    std::condition_variable changed;
    std::atomic<uint64_t> changes = 0;
    void notify() {
      ++changes;
      changed.notify_all();
    }
  };

  /// Throws Error in a forked child.
  Lock lock();
  Lock try_lock() { return {mutex_, std::try_to_lock}; }
  void start(Lock& lock);
  /// The same without waiting for objects to be built. If that fails, the flow is cancelled with a
  /// `setup_error`.
  void start_in_background(Lock& lock);
  const std::optional<NodeError>& setup_error() const { return setup_error_; }
  /// Starts a further thread, which `join_threads` waits for. `body` begins and ends with the lock held.
  void spawn(std::function<void(Lock&)> body);
  /// Moves what can move, and wakes whoever has something to do.
  void advance(Time now);
  /// Makes sure that `advance` is called at that time.
  void advance_at(Time when);
  /// `cancel`, for one who holds the lock.
  void stop(Lock& lock);

  /// Sleeps until `signal`, `deadline` or a tenth of a second, and then polls for an interruption.
  void sleep(Lock& lock, Signal& signal, Time deadline);
  /// The same for a stage that reads and writes its queues itself. It wakes when those may have changed, and
  /// meanwhile the stage is at rest.
  void sleep_in_stage(Lock& lock, int stage, Time deadline);
  bool has_sleeping_stage() const;
  void wake_callers();

  bool is_cancelled() const override { return cancelled_.load(std::memory_order_relaxed); }
  void check_not_cancelled() const;
  /// It was cancelled, or has finished all its work after a close.
  bool has_ended() const { return has_ended_; }
  /// Whether nothing will move until a caller does something.
  bool is_at_rest();
  /// Empty unless a queue of the ordered lane is full.
  std::string describe_jam();
  /// Throws TimeoutError: `what` within so many seconds, and the jam if there is one.
  [[noreturn]] void fail_to_wait(std::string_view what, std::chrono::duration<double> timeout);

  /// Called by `advance` once the network has settled. It must leave it so.
  virtual void on_settled(Time /*now*/) {}
  /// Called once, when `has_ended` has come true.
  virtual void on_end() {}

  const Layout layout_;
  Network network_;
  /// The changes of Network::Changes.
  Signal room_, results_, room_or_results_, urgent_results_;
  /// To tell a flow that is stuck from one that is slow.
  uint64_t tasks_begun_ = 0;

 private:
  static constexpr size_t kCacheLine = 64;

  /// The thread of a stateful object or of a worker, and the replicas that use that object.
  struct DedicatedThread {
    std::vector<Replica*> replicas;
    std::condition_variable has_work;
  };
  struct StageThreads {
    /// One for each replica, or none if any shared thread may run the stage.
    std::vector<DedicatedThread*> dedicated;
    bool is_in_run_queue = false;
    /// For the calls that wait for its queues.
    Signal queues_changed;
    int blocked_generators = 0;
    int sleepers = 0;
  };
  /// What the watchdog knows of a replica that is running.
  struct RunningReplica {
    Replica* replica;
    /// Its thread is expected back so soon that no other need be woken for what else is ready.
    bool is_quick;
    /// Its first rows may be done long before its last.
    bool has_many_rows;
    /// In `watched_`.
    size_t position = 0;
  };

  void send_part(Work& work, Tag tag, std::span<Message> values) override;
  void send_complete_rows(Work& work) override;
  void run_in_interpreter(Work& work, const InterruptScope::Wrapper& take_lock,
                          const InterruptScope::Action& calls) override;
  void wait_for_room(Lock& lock, Task& task);
  bool is_deadlocked();

  size_t assign_threads();
  bool start_once(Lock& lock, bool prepares_in_background);
  void start_threads(bool prepares_in_background);
  void prepare_stages(Lock& lock);
  void finish_setup();
  void end();
  void notify_callers(Network::Changes& changes);
  void wake_event_loops();
  void schedule(Stage& stage);
  bool could_use_another_thread();

  void run_shared_thread(Lock& lock);
  void run_dedicated_thread(Lock& lock, DedicatedThread& thread);
  std::shared_ptr<void> set_up(Lock& lock, DedicatedThread& thread);
  void run_watchdog(Lock& lock);
  Time run_replica(Lock& lock, Replica& replica, Time now);
  void watch(RunningReplica& running);
  void unwatch(const RunningReplica& running);

  /// How many forks lay behind the process that built it.
  alignas(kCacheLine) const uint64_t generation_;
  /// Read before every call, so it must not share a cache line with the lock.
  std::atomic<bool> cancelled_ = false;

  alignas(kCacheLine) std::mutex mutex_;
  bool has_started_ = false;
  bool has_ended_ = false;
  std::optional<NodeError> setup_error_;
  size_t threads_in_setup_ = 0;
  size_t live_threads_ = 0;
  std::vector<std::thread> threads_;
  /// A thread has finished its setup, or has ended.
  Signal lifecycle_;
  std::vector<std::weak_ptr<const std::function<void()>>> wake_once_;

  std::vector<StageThreads> stage_threads_;
  int blocked_ordered_generators_ = 0;
  std::deque<DedicatedThread> dedicated_threads_;

  /// Threads that wait for an interpreter's lock keep waking to ask for it, so they must pass one of these
  /// first.
  std::array<std::mutex, 8> interpreter_gates_;
  std::atomic<int> interpreter_waiters_ = 0;
  /// A shared thread was left asleep because enough of them wait for the interpreter.
  std::atomic<bool> has_deferred_wake_ = false;

  /// The stages that shared threads can run.
  std::deque<Stage*> run_queue_;
  /// How many of those need no interpreter.
  int queued_native_stages_ = 0;
  /// A thread spins on it, so it has a cache line to itself.
  alignas(kCacheLine) std::atomic<uint64_t> times_queued_ = 0;
  alignas(kCacheLine) std::condition_variable has_work_;
  /// Shared threads that are asleep, that have been told to wake, and that will look at the run queue soon.
  int sleeping_threads_ = 0;
  int wake_ups_ = 0;
  int available_threads_ = 0;
  int quick_replicas_ = 0;

  std::vector<RunningReplica*> watched_;
  std::condition_variable watchdog_;
  Time watchdog_due_ = Time::max();
};

}  // namespace hr::flow
