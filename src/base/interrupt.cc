#include "base/interrupt.h"

#include <utility>

#include "base/denormals.h"

namespace hr {

static thread_local InterruptScope* innermost = nullptr;
static thread_local int64_t work_since_poll = 0;
static thread_local int64_t uninterrupted_depth = 0;

InterruptScope::InterruptScope(Action check, Wrapper around_sleep)
    : check_(std::move(check)),
      around_sleep_(std::move(around_sleep)),
      outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void InterruptScope::poll() {
  for (const InterruptScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (scope->check_) scope->check_();
  }
}

void InterruptScope::sleep(const Action& wait) {
  if (innermost != nullptr && innermost->around_sleep_) {
    innermost->around_sleep_(wait);
  } else {
    wait();
  }
}

void poll_after(int64_t work) {
  work_since_poll += work;
  if (work_since_poll < kWorkBetweenPolls) return;
  work_since_poll = 0;
  if (uninterrupted_depth > 0) return;
  // The checks are users' code, and this may be the middle of a kernel.
  const Denormals denormals(Denormals::kKept);
  InterruptScope::poll();
}

Uninterrupted::Uninterrupted() { ++uninterrupted_depth; }
Uninterrupted::~Uninterrupted() { --uninterrupted_depth; }

}  // namespace hr
