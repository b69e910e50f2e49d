// The one recorder. Every layer writes events into per-thread buffers. While it is off, that costs a branch.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/trace_events.h"

namespace hr::trace {

/// The sorts of event that a recording can include.
enum Switch : uint32_t {
  kRuns = 1,
  kKernels = 2,
  kCalls = 4,
  kStreams = 8,
  kNodes = 16,
  kQueues = 32,
  kRanges = 64,
  kHardware = 128
};

extern std::atomic<uint32_t> switches;
inline bool is_on(Switch which) { return (switches.load(std::memory_order_relaxed) & which) != 0; }

inline Time time_of(std::chrono::steady_clock::time_point point) { return point.time_since_epoch().count(); }
inline Time now() { return time_of(std::chrono::steady_clock::now()); }

/// Only one recording runs at a time. Events beyond `most_events` are counted and dropped.
void start(uint32_t chosen, int64_t most_events);
Recording stop();

/// The number of the recording that runs, or 0.
uint64_t current_recording();
/// Takes the events so far and makes room for as many, with the descriptions after the first `known`.
Recording drain(size_t known);
/// Adds what another process has recorded, unless `recording` has ended.
void merge(uint64_t recording, std::vector<Lane> lanes, int64_t lost);
int64_t room_left();

void record(const Event& event);
Subject subject_of(Description description);
/// The same text gives the same subject.
Subject subject_for(const std::string& text);

/// Remembers something's subject for as long as a recording lasts. A copy starts afresh.
class Handle {
 public:
  Handle() = default;
  Handle(const Handle&) {}
  Handle& operator=(const Handle&) { return *this; }

  template <class Describe>
  Subject get(const Describe& describe) const {
    const Subject known = subject_.load(std::memory_order_relaxed);
    return is_current(known) ? known : add(describe);
  }
  /// True only the first time that it is asked, whether a recording runs or not.
  bool is_first_use() const { return !is_used_.load(std::memory_order_relaxed) && !is_used_.exchange(true); }

 private:
  static bool is_current(Subject subject);
  Subject add(const std::function<Description()>& describe) const;

  mutable std::atomic<Subject> subject_ = 0;
  mutable std::atomic<bool> is_used_ = false;
};

/// Records the time for which it lives, if its switch is on.
class Span {
 public:
  /// `make` gives the event, without its times.
  template <class Make>
  Span(Switch which, const Make& make) {
    if (!is_on(which)) return;
    event_.emplace(make());
    event_->start = now();
  }
  Span(Switch which, const char* call) : Span(which, [=] { return Event{Kind::kCall, 0, call}; }) {}
  ~Span() {
    if (!event_) return;
    event_->end = now();
    record(*event_);
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  /// Null if it is off.
  Event* event() { return event_ ? &*event_ : nullptr; }

 private:
  std::optional<Event> event_;
};

/// The kernel that a thread is in, so that those who help it can say what they did.
struct KernelLabel {
  Subject plan = 0;
  int32_t step = 0;
  Time start = 0;
};
inline thread_local KernelLabel current_kernel;

}  // namespace hr::trace
