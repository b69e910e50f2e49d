// Bounds the memory that requests and answers hold together.
#pragma once

#include <atomic>
#include <cstddef>

#include "serve/exchange/refusal.h"

namespace hr::serve {

struct Budget {
  /// What a small request or answer has at most.
  static constexpr size_t kSmallBytes = 64 << 10;

  const size_t capacity;
  std::atomic<size_t> used = 0;
};

/// One holder's part of the budget, for as long as it lives. One thread at a time may use it.
class Charge {
 public:
  explicit Charge(Budget& budget) : budget_(budget) {}
  ~Charge() { release(); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  /// Throws a Refusal unless it could grow by so much. An eighth is kept for small requests, so that large
  /// ones cannot starve them.
  void expect_room(size_t more) const {
    const size_t kept = bytes_ + more <= Budget::kSmallBytes ? 0 : budget_.capacity / 8;
    if (budget_.used + more > budget_.capacity - kept)
      refuse(Status::kTooMany, "the server has no memory left for requests; try again later");
  }
  void grow(size_t more) {
    bytes_ += more;
    budget_.used += more;
  }
  void shrink(size_t less) {
    bytes_ -= less;
    budget_.used -= less;
  }
  /// After this, it no longer touches the budget.
  void release() {
    if (bytes_ > 0) shrink(bytes_);
  }

 private:
  Budget& budget_;
  size_t bytes_ = 0;
};

}  // namespace hr::serve
