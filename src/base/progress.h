#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace hr {

/// A bar on standard error. Where that is not a terminal, it writes a line every few seconds.
class Progress {
 public:
  explicit Progress(std::string unit);
  ~Progress() { hide(); }

  /// `share` is how much of the whole is done, if that is known.
  void show(int64_t done, std::optional<double> share, const std::string& note = "");
  /// Clears the bar, so that other text can be written.
  void hide();

 private:
  using Clock = std::chrono::steady_clock;
  std::string unit_;
  bool is_terminal_;
  bool is_shown_ = false;
  Clock::time_point started_ = Clock::now();
  Clock::time_point last_drawn_ = started_;
};

}  // namespace hr
