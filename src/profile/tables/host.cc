// The tables about processor time and memory. Each has one row.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

#include "profile/tables/tables.h"

namespace hr::profile {
namespace {

void write_one_row(const ProfileFiles& files, const char* name, std::string_view columns,
                   std::initializer_list<CsvCell> cells) {
  CsvWriter table(files.path_of(name, ".csv"), kHostRows, columns);
  table.add_row(cells);
  table.commit();
}

std::optional<int64_t> meminfo_value(const HostUsage& host, const char* name) {
  const auto found = host.memory.find(name);
  return found != host.memory.end() ? std::optional(found->second) : kNotMeasured;
}

void write_cpu_usage(const CpuTicks& first, const CpuTicks& last, const ProfileFiles& files) {
  const int64_t all = last.total() - first.total();
  const auto percent = [&](int64_t ticks) { return all > 0 ? 100 * share(ticks, all) : NAN; };
  write_one_row(files, "cpu_usage", "Cpu Type,User(%),Sys(%),IoWait(%),Irq(%),Soft(%),Idle(%)",
                {"host", percent(last.user - first.user), percent(last.system - first.system),
                 percent(last.io_wait - first.io_wait), percent(last.interrupts - first.interrupts),
                 percent(last.soft_interrupts - first.soft_interrupts), percent(last.idle - first.idle)});
}

void write_sys_mem(const HostUsage& host, const ProfileFiles& files) {
  CsvWriter table(files.path_of("sys_mem", ".csv"), kHostRows,
                  "Memory Total(kB),Memory Free(kB),Buffers(kB),Cached(kB),"
                  "Share Memory(kB),Commit Limit(kB),Committed AS(kB),"
                  "Huge Pages Total(pages),Huge Pages Free(pages)");
  table.add_row({});
  for (const char* name : {"MemTotal", "MemFree", "Buffers", "Cached", "Shmem", "CommitLimit", "Committed_AS",
                           "HugePages_Total", "HugePages_Free"}) {
    table.add_cells({meminfo_value(host, name)});
  }
  table.commit();
}

}  // namespace

void write_host_tables(const Analysis& analysis, const ProfileFiles& files) {
  const Options& options = analysis.options;
  const HostUsage& host = analysis.host;
  const HostSample& first = host.samples.front();
  const HostSample& last = host.samples.back();
  const double busy_cores = share(last.cpu_time - first.cpu_time, last.time - first.time);
  const char* program = program_invocation_short_name;
  if (options.system_cpu) {
    write_cpu_usage(first.ticks, last.ticks, files);
    write_one_row(files, "process_cpu_usage", "PID,Name,CPU(%)", {getpid(), program, 100 * busy_cores});
  }
  if (options.system_memory) {
    write_sys_mem(host, files);
    write_one_row(files, "process_mem", "PID,Name,Size(pages),Resident(pages),Shared(pages)",
                  {getpid(), program, last.mapped_pages, last.resident_pages, last.shared_pages});
  }
  if (options.process_cpu) {
    write_one_row(files, "host_cpu_usage", "Total Cpu Numbers,Occupied Cpu Numbers,Recommend Cpu Numbers",
                  {host.allowed_cores, analysis.recording.cores_touched, busy_cores});
  }
  if (options.process_memory) {
    const HostSample& peak = *std::ranges::max_element(host.samples, {}, &HostSample::resident_pages);
    write_one_row(files, "host_mem_usage", "Total Memory(KB),Peak Used Memory(KB),Recommend Memory(KB)",
                  {meminfo_value(host, "MemTotal"), peak.resident_bytes() / 1024, kNotMeasured});
  }
}

}  // namespace hr::profile
