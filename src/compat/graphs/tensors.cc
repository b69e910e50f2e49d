#include "compat/graphs/tensors.h"

#include <algorithm>
#include <cstring>

#include "base/memory.h"
#include "base/shape.h"
#include "compat/acl/streams.h"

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
const TypeRow& type_row(const Key& key, Field TypeRow::*field) {
  const TypeRow* row = std::ranges::find(kTypes, key, field);
  if (row == std::end(kTypes))
    refuse(ACL_ERROR_GE_DATATYPE_INVALID, "the data type ", key,
           " is not supported; use DT_BOOL or a float or integer type of 8 to 64 bits");
  return *row;
}

struct Keeper {
  Tensor tensor;
  void operator()(const void*) const {}
};

template <class Byte>
std::shared_ptr<Byte> shared_memory(const Tensor& tensor) {
  return {static_cast<Byte*>(const_cast<void*>(tensor.data())), Keeper{tensor}};
}

}  // namespace

DType dtype_from(int64_t code) { return type_row(code, &TypeRow::code).dtype; }
ge::DataType code_of(DType dtype) { return type_row(dtype, &TypeRow::dtype).code; }
DType dtype_called(const std::string& name) { return type_row(name, &TypeRow::name).dtype; }

bool Memory::is_ours() const { return std::get_deleter<Keeper>(owner) != nullptr; }

Memory memory_of(const ge::Tensor& tensor) {
  return {tensor.GetData(), tensor.GetSize(), Access::state(tensor)->data};
}

Memory memory_of(const gert::Tensor& tensor) {
  return {tensor.GetAddr(), tensor.GetSize(), Access::data(tensor.GetTensorData())};
}

TensorSpec spec_of(const ge::TensorDesc& desc) {
  const Shape sizes = desc.GetShape().GetDims();
  TensorSpec spec = {"", dtype_from(desc.GetDataType())};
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
  Shape shape;
  for (const Dim& dim : spec.shape.value_or(std::vector<Dim>(1))) {
    if (!dim.size) fail<InputError>("it is ", describe(spec), ", but all its sizes must be known");
    shape.push_back(*dim.size);
  }
  return shape;
}

Tensor view_of(DType dtype, Shape shape, Memory memory) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    fail<InputError>("it has shape ", shape, ", but all its sizes must be known");
  const size_t bytes = checked_size(shape) * size_of(dtype);
  if (bytes > 0 && memory.address == nullptr) fail<InputError>("its data is a null pointer");
  memory.bytes = std::min(memory.bytes, room_at(memory.address));
  if (bytes > memory.bytes)
    fail<InputError>("it has ", memory.bytes, " bytes, but ", dtype, " ", shape, " takes ", bytes);
  return Tensor::writable_view(dtype, std::move(shape), memory.address, std::move(memory.owner));
}

Tensor view_of(const ge::Tensor& tensor) {
  const ge::TensorDesc& desc = Access::state(tensor)->desc;
  return view_of(dtype_from(desc.GetDataType()), Access::dims(Access::shape(desc)), memory_of(tensor));
}

Tensor view_of(const gert::Tensor& tensor) {
  // Programs often fill in only one of the two shapes.
  const gert::Shape& shape =
      tensor.GetStorageShape().IsScalar() ? tensor.GetOriginShape() : tensor.GetStorageShape();
  return view_of(dtype_from(tensor.GetDataType()), Access::dims(shape), memory_of(tensor));
}

Tensor aligned_zeros(DType dtype, Shape shape, uint32_t alignment) {
  if (alignment < 32 || alignment > 1024 || (alignment & (alignment - 1)) != 0)
    fail<InputError>("the alignment is ", alignment, ", but must be a power of two from 32 to 1024");
  size_t bytes = checked_size(shape) * size_of(dtype), room = bytes + alignment;
  const std::shared_ptr<std::byte> block = allocate(room);
  void* start = block.get();
  std::memset(std::align(alignment, bytes, start, room), 0, bytes);
  return Tensor::writable_view(dtype, std::move(shape), start, block);
}

void assign(ge::Tensor& target, const Tensor& tensor, bool keeps_memory) {
  auto& state = *Access::state(target);
  state.desc.SetDataType(code_of(tensor.dtype()));
  Access::dims(Access::shape(state.desc)) = tensor.shape();
  if (!keeps_memory) state.data = shared_memory<uint8_t>(tensor), state.size = tensor.byte_size();
}

void assign(gert::Tensor& target, const Tensor& tensor, bool keeps_memory) {
  // Its size must go on telling how much room there is.
  target.SetSize(keeps_memory ? target.GetSize() : tensor.byte_size());
  target.SetDataType(code_of(tensor.dtype()));
  Access::dims(target.MutableOriginShape()) = Access::dims(target.MutableStorageShape()) = tensor.shape();
  if (!keeps_memory) Access::data(target.MutableTensorData()) = shared_memory<void>(tensor);
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

int GetSizeByDataType(DataType type) {
  const TypeRow* row = std::ranges::find(kTypes, type, &TypeRow::code);
  return row == std::end(kTypes) ? -1 : static_cast<int>(hr::size_of(row->dtype));
}

graphStatus Tensor::SetData(const uint8_t* data, size_t size) {
  return guarded("Tensor::SetData", [&] {
    const auto copy = std::reinterpret_pointer_cast<uint8_t>(hr::allocate(size));
    if (size > 0) std::memcpy(copy.get(), &not_null(data, "the data"), size);
    state_->data = copy, state_->size = size;
  });
}

graphStatus Tensor::SetData(uint8_t* data, size_t size, const DeleteFunc& deleter) {
  return guarded("Tensor::SetData", [&] {
    state_->data.reset(
        &not_null(data, "the data"), deleter ? deleter : [](uint8_t*) {});
    state_->size = size;
  });
}

}  // namespace ge
