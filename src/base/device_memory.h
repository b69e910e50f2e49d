#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "headrace/tensor.h"

namespace hr {

/// Memory that the host cannot read. It outlives all tensors.
class DeviceMemory {
 public:
  virtual std::string_view name() const = 0;
  /// Throws Error if there is too little.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  /// Either side may be on the host. It returns when the copy is done.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void clear(void* memory, size_t bytes) = 0;
  /// Calls `action` with this device as the thread's current one, as other libraries see it.
  virtual void while_current(const std::function<void()>& action) = 0;

  /// In all of these, null stands for the host.
  static DeviceMemory* of(const Tensor& tensor) { return tensor.device_; }
  /// `view`, whose address is really one of this device's.
  static Tensor adopt(DeviceMemory* device, Tensor view) {
    view.device_ = device;
    return view;
  }
  static Tensor empty(DeviceMemory* device, DType dtype, Shape shape);
  /// `tensor` itself if it is there already.
  static Tensor to_device(DeviceMemory* device, const Tensor& tensor);

 protected:
  ~DeviceMemory() = default;
};

/// The address of a tensor on any device. Throws InputError if it is read-only.
void* writable_address(Tensor& tensor);
/// Between tensors of one size, wherever they are.
void copy_elements(Tensor& to, const Tensor& from);

}  // namespace hr
