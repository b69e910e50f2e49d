#pragma once

#include <chrono>
#include <thread>

namespace hr {

/// Tells the core that this thread is in a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#else
  std::this_thread::yield();
#endif
}

/// Whether `done` came true within `limit`. Waking a thread that sleeps costs 5 to 50 microseconds.
template <class Condition>
bool spin_until(std::chrono::microseconds limit, Condition done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  do {
    for (int round = 0; round < 32; ++round) {
      if (done()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace hr
