#include "base/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

namespace hr {

static constexpr const char* kClearToEndOfLine = "\x1b[K";

static std::string bar_for(double share) {
  constexpr size_t kWidth = 30;
  const std::string filled(static_cast<size_t>(share * kWidth), '#');
  return fmt::format("[{:<{}}] {:3.0f}% ", filled, kWidth, 100 * share);
}

Progress::Progress(std::string unit) : unit_(std::move(unit)), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(int64_t done, std::optional<double> share, const std::string& note) {
  const Clock::time_point now = Clock::now();
  const std::chrono::milliseconds interval(is_terminal_ ? 100 : 3000);
  if (now - last_drawn_ < interval) return;
  last_drawn_ = now;

  const double seconds = std::chrono::duration<double>(now - started_).count();
  const double rate = static_cast<double>(done) / seconds;
  const std::string bar = share ? bar_for(std::clamp(*share, 0.0, 1.0)) : "";
  const std::string line = fmt::format("{}{} {}, {:.1f}/s{}", bar, done, unit_, rate, note);
  const std::string text = is_terminal_ ? "\r" + line + kClearToEndOfLine : line + "\n";
  std::fputs(text.c_str(), stderr);
  is_shown_ = is_terminal_;
}

void Progress::hide() {
  if (is_shown_) std::fprintf(stderr, "\r%s", kClearToEndOfLine);
  is_shown_ = false;
}

}  // namespace hr
