// Interrupting the inside of a long step.
#pragma once

#include <cstdint>

#include "headrace/interrupt.h"

namespace hr {

inline constexpr int64_t kWorkBetweenPolls = 1 << 16;

/// Counts `work` simple operations on this thread, and polls its scopes about once a millisecond of them.
void poll_after(int64_t work);

/// The same for round `index` of a loop whose rounds are too short to pay for a call.
inline void poll_at(int64_t index) {
  if ((index + 1) % kWorkBetweenPolls == 0) poll_after(kWorkBetweenPolls);
}

/// While it lives, `poll_after` never polls on this thread.
class Uninterrupted {
 public:
  Uninterrupted();
  ~Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
};

}  // namespace hr
