// TensorFlow's element types and stored tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/file.h"
#include "graph/graph_def.h"

namespace hr::tensorflow {

/// Throws translation::Unsupported for a type that Headrace lacks.
DType dtype_from_tensorflow(int64_t code);

/// From a TensorProto message, which lies in `file` unless that is null. The result has no name.
WeightDef read_tensor(std::string_view message, const std::shared_ptr<const FileBytes>& file);

}  // namespace hr::tensorflow
