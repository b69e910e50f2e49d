#include "serve/exchange/failure_log.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/text.h"

namespace hr::serve {

struct FailureLog::Backlog {
  void write_until_closed() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return !lines.empty() || is_closed; });
      if (lines.empty()) break;
      std::vector<std::string> taken = std::exchange(lines, {});
      if (dropped > 0)
        taken.push_back(join(count_of(dropped, "more failure"), " came too fast to be logged"));
      dropped = 0;
      lock.unlock();
      for (const std::string& line : taken) log(LogLevel::kWarning, line);
      lock.lock();
    }
    is_written = true;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::string> lines;
  size_t dropped = 0;
  bool is_closed = false;
  bool is_written = false;
};

FailureLog::FailureLog()
    : backlog_(std::make_shared<Backlog>()),
      writer_([backlog = backlog_] { backlog->write_until_closed(); }) {}

FailureLog::~FailureLog() {
  std::unique_lock lock(backlog_->mutex);
  backlog_->is_closed = true;
  backlog_->changed.notify_all();
  const bool is_written =
      backlog_->changed.wait_for(lock, std::chrono::seconds(1), [&] { return backlog_->is_written; });
  lock.unlock();
  if (is_written) {
    writer_.join();
  } else {
    writer_.detach();
  }
}

void FailureLog::add(std::string line) {
  constexpr size_t kMaxLines = 4096;
  const std::lock_guard lock(backlog_->mutex);
  if (backlog_->lines.size() == kMaxLines) {
    ++backlog_->dropped;
    return;
  }
  backlog_->lines.push_back(std::move(line));
  backlog_->changed.notify_all();
}

}  // namespace hr::serve
