// Work that runs in order, on a thread of its own.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "headrace/export.h"
#include "headrace/tensor.h"

namespace hr {

class Task;
class TaskQueue;

/// Absent means no limit. A wait that reaches it throws TimeoutError.
using Timeout = std::optional<std::chrono::duration<double>>;

/// A point in a stream's work.
class HR_API Event {
 public:
  bool is_done() const;
  /// Waits until all that came before it has ended, well or not.
  void synchronize(Timeout timeout = {}) const;

 protected:
  friend class TaskQueue;
  explicit Event(std::shared_ptr<Task> task) : task_(std::move(task)) {}
  std::shared_ptr<Task> task_;
};

/// The end of one run.
class HR_API Future : public Event {
 public:
  /// Waits, and gives the outputs or throws what the run threw. The stream then no longer reports it.
  std::vector<Tensor> get(Timeout timeout = {}) const;
  std::vector<Datum> get_any(Timeout timeout = {}) const;
  /// Null unless it is done and has failed. Unlike `get`, it does not stop the stream from reporting the
  /// error.
  std::exception_ptr error() const;

 private:
  friend class TaskQueue;
  using Event::Event;
};

/// A queue of work. Copies refer to the same stream, whose work goes on after the last of them is gone.
/// Adding work waits while 1,024 tasks or 128 MiB of inputs are queued, except on a stream's own thread.
class HR_API Stream {
 public:
  Stream();

  /// Waits for all work so far. Throws the first failure that no caller has been told of, after which
  /// the stream is as good as new: a failure never holds up the work behind it.
  void synchronize(Timeout timeout = {}) const;
  /// Marks the end of the work so far.
  Event record() const;
  /// Later work on this stream waits for `event`. The caller does not.
  void wait(const Event& event) const;
  /// Calls `function` on the stream, after the work so far.
  void enqueue(std::function<void()> function) const;

 private:
  friend class TaskQueue;
  std::shared_ptr<TaskQueue> queue_;
};

}  // namespace hr
