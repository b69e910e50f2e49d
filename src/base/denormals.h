#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <cstdint>

namespace hr {

/// While it lives, this thread keeps denormal numbers, or takes them for zero. Many processors are a
/// hundred times slower with them.
class Denormals {
 public:
  enum Treatment : uint8_t { kKept, kFlushed };

  explicit Denormals(Treatment treatment) : before_(mode()) {
    wanted_ = treatment == kFlushed ? before_ | kFlushBits : before_ & ~kFlushBits;
    if (wanted_ != before_) set_mode(wanted_);
  }
  ~Denormals() {
    if (wanted_ != before_) set_mode(before_);
  }
  Denormals(const Denormals&) = delete;
  Denormals& operator=(const Denormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero
  static uint64_t mode() { return _mm_getcsr(); }
  static void set_mode(uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;  // FPCR.FZ
  static uint64_t mode() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t mode() { return 0; }
  static void set_mode(uint64_t) {}
#endif

  uint64_t before_;
  uint64_t wanted_;
};

}  // namespace hr
