// What stands behind Stream, Event and Future.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/trace.h"
#include "headrace/stream.h"
#include "plan/executor.h"

namespace hr {

/// The state of one piece of a stream's work, which its Event or Future shares.
class Task {
 public:
  explicit Task(const TaskQueue* queue);

  bool is_done() const { return is_done_.load(std::memory_order_acquire); }
  void wait(Timeout timeout);
  void finish();

  /// Both are set before `finish`.
  std::vector<Datum> outputs;
  std::exception_ptr error;
  /// Whether a caller has been given the error, so that the stream need not throw it again.
  std::atomic<bool> is_reported = false;

 private:
  /// It may be gone, so it is only compared.
  const TaskQueue* const queue_;
  const int process_;
  std::atomic<bool> is_done_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
};

/// A stream's work. Its thread starts with the first task, and ends after a while without any.
class TaskQueue : public std::enable_shared_from_this<TaskQueue> {
 public:
  using Work = std::function<std::vector<Datum>()>;
  using Callback = std::function<void(const Future&)>;

  TaskQueue();
  static TaskQueue& of(const Stream& stream) { return *stream.queue_; }
  static bool is_on_a_stream();
  /// Whether this is a forked child, which lacks the thread.
  bool is_forked() const;
  /// Whether all that was pushed has been done.
  bool is_idle();

  /// Without `work`, it only marks a point in the stream. `work` holds `bytes` of inputs, and is destroyed
  /// before its task is done. The call waits while the queue is full, except on a stream's thread, where
  /// that could deadlock.
  Future push(Work work, Callback callback = {}, size_t bytes = 0);
  void synchronize(Timeout timeout);

 private:
  struct Item {
    std::shared_ptr<Task> task;
    Work work;
    Callback callback;
    /// Its launch, if that was recorded.
    trace::Event launch;
    size_t bytes;
  };

  bool is_full() const;
  void wait_for_room(std::unique_lock<std::mutex>& lock);
  void start_thread();
  void serve();
  void perform(Item item);
  void note_failure(std::shared_ptr<Task> task);

  const int process_;
  /// Names the stream in a profile.
  const int number_;
  int64_t pushed_ = 0;
  int64_t performed_ = 0;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_room_;
  std::deque<Item> items_;
  size_t queued_bytes_ = 0;
  bool has_thread_ = false;
  std::deque<std::shared_ptr<Task>> failures_;
  DeviceQueues device_queues_;
};

}  // namespace hr
