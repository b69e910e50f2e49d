// The times by which the scheduler chooses between spinning, sleeping and waking another thread.
#pragma once

#include <chrono>
#include <mutex>

#include "base/spin.h"
#include "flow/runtime/tag.h"

namespace hr::flow {

/// How long a thread spins before it sleeps.
inline constexpr std::chrono::microseconds kSpinTime{20};
/// About the cost of waking another thread. A task that costs less is quick.
inline constexpr Clock::duration kQuickTime = std::chrono::microseconds(40);
/// How long a task that was expected to be quick may hold up other work.
inline constexpr Clock::duration kWatchdogDelay = std::chrono::milliseconds(1);
/// A thread that waits polls for an interruption this often.
inline constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(100);

/// The flow's lock is held for very short times, so trying again beats going to sleep on it.
inline void acquire(std::unique_lock<std::mutex>& lock) {
  if (!spin_until(kSpinTime, [&] { return lock.try_lock(); })) lock.lock();
}

}  // namespace hr::flow
