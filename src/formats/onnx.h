// Reading and writing ONNX files.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "formats/onnx/external_data.h"
#include "graph/graph_def.h"

namespace hr {

/// Large weights stay in the mapped file and its external data. Throws FileError or ModelError.
GraphDef read_onnx(const std::shared_ptr<const FileBytes>& file, onnx::ExternalData& data);
/// Copies what it needs from `bytes`.
GraphDef read_onnx_bytes(std::string_view bytes);

/// Whether its weights are too large to stand inside an ONNX file.
bool needs_external_data(const GraphDef& graph);
/// With `external_data`, or if the graph needs it, the weights go to a file beside the model.
void write_onnx(const GraphDef& graph, const std::filesystem::path& path, bool external_data);
/// About the bytes that `write_onnx` would write.
size_t onnx_size_of(const GraphDef& graph);
/// Throws InputError if the name is that of a file in another format.
void check_onnx_name(const std::filesystem::path& path);
/// Throws ModelError if its weights are too large to stand inside.
std::string to_onnx_bytes(const GraphDef& graph);

}  // namespace hr
