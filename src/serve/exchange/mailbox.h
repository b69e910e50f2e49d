// Hands tasks from any thread to the server's loop.
#pragma once

#include <exception>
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

  /// What a task throws is thrown after the others have run.
  void run_all() {
    std::unique_lock lock(mutex_);
    std::vector<Task> tasks = std::exchange(tasks_, {});
    lock.unlock();
    std::exception_ptr failure;
    for (Task& task : tasks) {
      try {
        std::exchange(task, nullptr)();
      } catch (const std::exception&) {
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
  }

 private:
  const Task wake_;
  std::mutex mutex_;
  std::vector<Task> tasks_;
};

}  // namespace hr::serve
