// What the system says about processor time and memory.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/trace.h"
#include "profile/options.h"

namespace hr::profile {

/// The whole system's, from /proc/stat.
struct CpuTicks {
  int64_t total() const { return user + system + io_wait + interrupts + soft_interrupts + idle; }

  int64_t user = 0;
  int64_t system = 0;
  int64_t io_wait = 0;
  int64_t interrupts = 0;
  int64_t soft_interrupts = 0;
  int64_t idle = 0;
};

struct HostSample {
  trace::Time time = 0;
  /// The process's, over all threads.
  trace::Time cpu_time = 0;
  /// The process's memory.
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  int64_t shared_pages = 0;
  /// These two are sampled only if the options ask about the system.
  CpuTicks ticks;
  int64_t available_kib = 0;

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
