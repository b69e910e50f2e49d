#include "headrace/tensor.h"

#include <cstring>

#include "base/device_memory.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"

namespace hr {
namespace {

struct DTypeInfo {
  std::string_view name;
  size_t size;
};

// In the order of DType.
constexpr DTypeInfo kDTypes[] = {{"float32", 4},
                                 {"float64", 8},
                                 {"float16", 2},
                                 {"bfloat16", 2},
                                 {"int8", 1},
                                 {"int16", 2},
                                 {"int32", 4},
                                 {"int64", 8},
                                 {"uint8", 1},
                                 {"uint16", 2},
                                 {"uint32", 4},
                                 {"uint64", 8},
                                 {"bool", 1},
                                 {"int4", 1},
                                 {"uint4", 1},
                                 {"int2", 1},
                                 {"uint2", 1},
                                 {"float8_e4m3fn", 1},
                                 {"float8_e4m3fnuz", 1},
                                 {"float8_e5m2", 1},
                                 {"float8_e5m2fnuz", 1},
                                 {"float8_e8m0fnu", 1},
                                 {"float6_e2m3fn", 1},
                                 {"float6_e3m2fn", 1},
                                 {"float4_e2m1fn", 1}};

}  // namespace

std::string_view name_of(DType dtype) { return kDTypes[static_cast<int>(dtype)].name; }
size_t size_of(DType dtype) { return kDTypes[static_cast<int>(dtype)].size; }

DType dtype_named(std::string_view name) {
  std::vector<std::string_view> known;
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return static_cast<DType>(known.size());
    known.push_back(info.name);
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
  Tensor tensor = view(dtype, std::move(shape), kDTypes);  // Any address will do until the size is checked.
  std::shared_ptr<std::byte> memory = allocate(tensor.byte_size());
  tensor.writable_ = true;
  tensor.data_ = memory.get();
  tensor.owner_ = std::move(memory);
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor = empty(dtype, std::move(shape));
  std::memset(tensor.data_, 0, tensor.byte_size());
  return tensor;
}

void* Tensor::mutable_data() {
  if (!writable_) fail<InputError>("this tensor is read-only; clone() it to get one that can be written");
  return expect_host(), data_;
}

std::string_view Tensor::device() const { return device_ == nullptr ? "cpu" : device_->name(); }

void Tensor::refuse_access() const {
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
