#include "profile/host_monitor.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <numeric>
#include <sstream>

namespace hr::profile {

static constexpr size_t kMostSamples = 512;

static std::map<std::string, int64_t> read_memory() {
  std::map<std::string, int64_t> values;
  std::ifstream file("/proc/meminfo");
  for (std::string line, name; std::getline(file, line);) {
    std::istringstream words(line);
    if (std::getline(words, name, ':')) words >> values[name];
  }
  return values;
}

int64_t HostSample::all_ticks() const { return std::reduce(ticks.begin(), ticks.end()); }
int64_t HostSample::resident_bytes() const { return pages[1] * sysconf(_SC_PAGESIZE); }

HostMonitor::HostMonitor(const Options& options)
    : samples_system_(options.system_cpu || options.system_memory), samples_{sample()} {
  if (!samples_system_ && !options.process_cpu && !options.process_memory) return;
  thread_ = std::thread(&HostMonitor::watch, this,
                        std::chrono::microseconds(1'000'000 / options.samples_per_second));
}

HostMonitor::~HostMonitor() {
  if (thread_.joinable()) stop();
}

HostSample HostMonitor::sample() const {
  std::timespec cpu = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
  HostSample taken = {trace::now(), cpu.tv_sec * 1'000'000'000 + cpu.tv_nsec};
  std::ifstream("/proc/self/statm") >> taken.pages[0] >> taken.pages[1] >> taken.pages[2];
  if (!samples_system_) return taken;
  std::string label;
  int64_t nice = 0;
  auto& [user, system, waiting, interrupts, soft, idle] = taken.ticks;
  std::ifstream("/proc/stat") >> label >> user >> nice >> system >> idle >> waiting >> interrupts >> soft;
  user += nice;
  // It is the third line.
  std::ifstream memory("/proc/meminfo");
  for (int line = 0; line < 3; ++line) memory >> label >> taken.available_kib >> label;
  return taken;
}

void HostMonitor::watch(std::chrono::microseconds period) {
  pthread_setname_np(pthread_self(), "headrace-sample");
  for (std::unique_lock lock(mutex_); !stopped_.wait_for(lock, period, [&] { return is_stopped_; });) {
    samples_.push_back(sample());
    if (samples_.size() < kMostSamples) continue;
    for (size_t i = 0; i < kMostSamples / 2; ++i) samples_[i] = samples_[2 * i];
    samples_.resize(kMostSamples / 2);
    period *= 2;
  }
}

HostUsage HostMonitor::stop() {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  lock.unlock();
  stopped_.notify_all();
  if (thread_.joinable()) thread_.join();
  samples_.push_back(sample());
  cpu_set_t allowed;
  return {std::move(samples_), read_memory(),
          sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 0};
}

}  // namespace hr::profile
