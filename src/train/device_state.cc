#include "train/device_state.h"

#include <cstring>

namespace hr::train {

void DeviceState::add(const Tensor& original, DeviceMemory& device) {
  pairs_[original.data()] = {original, DeviceMemory::empty(&device, original.dtype(), original.shape())};
}

void DeviceState::to_device() {
  if (is_on_device_) return;
  for (auto& [address, pair] : pairs_) copy_elements(pair.twin, pair.original);
  is_on_device_ = true;
}

void DeviceState::to_host() {
  if (!is_on_device_) return;
  for (auto& [address, pair] : pairs_) copy_elements(pair.original, pair.twin);
  is_on_device_ = false;
}

const void* DeviceState::address_of(const Tensor& original) const {
  const auto pair = pairs_.find(original.data());
  return pair == pairs_.end() || original.size() == 0 ? original.data() : pair->second.twin.address();
}

void DeviceState::fill_with_zeros(Tensor& original) {
  const auto pair = is_on_device_ ? pairs_.find(original.data()) : pairs_.end();
  if (pair == pairs_.end()) return void(std::memset(original.mutable_data(), 0, original.byte_size()));
  DeviceMemory::of(pair->second.twin)->clear(writable_address(pair->second.twin), original.byte_size());
}

}  // namespace hr::train
