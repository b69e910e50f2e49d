#pragma once

#include <map>

#include "base/device_memory.h"

namespace hr::train {

/// Twins on a device of the weights and the optimizer's state. Either all the twins are current or all the
/// originals are, and they cross only when the other side is needed.
class DeviceState {
 public:
  /// Takes the memory now. Throws Error if there is too little.
  void add(const Tensor& original, DeviceMemory& device);

  /// Before plans run.
  void to_device();
  /// Before the originals are read or written.
  void to_host();

  /// Its twin's, if it has one.
  const void* address_of(const Tensor& original) const;
  void fill_with_zeros(Tensor& original);

 private:
  struct Pair {
    Tensor original, twin;
  };
  std::map<const void*, Pair> pairs_;
  bool is_on_device_ = false;
};

}  // namespace hr::train
