#pragma once

#include <functional>

#include "headrace/export.h"

namespace hr {

/// For an exception that must reach the caller at once, even from the source of a `map`.
class HR_API Interruption {};

/// Makes this thread's long calls interruptible. While the scope lives, `check` is called between the
/// steps of a run and about ten times a second during a wait. It stops the call by throwing, which
/// leaves the model or flow usable. Scopes nest, and all their checks are asked.
class HR_API InterruptScope {
 public:
  using Action = std::function<void()>;
  /// Runs the action that it is given. An interpreter uses it to let go of its lock meanwhile.
  using Wrapper = std::function<void(const Action&)>;

  /// Whenever the thread has to sleep, it does so inside the innermost scope's `around_sleep`.
  explicit InterruptScope(Action check, Wrapper around_sleep = {});
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

  /// Runs this thread's checks. A long function can call it to notice that its flow was cancelled.
  static void poll();
  static void sleep(const Action& wait);

 private:
  Action check_;
  Wrapper around_sleep_;
  InterruptScope* outer_;
};

}  // namespace hr
