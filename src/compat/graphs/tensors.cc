#include "compat/graphs/tensors.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/memory.h"
#include "base/shape.h"
#include "compat/acl/memory.h"
#include "compat/common/access.h"
#include "compat/common/status.h"

namespace hr::compat {
namespace {

struct TypeRow {
  ge::DataType code;
  DType dtype;
  std::string_view name;
};

constexpr TypeRow kTypes[] = {
    {ge::DT_FLOAT, DType::kFloat32, "DT_FLOAT"},  {ge::DT_FLOAT16, DType::kFloat16, "DT_FLOAT16"},
    {ge::DT_BF16, DType::kBFloat16, "DT_BF16"},   {ge::DT_DOUBLE, DType::kFloat64, "DT_DOUBLE"},
    {ge::DT_INT8, DType::kInt8, "DT_INT8"},       {ge::DT_INT16, DType::kInt16, "DT_INT16"},
    {ge::DT_INT32, DType::kInt32, "DT_INT32"},    {ge::DT_INT64, DType::kInt64, "DT_INT64"},
    {ge::DT_UINT8, DType::kUInt8, "DT_UINT8"},    {ge::DT_UINT16, DType::kUInt16, "DT_UINT16"},
    {ge::DT_UINT32, DType::kUInt32, "DT_UINT32"}, {ge::DT_UINT64, DType::kUInt64, "DT_UINT64"},
    {ge::DT_BOOL, DType::kBool, "DT_BOOL"}};

template <class Key, class Field>
const TypeRow& find_type(const Key& key, Field TypeRow::*field) {
  const TypeRow* row = std::ranges::find(kTypes, key, field);
  if (row == std::end(kTypes))
    fail_with_status(ACL_ERROR_GE_DATATYPE_INVALID, "the data type ", key,
                     " is not supported; use DT_BOOL or a float or integer type of 8 to 64 bits");
  return *row;
}

/// A shared_ptr's deleter that keeps a tensor alive. Its type also marks the memory as Headrace's.
struct TensorOwner {
  Tensor tensor;
  void operator()(const void*) const {}
};

template <class Byte>
std::shared_ptr<Byte> shared_memory(const Tensor& tensor) {
  return {static_cast<Byte*>(const_cast<void*>(tensor.data())), TensorOwner{tensor}};
}

void set_type_and_shapes(gert::Tensor& target, const Tensor& tensor) {
  target.SetDataType(code_of(tensor.dtype()));
  Access::dims(target.MutableOriginShape()) = tensor.shape();
  Access::dims(target.MutableStorageShape()) = tensor.shape();
}

}  // namespace

DType dtype_from_code(int64_t code) { return find_type(code, &TypeRow::code).dtype; }
ge::DataType code_of(DType dtype) { return find_type(dtype, &TypeRow::dtype).code; }
DType dtype_from_name(const std::string& name) { return find_type(name, &TypeRow::name).dtype; }

bool TensorMemory::is_from_earlier_run() const { return std::get_deleter<TensorOwner>(owner) != nullptr; }

TensorMemory memory_of(const ge::Tensor& tensor) {
  return {tensor.GetData(), tensor.GetSize(), Access::state(tensor)->data};
}

TensorMemory memory_of(const gert::Tensor& tensor) {
  return {tensor.GetAddr(), tensor.GetSize(), Access::data(tensor.GetTensorData())};
}

TensorSpec spec_of(const ge::TensorDesc& desc) {
  const Shape sizes = desc.GetShape().GetDims();
  TensorSpec spec = {"", dtype_from_code(desc.GetDataType())};
  if (sizes == Shape{ge::UNKNOWN_DIM_NUM}) return spec;
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < ge::UNKNOWN_DIM; }))
    fail<InputError>("the shape ", sizes, " has a negative size other than -1");
  spec.shape.emplace(sizes.begin(), sizes.end());
  return spec;
}

TensorSpec spec_of(const Tensor& tensor) {
  return {"", tensor.dtype(), std::vector<Dim>(tensor.shape().begin(), tensor.shape().end())};
}

Shape fixed_shape(const TensorSpec& spec) {
  const auto is_known = [](const Dim& dim) { return dim.size.has_value(); };
  if (!spec.shape || !std::ranges::all_of(*spec.shape, is_known))
    fail<InputError>("it is ", describe(spec), ", but all its sizes must be known");
  Shape shape;
  for (const Dim& dim : *spec.shape) shape.push_back(*dim.size);
  return shape;
}

Tensor view_of(DType dtype, Shape shape, TensorMemory memory) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    fail<InputError>("it has shape ", shape, ", but all its sizes must be known");
  const size_t needed = checked_size(shape) * size_of(dtype);
  if (needed > 0) check_not_null(memory.address, "its data");
  const size_t available = std::min(memory.bytes, bytes_left_at(memory.address));
  if (needed > available)
    fail<InputError>("it has ", available, " bytes, but ", dtype, " ", shape, " takes ", needed);
  return Tensor::writable_view(dtype, std::move(shape), memory.address, std::move(memory.owner));
}

Tensor view_of(const ge::Tensor& tensor) {
  const ge::TensorDesc& desc = Access::state(tensor)->desc;
  return view_of(dtype_from_code(desc.GetDataType()), Access::dims(Access::shape(desc)), memory_of(tensor));
}

Tensor view_of(const gert::Tensor& tensor) {
  // Programs often fill in only one of the two shapes.
  const gert::Shape& shape =
      tensor.GetStorageShape().IsScalar() ? tensor.GetOriginShape() : tensor.GetStorageShape();
  return view_of(dtype_from_code(tensor.GetDataType()), Access::dims(shape), memory_of(tensor));
}

Tensor aligned_zeros(DType dtype, Shape shape, uint32_t alignment) {
  if (alignment < 32 || alignment > 1024 || !std::has_single_bit(alignment))
    fail<InputError>("the alignment is ", alignment, ", but must be a power of two from 32 to 1024");
  const size_t bytes = checked_size(shape) * size_of(dtype);
  size_t capacity = bytes + alignment;
  const std::shared_ptr<std::byte> block = allocate(capacity);
  void* start = block.get();
  std::align(alignment, bytes, start, capacity);
  std::memset(start, 0, bytes);
  return Tensor::writable_view(dtype, std::move(shape), start, block);
}

void copy_description(ge::Tensor& target, const Tensor& tensor) {
  ge::TensorDesc& desc = Access::state(target)->desc;
  desc.SetDataType(code_of(tensor.dtype()));
  Access::dims(Access::shape(desc)) = tensor.shape();
}

void copy_description(gert::Tensor& target, const Tensor& tensor) {
  // A size that was never set follows from the shape, but it must go on telling how large the memory is.
  target.SetSize(target.GetSize());
  set_type_and_shapes(target, tensor);
}

void share_tensor(ge::Tensor& target, const Tensor& tensor) {
  copy_description(target, tensor);
  Access::state(target)->data = shared_memory<uint8_t>(tensor);
  Access::state(target)->size = tensor.byte_size();
}

void share_tensor(gert::Tensor& target, const Tensor& tensor) {
  set_type_and_shapes(target, tensor);
  target.SetSize(tensor.byte_size());
  Access::data(target.MutableTensorData()) = shared_memory<void>(tensor);
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

int GetSizeByDataType(DataType type) {
  const TypeRow* row = std::ranges::find(kTypes, type, &TypeRow::code);
  return row == std::end(kTypes) ? -1 : static_cast<int>(hr::size_of(row->dtype));
}

graphStatus Tensor::SetData(const uint8_t* data, size_t size) {
  return catch_errors("Tensor::SetData", [&] {
    const auto copy = std::reinterpret_pointer_cast<uint8_t>(hr::allocate(size));
    if (size > 0) {
      check_not_null(data, "the data");
      std::memcpy(copy.get(), data, size);
    }
    state_->data = copy;
    state_->size = size;
  });
}

graphStatus Tensor::SetData(uint8_t* data, size_t size, const DeleteFunc& deleter) {
  return catch_errors("Tensor::SetData", [&] {
    check_not_null(data, "the data");
    const DeleteFunc do_nothing = [](uint8_t*) {};
    state_->data.reset(data, deleter ? deleter : do_nothing);
    state_->size = size;
  });
}

}  // namespace ge
