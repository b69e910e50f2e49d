#include "base/log.h"

#include <strings.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/text.h"

namespace hr {

static constexpr const char* kLevelNames[] = {"debug", "info", "warning", "off"};

// Not through stdio: a thread that waits for a full pipe would keep its lock, which the process needs to
// exit.
static void write_line(LogLevel level, std::string_view message) {
  const std::string line = join("headrace ", kLevelNames[static_cast<int>(level)], ": ", message, "\n");
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

static LogLevel chosen_level() {
  const std::string name = environment_variable("HEADRACE_LOG");
  if (name.empty()) return LogLevel::kWarning;
  for (int level = 0; level <= static_cast<int>(LogLevel::kOff); ++level) {
    if (strcasecmp(name.c_str(), kLevelNames[level]) == 0) return static_cast<LogLevel>(level);
  }
  write_line(LogLevel::kWarning, join("HEADRACE_LOG is ", quote(name), "; use debug, info, warning or off"));
  return LogLevel::kWarning;
}

bool log_enabled(LogLevel level) {
  static const LogLevel kThreshold = chosen_level();
  return level >= kThreshold;
}

void log(LogLevel level, std::string_view message) {
  if (log_enabled(level)) write_line(level, message);
}

}  // namespace hr
