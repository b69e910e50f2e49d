#include "train/device_state.h"

#include <cstring>

namespace hr::train {

void DeviceState::add(const Tensor& host, DeviceMemory& device) {
  mirrors_[host.data()] = {host, DeviceMemory::empty(&device, host.dtype(), host.shape())};
}

void DeviceState::to_device() {
  if (is_on_device_) return;
  for (auto& [address, mirror] : mirrors_) copy_elements(mirror.device, mirror.host);
  is_on_device_ = true;
}

void DeviceState::to_host() {
  if (!is_on_device_) return;
  for (auto& [address, mirror] : mirrors_) copy_elements(mirror.host, mirror.device);
  is_on_device_ = false;
}

const void* DeviceState::address_of(const Tensor& host) const {
  const auto found = mirrors_.find(host.data());
  if (found == mirrors_.end() || host.size() == 0) return host.data();
  return found->second.device.address();
}

void DeviceState::fill_with_zeros(Tensor& host) {
  const auto found = mirrors_.find(host.data());
  if (is_on_device_ && found != mirrors_.end()) {
    Tensor& copy = found->second.device;
    DeviceMemory::of(copy)->clear(writable_address(copy), host.byte_size());
  } else {
    std::memset(host.mutable_data(), 0, host.byte_size());
  }
}

}  // namespace hr::train
