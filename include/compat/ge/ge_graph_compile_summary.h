#pragma once

#include "graph/tensor.h"

namespace ge {

/// Sizes and shapes are known only for a static graph. "Const" memory is the weights, and "feature" memory
/// is the arena, all of which can be refreshed.
class HR_API CompiledGraphSummary {
 public:
  bool IsStatic() const { return is_static_; }
  Status GetConstMemorySize(size_t& size) const { return give(weight_bytes_, size); }
  Status GetFeatureMemorySize(size_t& size) const { return give(arena_bytes_, size); }
  Status GetRefreshableFeatureMemorySize(size_t& size) const { return give(arena_bytes_, size); }
  Status GetFixedFeatureMemorySize(size_t& size) const { return size = 0, SUCCESS; }
  Status GetFeatureMemoryBaseRefreshable(bool& is_refreshable) const {
    return is_refreshable = is_refreshable_, SUCCESS;
  }
  Status GetStreamNum(size_t& count) const { return count = 1, SUCCESS; }
  Status GetEventNum(size_t& count) const { return count = 0, SUCCESS; }
  Status GetOutputShapes(std::vector<Shape>& shapes) const { return give(shapes_, shapes); }
  Status GetOutputDtypes(std::vector<DataType>& types) const { return types = types_, SUCCESS; }
  /// No output ever shares an input's memory.
  Status GetIOIndexesWithSameAddr(std::vector<std::pair<uint32_t, uint32_t>>& pairs) const {
    return pairs.clear(), SUCCESS;
  }

 private:
  friend struct hr::compat::Access;
  static Status refuse_dynamic();
  template <class T>
  Status give(const T& known, T& wanted) const {
    return is_static_ ? (wanted = known, SUCCESS) : refuse_dynamic();
  }

  bool is_static_ = false, is_refreshable_ = false;
  size_t weight_bytes_ = 0, arena_bytes_ = 0;
  std::vector<Shape> shapes_;
  std::vector<DataType> types_;
};

using CompiledGraphSummaryPtr = std::shared_ptr<CompiledGraphSummary>;

}  // namespace ge
