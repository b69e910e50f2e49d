// Heterogeneous earliest finish time (Topcuoglu, Hariri and Wu, 2002).
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace hr::heft {

struct Edge {
  int32_t from;
  /// If the two tasks are on different processors.
  double transfer;
};

struct Task {
  /// On each processor that may take it. There must be one.
  std::vector<std::optional<double>> times;
  /// From earlier tasks.
  std::vector<Edge> needs = {};
};

struct Slot {
  int processor = 0;
  double start = 0, end = 0;
  /// Its mean time, and the longest way on from it.
  double rank = 0;
};

/// In falling rank, gives each task the processor where it would end first, in an idle gap if one fits.
/// Unless processors `overlap`, one task runs at a time, so that it is the least transfer and run time.
std::vector<Slot> schedule(std::span<const Task> tasks, bool overlap = true);

}  // namespace hr::heft
