// Reads a frozen TensorFlow graph, which is a GraphDef message, as ONNX nodes.
#pragma once

#include <memory>
#include <string_view>

#include "base/file.h"
#include "graph/graph_def.h"

namespace hr {

bool is_tensorflow_graph(std::string_view bytes);
/// If `file` holds the bytes, the weights stay in it. Otherwise they are copied. Throws ModelError.
GraphDef read_tensorflow(std::string_view bytes, const std::shared_ptr<const FileBytes>& file);

}  // namespace hr
