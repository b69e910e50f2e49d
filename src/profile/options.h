// What a profile records and writes. docs/reference/profiles.md gives the JSON key behind each field.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hr::profile {

struct Options {
  std::filesystem::path output;
  int64_t storage_limit = int64_t{200} << 20;

  // The kinds of event that are recorded.
  bool kernels = true;
  bool runs = true;
  bool calls = true;
  bool streams = true;
  bool queues = true;
  bool functions = true;
  bool ranges = true;

  /// Whether kernels' shapes are shown.
  bool shapes = true;
  /// Without them, kernels appear only on the timeline and in fusion_op.
  bool kernel_tables = true;
  /// Hardware counters. By default their table is written, but nothing is counted.
  std::optional<bool> l2;

  // The groups of op_summary's columns.
  bool arithmetic = true;
  bool pipe = true;
  bool memory = true;

  // What is sampled, and how often.
  bool process_cpu = true;
  bool process_memory = true;
  bool system_cpu = true;
  bool system_memory = true;
  int samples_per_second = 20;

  /// The node at which the forward pass starts, if not the first.
  std::string fp_point;
  /// The node at which the backward pass ends, if not the last.
  std::string bp_point;

  /// The bits of trace::Switch to record with.
  uint32_t switches() const;
  int64_t most_events() const;
};

/// Keys of Ascend's profiler that are about hardware which a CPU lacks.
inline constexpr const char* kDeviceOptions[] = {
    "sys_hardware_mem_freq", "sys_io_sampling_freq", "dvpp_freq",           "sys_interconnection_freq",
    "llc_profiling",         "instr_profiling",      "instr_profiling_freq"};
/// All keys, with those above.
std::vector<std::string> option_names();

/// From a JSON object. Throws InputError, naming the option.
Options parse_options(std::string_view json);

}  // namespace hr::profile
