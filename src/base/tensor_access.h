// For code that keeps or replaces a caller's tensors.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "headrace/tensor.h"

namespace hr {

/// Who else can write a tensor's memory.
struct TensorAccess {
  /// A read-only tensor that owns its memory is taken at its word.
  static bool may_change(const Tensor& tensor) { return tensor.writable_ || tensor.owner_ == nullptr; }
  static bool is_sole_owner(const Tensor& tensor) { return tensor.owner_.use_count() == 1; }
};

/// The tensor in `datum`, or the tensors of its sequence, to be replaced.
inline std::span<Tensor> tensors_in(Datum& datum) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) return {tensor, 1};
  if (auto* sequence = std::get_if<std::vector<Tensor>>(&datum)) return *sequence;
  return {};
}

}  // namespace hr
