// Who else can write a tensor's memory, for code that keeps the tensor after its caller has gone on.
#pragma once

#include "headrace/tensor.h"

namespace hr {

struct TensorAccess {
  /// A read-only tensor that owns its memory is taken at its word.
  static bool may_change(const Tensor& tensor) { return tensor.writable_ || tensor.owner_ == nullptr; }
  static bool is_sole_owner(const Tensor& tensor) { return tensor.owner_.use_count() == 1; }
};

}  // namespace hr
