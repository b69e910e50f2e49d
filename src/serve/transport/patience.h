// How long a client may take to send or read something.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "serve/exchange/limits.h"

namespace hr::serve {

using Clock = std::chrono::steady_clock;

/// It runs out after `timeout` seconds of silence. Bytes win time back, so a trickle only delays that.
class Patience {
 public:
  explicit Patience(double timeout) : timeout_(duration_of(timeout)) {}

  /// Nothing changes if it runs already.
  void start() {
    if (!is_running()) deadline_ = Clock::now() + timeout_;
  }
  void stop() { deadline_ = Clock::time_point::max(); }
  void note_progress(size_t bytes) {
    if (!is_running()) return;
    const Clock::duration earned = duration_of(static_cast<double>(bytes) / kMinBytesPerSecond);
    deadline_ = std::min(deadline_ + earned, Clock::now() + timeout_);
  }
  bool has_run_out(Clock::time_point now) const { return now >= deadline_; }

 private:
  static Clock::duration duration_of(double seconds) {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  }
  bool is_running() const { return deadline_ != Clock::time_point::max(); }

  Clock::duration timeout_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace hr::serve
