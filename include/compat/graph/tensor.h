#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "graph/types.h"

namespace hr {
namespace compat {

/// -1 if it is unknown.
inline int64_t count_elements(const std::vector<int64_t>& dims) {
  int64_t count = 1;
  for (const int64_t size : dims) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return -1;
  }
  return count;
}

}  // namespace compat
}  // namespace hr

namespace ge {

/// A size of -1 is unknown, and {-2} is an unknown rank.
class Shape {
 public:
  Shape() = default;
  explicit Shape(std::vector<int64_t> dims) : dims_(std::move(dims)) {}
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}

  std::vector<int64_t> GetDims() const { return dims_; }
  size_t GetDimNum() const { return dims_.size() == 1 && dims_[0] == UNKNOWN_DIM_NUM ? 0 : dims_.size(); }
  int64_t GetDim(size_t axis) const { return axis < dims_.size() ? dims_[axis] : 0; }
  graphStatus SetDim(size_t axis, int64_t size) {
    if (axis >= dims_.size()) return GRAPH_FAILED;
    dims_[axis] = size;
    return GRAPH_SUCCESS;
  }
  /// The number of elements, or -1 if it is unknown. For a shape without axes it is 0, though a scalar has
  /// one.
  int64_t GetShapeSize() const { return dims_.empty() ? 0 : hr::compat::count_elements(dims_); }

 private:
  friend struct hr::compat::Access;
  std::vector<int64_t> dims_;
};

/// Headrace has no private layouts, so the origin's shape and format are the tensor's own.
class TensorDesc {
 public:
  TensorDesc() = default;
  explicit TensorDesc(Shape shape, Format format = FORMAT_ND, DataType type = DT_FLOAT)
      : shape_(std::move(shape)), format_(format), type_(type) {}

  Shape GetShape() const { return shape_; }
  void SetShape(const Shape& shape) { shape_ = shape; }
  Shape GetOriginShape() const { return shape_; }
  void SetOriginShape(const Shape& shape) { shape_ = shape; }
  Format GetFormat() const { return format_; }
  void SetFormat(Format format) { format_ = format; }
  Format GetOriginFormat() const { return format_; }
  void SetOriginFormat(Format format) { format_ = format; }
  DataType GetDataType() const { return type_; }
  void SetDataType(DataType type) { type_ = type; }
  Placement GetPlacement() const { return placement_; }
  void SetPlacement(Placement placement) { placement_ = placement; }
  /// These two are only kept for the program: Headrace takes both from the shape.
  int64_t GetSize() const { return size_; }
  void SetSize(int64_t bytes) { size_ = bytes; }
  int64_t GetRealDimCnt() const { return rank_; }
  void SetRealDimCnt(int64_t rank) { rank_ = rank; }

 private:
  friend struct hr::compat::Access;
  Shape shape_;
  Format format_ = FORMAT_ND;
  DataType type_ = DT_FLOAT;
  Placement placement_ = kPlacementHost;
  int64_t size_ = 0;
  int64_t rank_ = 0;
};

/// Copies refer to the same tensor.
class HR_API Tensor {
 public:
  using DeleteFunc = std::function<void(uint8_t*)>;

  Tensor() : Tensor(TensorDesc()) {}
  explicit Tensor(TensorDesc desc) : state_(std::make_shared<State>()) { state_->desc = std::move(desc); }
  /// Both copy the bytes.
  Tensor(const TensorDesc& desc, const uint8_t* data, size_t size) : Tensor(desc) { SetData(data, size); }
  Tensor(const TensorDesc& desc, const std::vector<uint8_t>& data) : Tensor(desc, data.data(), data.size()) {}
  // There is no move, so that no tensor is ever without a state.
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;

  TensorDesc GetTensorDesc() const { return state_->desc; }
  graphStatus SetTensorDesc(const TensorDesc& desc) {
    state_->desc = desc;
    return GRAPH_SUCCESS;
  }
  DataType GetDataType() const { return state_->desc.GetDataType(); }
  uint8_t* GetData() const { return state_->data.get(); }
  /// In bytes.
  size_t GetSize() const { return state_->size; }

  graphStatus SetData(const uint8_t* data, size_t size);
  graphStatus SetData(const std::vector<uint8_t>& data) { return SetData(data.data(), data.size()); }
  /// Does not copy. `deleter` is called when nothing uses the memory any more.
  graphStatus SetData(uint8_t* data, size_t size, const DeleteFunc& deleter);
  Tensor Clone() const { return {state_->desc, GetData(), GetSize()}; }

 private:
  friend struct hr::compat::Access;
  struct State {
    TensorDesc desc;
    std::shared_ptr<uint8_t> data;
    size_t size = 0;
  };
  std::shared_ptr<State> state_;
};

}  // namespace ge
