#pragma once

#include <filesystem>
#include <string_view>

#include "graph/graph_def.h"

namespace hr {

/// Large weights stay in the mapped file and its external data, which is in `folder`. Throws FileError or
/// ModelError.
GraphDef read_onnx(const std::shared_ptr<const FileBytes>& file, const std::filesystem::path& folder);
/// Copies what it needs from `bytes`.
GraphDef read_onnx_bytes(std::string_view bytes);

void write_onnx(const GraphDef& graph, const std::filesystem::path& path, bool external_data);
/// Throws ModelError if its weights are too large to stand inside.
std::string to_onnx_bytes(const GraphDef& graph);

}  // namespace hr
