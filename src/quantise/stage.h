#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "base/progress.h"
#include "headrace/interrupt.h"

namespace hr::quantise {

/// One part of the work, which shows its progress and can be interrupted.
class Stage {
 public:
  Stage(bool is_shown, const std::string& activity, std::string unit, int64_t total)
      : is_shown_(is_shown), note_(", " + activity), total_(total), bar_(std::move(unit)) {}

  void advance() {
    InterruptScope::poll();
    ++done_;
    if (is_shown_) bar_.show(done_, static_cast<double>(done_) / static_cast<double>(total_), note_);
  }

 private:
  const bool is_shown_;
  const std::string note_;
  const int64_t total_;
  int64_t done_ = 0;
  Progress bar_;
};

}  // namespace hr::quantise
