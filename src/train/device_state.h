#pragma once

#include <unordered_map>

#include "base/device_memory.h"

namespace hr::train {

/// Copies on a device of the weights and the optimizer's state. Either all the copies are current or all the
/// host's tensors are, and they are transferred only when the other side is needed.
class DeviceState {
 public:
  /// Takes the memory now. Throws Error if there is too little.
  void add(const Tensor& host, DeviceMemory& device);

  /// Before plans run.
  void to_device();
  /// Before the host's tensors are read or written.
  void to_host();

  /// The address that plans read: that of its copy, if it has one.
  const void* address_of(const Tensor& host) const;
  void fill_with_zeros(Tensor& host);

 private:
  struct Mirror {
    Tensor host;
    Tensor device;
  };
  /// By the host's address.
  std::unordered_map<const void*, Mirror> mirrors_;
  bool is_on_device_ = false;
};

}  // namespace hr::train
