// The threads of a flow.
//
// There is a thread for every replica, so a function that blocks holds up nothing else. But a thread is
// not tied to a stage: it takes whatever is ready, and while its turns are quick, nobody else is woken.
// A chain of cheap functions therefore runs on one thread, without a context switch. A watcher steps in
// when a turn that was expected to be quick is not. Only stateful objects keep to a thread of their own.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "flow/network.h"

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
  /// Moves what can move, and wakes whoever has something to do.
  void advance(Time now);
  /// Sleeps until `signal`, `deadline` or a tenth of a second, and then polls for an interruption.
  void sleep(Lock& lock, Signal& signal, Time deadline);
  void wake_callers();
  /// `cancel`, for one who holds the lock.
  void stop(Lock& lock);
  /// Whether nothing will move until a caller does something.
  bool is_at_rest();
  /// Empty unless a queue is full.
  std::string describe_jam();
  /// Throws TimeoutError: `what` within so many seconds, and the jam if there is one.
  [[noreturn]] void fail_to_wait(std::string_view what, std::chrono::duration<double> timeout);
  void check_not_cancelled() const;
  bool is_own_thread() const;

  bool is_cancelled() const override { return cancelled_.load(std::memory_order_relaxed); }

  const Layout layout_;
  Network network_;
  Signal room_, results_, room_or_results_, parts_sent_;
  /// A flush has reached an output, or one is full.
  Signal pressing_results_;
  /// Counts turns, to tell a flow that is stuck from one that is slow.
  uint64_t turns_taken_ = 0;

 private:
  /// A stateful object or a worker, and the replicas that it serves.
  struct Host {
    /// Null for a worker.
    const FunctionPp::Definition* function;
    std::vector<std::pair<Stage*, size_t>> replicas;
    std::condition_variable changed;
  };

  void send_part(Work& work, Tag tag, std::span<Message> values) override;
  bool has_ended() const { return is_cancelled() || network_.has_closed(); }
  size_t plan_threads();
  void consult_caches(Lock& lock);
  void spawn(std::function<void(Lock&)> body);
  void work(Lock& lock);
  void serve(Lock& lock, Host& host);
  void watch(Lock& lock);
  Time take_turn(Lock& lock, Stage& stage, size_t replica, bool is_shared_thread, Time now);
  void list(Stage& stage);
  void call_watcher(Time when);
  void wake_threads();
  void wake_event_loops();

  std::mutex mutex_;
  const uint64_t generation_;
  std::atomic<bool> cancelled_ = false;
  bool has_started_ = false, has_woken_for_end_ = false;
  std::optional<NodeError> setup_error_;
  size_t hosts_in_setup_ = 0, live_threads_ = 0;
  std::vector<std::thread> threads_;
  std::deque<Host> hosts_;
  Signal lifecycle_;
  std::vector<std::weak_ptr<const std::function<void()>>> wake_once_;

  std::deque<Stage*> ready_;
  std::atomic<uint64_t> times_listed_ = 0;
  std::condition_variable work_ready_;
  /// Shared threads that are asleep, that have been told to wake, and that will look at `ready_` soon.
  int idle_ = 0, wake_ups_ = 0, attending_ = 0;
  int quick_turns_ = 0;

  std::condition_variable watcher_;
  Time watch_at_ = Time::max();
};

}  // namespace hr::flow
