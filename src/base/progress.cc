#include "base/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace hr {

Progress::Progress(std::string unit) : unit_(std::move(unit)), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(int64_t done, std::optional<double> share, const std::string& note) {
  constexpr size_t kWidth = 30;
  const Clock::time_point now = Clock::now();
  if (now - drawn_ < std::chrono::milliseconds(is_terminal_ ? 100 : 3000)) return;
  drawn_ = now;
  const double part = std::clamp(share.value_or(0), 0.0, 1.0),
               seconds = std::chrono::duration<double>(now - started_).count();
  const std::string bar =
      share ? fmt::format("[{:<{}}] {:3.0f}% ", std::string(static_cast<size_t>(part * kWidth), '#'), kWidth,
                          100 * part)
            : "";
  const std::string line =
      fmt::format("{}{} {}, {:.1f}/s{}", bar, done, unit_, static_cast<double>(done) / seconds, note);
  std::fputs((is_terminal_ ? "\r" + line + "\x1b[K" : line + "\n").c_str(), stderr);
  is_shown_ = is_terminal_;
}

void Progress::hide() {
  if (std::exchange(is_shown_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace hr
