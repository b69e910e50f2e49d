#include "base/device_memory.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.h"

namespace hr {

Tensor DeviceMemory::empty(DeviceMemory* device, DType dtype, Shape shape) {
  if (device == nullptr) return Tensor::empty(dtype, std::move(shape));
  if (dtype == DType::kString) fail<InputError>("strings cannot be on a GPU; leave them on the host");
  // Any address will do until the size is checked.
  const std::shared_ptr<void> memory = device->allocate(Tensor::view(dtype, shape, device).byte_size());
  return adopt(device, Tensor::writable_view(dtype, std::move(shape), memory.get(), memory));
}

Tensor DeviceMemory::to_device(DeviceMemory* device, const Tensor& tensor) {
  if (of(tensor) == device) return tensor;
  Tensor copy = empty(device, tensor.dtype(), tensor.shape());
  copy_elements(copy, tensor);
  return copy;
}

void* writable_address(Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return tensor.mutable_values<std::string>().data();
  DeviceMemory* const device = DeviceMemory::of(tensor);
  return device == nullptr ? tensor.mutable_data() : DeviceMemory::adopt(nullptr, tensor).mutable_data();
}

void copy_elements(Tensor& to, const Tensor& from) {
  if (from.dtype() == DType::kString) {
    std::ranges::copy(from.values<std::string>(), to.mutable_values<std::string>().begin());
    return;
  }
  void* const address = writable_address(to);
  DeviceMemory* const device = DeviceMemory::of(to.is_on_host() ? from : to);
  if (from.size() == 0) return;
  // Each device waits only for its own work.
  if (!from.is_on_host() && DeviceMemory::of(from) != device)
    return copy_elements(to, DeviceMemory::to_device(nullptr, from));
  if (device == nullptr) {
    std::memcpy(address, from.data(), from.byte_size());
  } else {
    device->copy(address, from.address(), from.byte_size());
  }
}

}  // namespace hr
