// Hands tasks from any thread to the server's loop.
#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace hr::serve {

class Mailbox {
 public:
  using Task = std::function<void()>;

  /// `wake` must have the loop call `run_all` soon. It is called once for many tasks.
  explicit Mailbox(Task wake) : wake_(std::move(wake)) {}

  void post(Task task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) wake_();
  }

  void run_all() {
    std::unique_lock lock(mutex_);
    std::vector<Task> tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (Task& task : tasks) std::exchange(task, nullptr)();
  }

 private:
  const Task wake_;
  std::mutex mutex_;
  std::vector<Task> tasks_;
};

}  // namespace hr::serve
