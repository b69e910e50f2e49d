// Logs from a thread of its own, because a pipe that nobody reads would otherwise stop the server.
#pragma once

#include <memory>
#include <string>
#include <thread>

namespace hr::serve {

class FailureLog {
 public:
  FailureLog();
  /// Waits a moment for the lines that are left.
  ~FailureLog();
  FailureLog(const FailureLog&) = delete;
  FailureLog& operator=(const FailureLog&) = delete;

  /// Never waits. If too many lines are unwritten, this one is only counted.
  void add(std::string line);

 private:
  struct Backlog;
  std::shared_ptr<Backlog> backlog_;
  std::thread writer_;
};

}  // namespace hr::serve
