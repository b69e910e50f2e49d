// Exceptions inside, and status codes with a last message outside.
#pragma once

#include "base/fail.h"
#include "graph/types.h"

namespace hr::compat {

/// An error that has a status of its own.
class Refusal : public Error {
 public:
  Refusal(ge::Status status, const std::string& message) : Error(message), status(status) {}
  ge::Status status;
};

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(ge::Status status, const Parts&... parts) {
  throw Refusal(status, join(parts...));
}

template <class T>
T& not_null(T* pointer, const char* role) {
  if (pointer == nullptr) fail<InputError>(role, " is a null pointer");
  return *pointer;
}

inline std::string text_of(const ge::AscendString& text) { return {text.GetString(), text.GetLength()}; }

/// Inside a catch block: keeps the message, and gives the status. `is_for_all` is for a thread that the
/// program did not start, whose message every thread should get.
ge::Status report(const char* call, bool is_for_all = false);
std::string last_error();
/// Once for each text.
void warn(const std::string& text);

template <class Action>
ge::Status guarded(const char* call, const Action& action) {
  try {
    action();
    return ge::SUCCESS;
  } catch (...) {
    return report(call);
  }
}

/// For a call that gives no status: the first failure is kept in `problem`, to be reported later.
template <class Action>
void deferring(std::string& problem, const char* call, const Action& action) {
  if (guarded(call, action) != ge::SUCCESS && problem.empty()) problem = last_error();
}

}  // namespace hr::compat
