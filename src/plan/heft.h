// Heterogeneous earliest finish time (Topcuoglu, Hariri and Wu, 2002).
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace hr::heft {

struct Edge {
  int32_t from;
  /// The time that it adds if the two tasks are on different processors.
  double transfer;
};

struct Task {
  /// Its time on each processor that may run it. At least one may.
  std::vector<std::optional<double>> times;
  /// The earlier tasks that it depends on.
  std::vector<Edge> needs = {};
};

struct Slot {
  int processor = 0;
  double start = 0;
  double end = 0;
  /// Its mean time plus the longest path from it to the end.
  double rank = 0;
};

/// In falling rank, gives each task the processor where it would end first, in an idle gap if one fits.
/// If processors do not `overlap`, one task runs at a time, and each goes where its transfers and its own
/// time add up to the least.
std::vector<Slot> schedule(std::span<const Task> tasks, bool overlap = true);

}  // namespace hr::heft
