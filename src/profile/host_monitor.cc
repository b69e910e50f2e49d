#include "profile/host_monitor.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <sstream>

namespace hr::profile {

static constexpr size_t kMaxHostSamples = 512;

static std::map<std::string, int64_t> read_meminfo() {
  std::map<std::string, int64_t> values;
  std::ifstream file("/proc/meminfo");
  std::string line;
  while (std::getline(file, line)) {
    std::istringstream words(line);
    std::string name;
    if (std::getline(words, name, ':')) words >> values[name];
  }
  return values;
}

static CpuTicks read_cpu_ticks() {
  CpuTicks ticks;
  std::string label;
  int64_t nice = 0;
  std::ifstream("/proc/stat") >> label >> ticks.user >> nice >> ticks.system >> ticks.idle >> ticks.io_wait >>
      ticks.interrupts >> ticks.soft_interrupts;
  ticks.user += nice;
  return ticks;
}

// MemAvailable is the third line. Parsing all of the file for each sample would cost more.
static int64_t read_available_kib() {
  std::ifstream file("/proc/meminfo");
  std::string name;
  std::string unit;
  int64_t kib = 0;
  for (int line = 0; line < 3; ++line) file >> name >> kib >> unit;
  return kib;
}

int64_t HostSample::resident_bytes() const { return resident_pages * sysconf(_SC_PAGESIZE); }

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
  std::ifstream("/proc/self/statm") >> taken.mapped_pages >> taken.resident_pages >> taken.shared_pages;
  if (!samples_system_) return taken;
  taken.ticks = read_cpu_ticks();
  taken.available_kib = read_available_kib();
  return taken;
}

void HostMonitor::watch(std::chrono::microseconds period) {
  pthread_setname_np(pthread_self(), "headrace-sample");
  std::unique_lock lock(mutex_);
  while (!stopped_.wait_for(lock, period, [&] { return is_stopped_; })) {
    samples_.push_back(sample());
    if (samples_.size() < kMaxHostSamples) continue;
    // Keeps every other sample, and goes on at half the rate.
    for (size_t i = 0; i < kMaxHostSamples / 2; ++i) samples_[i] = samples_[2 * i];
    samples_.resize(kMaxHostSamples / 2);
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
  const bool knows_cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  return {.samples = std::move(samples_),
          .memory = read_meminfo(),
          .allowed_cores = knows_cores ? CPU_COUNT(&allowed) : 0};
}

}  // namespace hr::profile
