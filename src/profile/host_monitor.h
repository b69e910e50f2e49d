// What the system says about processor time and memory.
#pragma once

#include <array>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "base/trace.h"
#include "profile/options.h"

namespace hr::profile {

struct HostSample {
  trace::Time time = 0;
  /// The process's, over all threads.
  trace::Time cpu_time = 0;
  /// The process's size, resident and shared pages.
  std::array<int64_t, 3> pages = {};
  /// The system's ticks: user, system, waiting for I/O, interrupts, soft interrupts and idle.
  std::array<int64_t, 6> ticks = {};
  int64_t available_kib = 0;

  int64_t all_ticks() const;
  int64_t resident_bytes() const;
};

struct HostUsage {
  /// At least the first and the last.
  std::vector<HostSample> samples;
  /// /proc/meminfo at the end.
  std::map<std::string, int64_t> memory;
  int allowed_cores = 0;
};

/// Samples on a thread of its own. In a long run it thins them out, so that they take bounded memory.
class HostMonitor {
 public:
  explicit HostMonitor(const Options& options);
  ~HostMonitor();
  HostUsage stop();

 private:
  HostSample sample() const;
  void watch(std::chrono::microseconds period);

  const bool samples_system_;
  std::vector<HostSample> samples_;
  std::mutex mutex_;
  std::condition_variable stopped_;
  bool is_stopped_ = false;
  std::thread thread_;
};

}  // namespace hr::profile
