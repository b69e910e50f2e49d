// Inside the layer, errors are exceptions. At its API they become a status and a last message.
#pragma once

#include <string>

#include "base/fail.h"
#include "graph/types.h"

namespace hr::compat {

/// An error that says which status the API gives for it.
class StatusError : public Error {
 public:
  StatusError(ge::Status status, const std::string& message) : Error(message), status_(status) {}
  ge::Status status() const { return status_; }

 private:
  ge::Status status_;
};

template <class... Parts>
[[noreturn, gnu::cold]] void fail_with_status(ge::Status status, const Parts&... parts) {
  throw StatusError(status, join(parts...));
}

/// Throws InputError, which names `role`, on a null pointer.
void check_not_null(const void* pointer, const char* role);

template <class T>
T& not_null(T* pointer, const char* role) {
  check_not_null(pointer, role);
  return *pointer;
}

inline std::string text_of(const ge::AscendString& text) { return {text.GetString(), text.GetLength()}; }

/// Who gets a message from `last_error`. All threads should if it arose on one that the program did not
/// start.
enum class Audience { kThisThread, kAllThreads };

/// Inside a catch block: keeps the exception's message, with `call` in front, and gives its status.
ge::Status record_error(const char* call, Audience audience = Audience::kThisThread);
std::string last_error();

/// Logs each text only once, and keeps it for GEGetWarningMsg.
void warn_once(const std::string& text);

/// Runs the body of the API call `call`, and gives its status.
template <class Action>
ge::Status catch_errors(const char* call, const Action& action) {
  try {
    action();
    return ge::SUCCESS;
  } catch (...) {
    return record_error(call);
  }
}

/// For a call that gives no status: keeps the first failure in `deferred_error`, to be reported later.
template <class Action>
void defer_errors(std::string& deferred_error, const char* call, const Action& action) {
  const ge::Status status = catch_errors(call, action);
  if (status != ge::SUCCESS && deferred_error.empty()) deferred_error = last_error();
}

}  // namespace hr::compat
