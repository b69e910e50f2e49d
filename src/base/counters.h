// The processor's event counters, through perf_event_open.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/trace.h"

namespace hr::trace {

/// Three counters of the thread that makes it, in user code only.
class Counters {
 public:
  using Values = std::array<int64_t, 3>;
  /// Cycles, cache requests and cache misses.
  Counters();
  /// A PERF_TYPE_ value, and three events of that type.
  Counters(uint32_t type, const std::array<uint64_t, 3>& events);
  ~Counters();
  Counters(const Counters&) = delete;
  Counters& operator=(const Counters&) = delete;

  /// Nothing if the system refused them, or is giving them to others part of the time.
  std::optional<Values> read() const;
  /// Why the system refused them; empty if it did not.
  const std::string& refusal() const { return refusal_; }

 private:
  std::array<int, 3> descriptors_ = {-1, -1, -1};
  std::string refusal_;
};

/// Records what this thread counts while it lives, if kHardware is on.
class CounterSpan {
 public:
  explicit CounterSpan(const KernelLabel& kernel) : kernel_(kernel) {
    if (kernel.plan != 0 && is_on(kHardware)) begin();
  }
  ~CounterSpan() {
    if (before_) finish();
  }
  CounterSpan(const CounterSpan&) = delete;
  CounterSpan& operator=(const CounterSpan&) = delete;

 private:
  void begin();
  void finish();

  KernelLabel kernel_;
  std::optional<Counters::Values> before_;
};

}  // namespace hr::trace
