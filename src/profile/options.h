#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace hr::profile {

struct Options {
  std::filesystem::path output;
  int64_t storage_limit = int64_t{200} << 20;
  bool kernels = true, shapes = true, runs = true, calls = true, streams = true, queues = true,
       functions = true, ranges = true;
  /// Without them, kernels appear only on the timeline and in fusion_op.
  bool kernel_tables = true;
  /// Unless it is chosen, the table is written but nothing is counted.
  std::optional<bool> l2;
  /// The groups of op_summary's columns.
  bool arithmetic = true, pipe = true, memory = true;
  bool process_cpu = true, process_memory = true, system_cpu = true, system_memory = true;
  int samples_per_second = 20;
  /// The nodes at which the forward pass starts and the backward pass ends.
  std::string fp_point, bp_point;

  uint32_t switches() const;
  int64_t most_events() const;
};

/// Keys of Ascend's profiler that are about hardware which a CPU lacks.
inline constexpr const char* kDeviceOptions[] = {
    "sys_hardware_mem_freq", "sys_io_sampling_freq", "dvpp_freq",           "sys_interconnection_freq",
    "llc_profiling",         "instr_profiling",      "instr_profiling_freq"};
/// Those too.
std::vector<std::string> option_names();

/// From a JSON object. Throws InputError, naming the option.
Options parse_options(std::string_view json);

}  // namespace hr::profile
