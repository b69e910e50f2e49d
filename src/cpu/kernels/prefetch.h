// Prefetching outside the inner loops.
#pragma once

namespace hr::cpu {

// g++ takes a function that only prefetches to have no effect, and removes its calls. The empty statement
// counts as one.

inline void fetch_to_l1(const void* at) {
  __builtin_prefetch(at);
  asm volatile("");
}

inline void fetch_to_l2(const void* at) {
  __builtin_prefetch(at, /*write=*/0, /*locality=*/2);
  asm volatile("");
}

}  // namespace hr::cpu
