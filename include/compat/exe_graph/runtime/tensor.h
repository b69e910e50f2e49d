// The tensor of the second version of the API, which usually borrows its memory.
#pragma once

#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "graph/tensor.h"

namespace gert {

class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}

  size_t GetDimNum() const { return dims_.size(); }
  void SetDimNum(size_t rank) { dims_.resize(rank); }
  int64_t GetDim(size_t axis) const { return axis < dims_.size() ? dims_[axis] : INT64_MIN; }
  void SetDim(size_t axis, int64_t size) { (*this)[axis] = size; }
  Shape& AppendDim(int64_t size) {
    dims_.push_back(size);
    return *this;
  }
  bool IsScalar() const { return dims_.empty(); }
  int64_t GetShapeSize() const { return hr::compat::count_elements(dims_); }
  int64_t operator[](size_t axis) const { return GetDim(axis); }
  int64_t& operator[](size_t axis) {
    if (axis >= dims_.size()) dims_.resize(axis + 1);
    return dims_[axis];
  }
  bool operator==(const Shape& other) const { return dims_ == other.dims_; }
  bool operator!=(const Shape& other) const { return dims_ != other.dims_; }

 private:
  friend struct hr::compat::Access;
  std::vector<int64_t> dims_;
};

class StorageShape {
 public:
  StorageShape() = default;
  StorageShape(Shape origin, Shape storage) : origin_(std::move(origin)), storage_(std::move(storage)) {}

  const Shape& GetOriginShape() const { return origin_; }
  const Shape& GetStorageShape() const { return storage_; }
  Shape& MutableOriginShape() { return origin_; }
  Shape& MutableStorageShape() { return storage_; }

 private:
  Shape origin_, storage_;
};

struct ExpandDimsType {};

class StorageFormat {
 public:
  StorageFormat() = default;
  StorageFormat(ge::Format origin, ge::Format storage, const ExpandDimsType&)
      : origin_(origin), storage_(storage) {}

  ge::Format GetOriginFormat() const { return origin_; }
  ge::Format GetStorageFormat() const { return storage_; }
  void SetOriginFormat(ge::Format format) { origin_ = format; }
  void SetStorageFormat(ge::Format format) { storage_ = format; }

 private:
  ge::Format origin_ = ge::FORMAT_ND;
  ge::Format storage_ = ge::FORMAT_ND;
};

enum TensorPlacement { kOnDeviceHbm = 0, kOnHost = 1 };
enum TensorOperateType { kGetTensorAddress, kFreeTensor, kPlusShareCount };
using TensorAddress = void*;
using TensorAddrManager = ge::graphStatus (*)(TensorAddress handle, TensorOperateType operation, void** out);

/// Borrows its memory, unless a manager is given. A manager is asked for the address, and in the end to free
/// it.
class TensorData {
 public:
  explicit TensorData(TensorAddress address = nullptr, TensorAddrManager manager = nullptr, size_t size = 0,
                      TensorPlacement placement = kOnHost)
      : size_(size), placement_(placement) {
    SetAddr(address, manager);
  }

  TensorAddress GetAddr() const { return data_.get(); }
  ge::graphStatus SetAddr(const void* address, TensorAddrManager manager) {
    void* const handle = const_cast<void*>(address);
    if (manager == nullptr || handle == nullptr) {
      // A pointer without an owner.
      data_ = {std::shared_ptr<void>(), handle};
      return ge::GRAPH_SUCCESS;
    }
    void* found = handle;
    const ge::graphStatus status = manager(handle, kGetTensorAddress, &found);
    data_.reset(status == ge::GRAPH_SUCCESS ? found : nullptr,
                [=](void*) { manager(handle, kFreeTensor, nullptr); });
    return status;
  }
  ge::graphStatus Free() { return SetAddr(nullptr, nullptr); }
  size_t GetSize() const { return size_; }
  void SetSize(size_t bytes) { size_ = bytes; }
  TensorPlacement GetPlacement() const { return placement_; }
  void SetPlacement(TensorPlacement placement) { placement_ = placement; }

 private:
  friend struct hr::compat::Access;
  std::shared_ptr<void> data_;
  size_t size_;
  TensorPlacement placement_;
};

/// Copies share its memory. One that has been given only memory has the type and shape that its graph
/// declares.
class Tensor {
 public:
  Tensor() = default;
  Tensor(StorageShape shape, const StorageFormat& format, TensorPlacement placement, ge::DataType type,
         TensorAddress address, TensorAddrManager manager = nullptr)
      : shape_(std::move(shape)),
        format_(format),
        type_(type),
        has_type_(true),
        data_(address, manager, 0, placement) {}
  Tensor(StorageShape shape, const StorageFormat& format, ge::DataType type)
      : Tensor(std::move(shape), format, kOnHost, type, nullptr) {}

  void* GetAddr() const { return data_.GetAddr(); }
  template <class T>
  T* GetData() const {
    return static_cast<T*>(GetAddr());
  }
  void SetData(TensorData&& data) { data_ = std::move(data); }
  const TensorData& GetTensorData() const { return data_; }
  TensorData& MutableTensorData() { return data_; }
  /// In bytes: as it was set, or else as the shape implies.
  size_t GetSize() const {
    if (data_.GetSize() > 0) return data_.GetSize();
    const int64_t count = GetShapeSize();
    const int64_t element_bytes = ge::GetSizeByDataType(type_);
    if (count < 0 || element_bytes < 0) return 0;
    return static_cast<size_t>(count) * static_cast<size_t>(element_bytes);
  }
  void SetSize(size_t bytes) { data_.SetSize(bytes); }

  int64_t GetShapeSize() const { return GetStorageShape().GetShapeSize(); }
  const StorageShape& GetShape() const { return shape_; }
  StorageShape& GetShape() { return shape_; }
  const Shape& GetStorageShape() const { return shape_.GetStorageShape(); }
  const Shape& GetOriginShape() const { return shape_.GetOriginShape(); }
  Shape& MutableStorageShape() { return shape_.MutableStorageShape(); }
  Shape& MutableOriginShape() { return shape_.MutableOriginShape(); }

  const StorageFormat& GetFormat() const { return format_; }
  StorageFormat& MutableFormat() { return format_; }
  ge::Format GetStorageFormat() const { return format_.GetStorageFormat(); }
  ge::Format GetOriginFormat() const { return format_.GetOriginFormat(); }
  void SetStorageFormat(ge::Format format) { format_.SetStorageFormat(format); }
  void SetOriginFormat(ge::Format format) { format_.SetOriginFormat(format); }
  ge::DataType GetDataType() const { return type_; }
  void SetDataType(ge::DataType type) {
    type_ = type;
    has_type_ = true;
  }
  TensorPlacement GetPlacement() const { return data_.GetPlacement(); }
  void SetPlacement(TensorPlacement placement) { data_.SetPlacement(placement); }

 private:
  friend struct hr::compat::Access;
  StorageShape shape_;
  StorageFormat format_;
  ge::DataType type_ = ge::DT_FLOAT;
  bool has_type_ = false;
  TensorData data_;
};

}  // namespace gert
