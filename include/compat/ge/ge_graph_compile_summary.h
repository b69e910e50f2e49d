#pragma once

#include "graph/tensor.h"

namespace ge {

/// Sizes and shapes are known only for a static graph. "Const" memory is the weights, and "feature" memory
/// is the arena, all of which can be refreshed.
class HR_API CompiledGraphSummary {
 public:
  bool IsStatic() const { return is_static_; }
  Status GetConstMemorySize(size_t& size) const { return copy_if_static(weight_bytes_, size); }
  Status GetFeatureMemorySize(size_t& size) const { return copy_if_static(arena_bytes_, size); }
  Status GetRefreshableFeatureMemorySize(size_t& size) const { return copy_if_static(arena_bytes_, size); }
  Status GetFixedFeatureMemorySize(size_t& size) const {
    size = 0;
    return SUCCESS;
  }
  Status GetFeatureMemoryBaseRefreshable(bool& is_refreshable) const {
    is_refreshable = is_refreshable_;
    return SUCCESS;
  }
  Status GetStreamNum(size_t& count) const {
    count = 1;
    return SUCCESS;
  }
  Status GetEventNum(size_t& count) const {
    count = 0;
    return SUCCESS;
  }
  Status GetOutputShapes(std::vector<Shape>& shapes) const { return copy_if_static(shapes_, shapes); }
  Status GetOutputDtypes(std::vector<DataType>& types) const {
    types = types_;
    return SUCCESS;
  }
  /// No output ever shares an input's memory.
  Status GetIOIndexesWithSameAddr(std::vector<std::pair<uint32_t, uint32_t>>& pairs) const {
    pairs.clear();
    return SUCCESS;
  }

 private:
  friend struct hr::compat::Access;
  static Status refuse_dynamic();
  template <class T>
  Status copy_if_static(const T& known, T& wanted) const {
    if (!is_static_) return refuse_dynamic();
    wanted = known;
    return SUCCESS;
  }

  bool is_static_ = false;
  bool is_refreshable_ = false;
  size_t weight_bytes_ = 0;
  size_t arena_bytes_ = 0;
  std::vector<Shape> shapes_;
  std::vector<DataType> types_;
};

using CompiledGraphSummaryPtr = std::shared_ptr<CompiledGraphSummary>;

}  // namespace ge
