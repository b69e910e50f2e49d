#pragma once

#include <span>
#include <variant>
#include <vector>

#include "base/tensor_access.h"
#include "headrace/tensor.h"

namespace hr {

/// Refers to a tensor, to a sequence, to maps or to nothing, like a Datum. Copying a tensor allocates its
/// shape, so a run passes its inputs around as these.
class DatumRef {
 public:
  DatumRef() = default;
  explicit DatumRef(const Tensor& tensor) : tensor_(&tensor) {}
  explicit DatumRef(const Datum& datum)
      : tensor_(std::get_if<Tensor>(&datum)),
        sequence_(std::get_if<std::vector<Tensor>>(&datum)),
        map_(std::get_if<Map>(&datum)) {}

  /// Null unless it is one.
  const Tensor* tensor() const { return tensor_; }
  const std::vector<Tensor>* sequence() const { return sequence_; }
  const Map* map() const { return map_; }

  /// The tensor, or the sequence's tensors.
  std::span<const Tensor> tensors() const {
    if (tensor_ != nullptr) return {tensor_, 1};
    if (sequence_ != nullptr) return *sequence_;
    return {};
  }

  /// It shares the tensors' memory.
  Datum to_datum() const {
    if (tensor_ != nullptr) return *tensor_;
    if (sequence_ != nullptr) return *sequence_;
    if (map_ != nullptr) return *map_;
    return {};
  }

 private:
  const Tensor* tensor_ = nullptr;
  const std::vector<Tensor>* sequence_ = nullptr;
  const Map* map_ = nullptr;
};

}  // namespace hr
