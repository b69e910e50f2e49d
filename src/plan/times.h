#pragma once

#include <map>
#include <optional>
#include <string>

#include "ir/program.h"

namespace hr {

/// What a time is filed under. Work of one kind takes about as long for the same size.
struct Work {
  /// Such as "cpu conv float32 [3, 3]".
  std::string kind;
  /// The FLOPs of a product, and the bytes of anything else.
  int64_t size;

  static Work of(const ir::Program& program, const ir::Node& node, bool on_device);
  static Work of_transfer(int64_t bytes, bool to_device) {
    return {to_device ? "to device" : "to host", bytes};
  }
};

/// Measured times of kernels and transfers, in microseconds.
struct Times {
  std::map<std::string, std::map<int64_t, double>> by_kind;

  /// A repeat is averaged with what is there.
  void add(const Work& work, double microseconds);
  void add(const Times& more);
  bool has(const Work& work) const;
  /// Interpolates between the nearest sizes. Below them all it is the smallest one's time, and above them all
  /// it grows in proportion to the size. Nothing if the kind has not been measured.
  std::optional<double> find(const Work& work) const;
};

}  // namespace hr
