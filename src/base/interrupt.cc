#include "headrace/interrupt.h"

#include <utility>

namespace hr {

static thread_local InterruptScope* innermost = nullptr;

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
  return innermost != nullptr && innermost->around_sleep_ ? innermost->around_sleep_(wait) : wait();
}

}  // namespace hr
