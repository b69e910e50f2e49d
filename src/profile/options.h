#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace hr::profile {

struct Options {
  std::filesystem::path output;
  int64_t storage_limit = int64_t{200} << 20;
  bool kernels = true, shapes = true, runs = true, calls = true, streams = true, queues = true,
       functions = true, ranges = true;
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

/// From a JSON object. Throws InputError, naming the option.
Options parse_options(std::string_view json);

}  // namespace hr::profile
