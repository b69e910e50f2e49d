#include "headrace/tensor.h"

#include <cstring>

#include "base/device_memory.h"
#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"

namespace hr {

std::string_view name_of(DType dtype) { return traits(dtype).name; }
size_t size_of(DType dtype) { return ceil_div(traits(dtype).bits, 8); }

DType dtype_named(std::string_view name) {
  std::vector<std::string_view> known;
  for (const DType dtype : all_dtypes()) {
    if (name_of(dtype) == name) return dtype;
    if (dtype != DType::kStringId) known.push_back(name_of(dtype));
  }
  fail<InputError>(quote(name), " is not a tensor element type; use one of ", known);
}

Tensor Tensor::view(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  Tensor tensor;
  try {
    tensor.size_ = checked_size(shape);
  } catch (const ShapeError& error) {
    throw InputError(error.what());
  }
  if (data == nullptr && tensor.size_ > 0)
    fail<InputError>("a tensor of shape ", shape, " has a null address");
  tensor.dtype_ = dtype;
  tensor.writable_ = false;
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::writable_view(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner) {
  Tensor tensor = view(dtype, std::move(shape), data, std::move(owner));
  tensor.writable_ = true;
  return tensor;
}

Tensor Tensor::empty(DType dtype, Shape shape) {
  // Any address will do until the size is checked.
  Tensor tensor = view(dtype, std::move(shape), &dtype);
  tensor.writable_ = true;
  if (dtype == DType::kString) {
    expect_room(tensor.byte_size());
    auto strings = std::make_shared<std::vector<std::string>>(tensor.size_);
    tensor.data_ = strings->data();
    tensor.owner_ = std::move(strings);
    return tensor;
  }
  std::shared_ptr<std::byte> memory = allocate(tensor.byte_size());
  tensor.data_ = memory.get();
  tensor.owner_ = std::move(memory);
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor = empty(dtype, std::move(shape));
  if (dtype != DType::kString) std::memset(tensor.data_, 0, tensor.byte_size());
  return tensor;
}

void Tensor::expect_writable() const {
  if (!writable_) fail<InputError>("this tensor is read-only; clone() it to get one that can be written");
}

void* Tensor::mutable_data() {
  expect_writable();
  return const_cast<void*>(data());
}

std::string_view Tensor::device() const { return device_ == nullptr ? "cpu" : device_->name(); }

void Tensor::refuse_access() const {
  if (dtype_ == DType::kString) fail<InputError>("a tensor of strings was given where numbers are needed");
  fail<InputError>("this tensor is on ", quote(device()),
                   R"(; to("cpu") gives a copy that can be read here)");
}

Tensor Tensor::clone() const {
  Tensor copy = DeviceMemory::empty(device_, dtype_, shape_);
  copy_elements(copy, *this);
  return copy;
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor result = view(dtype_, std::move(shape), data_, owner_);
  result.expect_size(size_);
  result.writable_ = writable_;
  result.device_ = device_;
  return result;
}

Tensor Tensor::read_only() const {
  Tensor result = *this;
  result.writable_ = false;
  return result;
}

void Tensor::expect_dtype(DType dtype) const {
  if (dtype != dtype_) fail<InputError>("the tensor holds ", dtype_, ", but was read as ", dtype);
}

void Tensor::expect_size(size_t size) const {
  if (size != static_cast<size_t>(size_)) {
    fail<InputError>("shape ", shape_, " holds ", size_, " elements, but there are ", size);
  }
}

}  // namespace hr
