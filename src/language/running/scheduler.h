// Shares one Batch between callers. It has no thread: a caller that waits runs the next step, for all of
// them.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/fork.h"
#include "language/running/batch.h"

namespace hr::language {

class Scheduler {
 public:
  /// `make_batch` is called again in a child that was forked in the middle of a step.
  explicit Scheduler(std::function<std::unique_ptr<Batch>()> make_batch);

  int64_t vocabulary_size() const { return vocabulary_size_; }
  LanguageModelStats stats();

  void submit(std::shared_ptr<Request> request);
  void cancel(Request& request);

  // These two throw the request's error, if it has failed.
  std::optional<std::string> next_piece(Request& request);
  void wait_until_over(const Request& request);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void wait(Lock& lock, const std::function<bool()>& is_ready);
  void run_step(Lock& lock);
  void deliver(Request& request, Advance advance);
  void recover_in_child();

  const std::function<std::unique_ptr<Batch>()> make_batch_;
  /// It belongs to the thread that runs a step.
  std::unique_ptr<Batch> batch_;
  const int64_t vocabulary_size_;

  ForkSafeMutex mutex_;
  std::condition_variable step_ended_;
  std::optional<std::thread::id> stepping_thread_;
  /// Those that are not over, of which the batch has all but the last `arrivals_`.
  std::vector<std::shared_ptr<Request>> requests_;
  size_t arrivals_ = 0;
  LanguageModelStats stats_;
  AtFork at_fork_{{.in_child = [this] { recover_in_child(); }}};
};

}  // namespace hr::language
