// Lines on standard error, in printf's manner. HEADRACE_LOG sets the level.
#pragma once

#include <strings.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace FlowFunc {

__attribute__((format(printf, 2, 3))) inline void WriteLog(int level, const char* format, ...) {
  // The levels are 0 to 3. The default is "warning".
  const char* const names[] = {"debug", "info", "warning", "off"};
  const char* const chosen = std::getenv("HEADRACE_LOG");
  int lowest = 2;
  for (int i = 0; i < 4; ++i) {
    if (chosen != nullptr && strcasecmp(chosen, names[i]) == 0) lowest = i;
  }
  if (level < lowest) return;
  char line[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line, sizeof(line), format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "headrace %s: %s\n", names[level], line);
}

}  // namespace FlowFunc

#define FLOW_FUNC_LOG_DEBUG(...) ::FlowFunc::WriteLog(0, __VA_ARGS__)
#define FLOW_FUNC_LOG_INFO(...) ::FlowFunc::WriteLog(1, __VA_ARGS__)
#define FLOW_FUNC_LOG_WARN(...) ::FlowFunc::WriteLog(2, __VA_ARGS__)
#define FLOW_FUNC_LOG_ERROR FLOW_FUNC_LOG_WARN
#define FLOW_FUNC_RUN_LOG_INFO FLOW_FUNC_LOG_INFO
#define FLOW_FUNC_RUN_LOG_ERROR FLOW_FUNC_LOG_WARN
