#include "compat/common/status.h"

#include <mutex>
#include <set>

#include "base/log.h"
#include "ge/ge_api.h"
#include "headrace/interrupt.h"

namespace hr::compat {
namespace {

constexpr size_t kMaxWarnings = 1000;

struct MessageLog {
  std::mutex mutex;
  /// Errors are numbered, to tell whether a thread's own or the shared one is the later.
  uint64_t error_count = 0;
  uint64_t shared_error_number = 0;
  std::string shared_error;
  std::set<std::string> seen_warnings;
  /// A line for each, in order.
  std::string warnings;
};

MessageLog& message_log() {
  static auto& messages = *new MessageLog;  // Outlives threads at exit.
  return messages;
}

// Plain data, because a program's static destructors may fail after this thread's own have run.
thread_local uint64_t thread_error_number = 0;
thread_local char thread_error[8192];

ge::Status status_of_current_exception() {
  try {
    throw;
  } catch (const StatusError& error) {
    return error.status();
  } catch (const InputError&) {
    return ge::PARAM_INVALID;
  } catch (const FileError&) {
    return ge::PATH_INVALID;
  } catch (const std::bad_alloc&) {
    return ge::MEMALLOC_FAILED;
  } catch (const Interruption&) {
    throw;
  } catch (...) {
    // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
    if (!std::current_exception()) throw;
    return ge::FAILED;
  }
}

}  // namespace

void check_not_null(const void* pointer, const char* role) {
  if (pointer == nullptr) fail<InputError>(role, " is a null pointer");
}

ge::Status record_error(const char* call, Audience audience) {
  const ge::Status status = status_of_current_exception();
  const std::string text = join(call, ": ", message_of(std::current_exception()));
  log(LogLevel::kInfo, text);

  const size_t length = text.copy(thread_error, sizeof(thread_error) - 1);
  thread_error[length] = '\0';
  MessageLog& messages = message_log();
  const std::lock_guard lock(messages.mutex);
  thread_error_number = ++messages.error_count;
  if (audience == Audience::kAllThreads) {
    messages.shared_error_number = thread_error_number;
    messages.shared_error = text;
  }
  return status;
}

std::string last_error() {
  MessageLog& messages = message_log();
  const std::lock_guard lock(messages.mutex);
  return messages.shared_error_number > thread_error_number ? messages.shared_error : thread_error;
}

void warn_once(const std::string& text) {
  MessageLog& messages = message_log();
  const std::lock_guard lock(messages.mutex);
  if (messages.seen_warnings.size() >= kMaxWarnings || messages.seen_warnings.contains(text)) return;
  messages.seen_warnings.insert(text);
  messages.warnings += text + "\n";
  log(LogLevel::kWarning, text);
}

}  // namespace hr::compat

ge::AscendString ge::GEGetErrorMsgV2() { return hr::compat::last_error(); }

ge::AscendString ge::GEGetWarningMsgV2() {
  auto& messages = hr::compat::message_log();
  const std::lock_guard lock(messages.mutex);
  return messages.warnings;
}
