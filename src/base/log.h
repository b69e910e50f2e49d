#pragma once

#include <string_view>

namespace hr {

enum class LogLevel { kDebug, kInfo, kWarning, kOff };

/// Whether HEADRACE_LOG lets this level through. The default is `warning`.
bool log_enabled(LogLevel level);
/// Writes one line to standard error.
void log(LogLevel level, std::string_view message);

}  // namespace hr
