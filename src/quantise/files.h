// The files that quantising reads and writes.
#pragma once

#include <cstdint>
#include <filesystem>

#include "graph/graph_def.h"

namespace hr::quantise {

/// Throws InputError if writing `output` would destroy a part of `source`, which may be empty. Throws
/// FileError if it cannot be written.
void check_output(const std::filesystem::path& output, const std::filesystem::path& source);

/// The size of the model at `path`, with all its parts. If that is no regular file, the size that the graph
/// would have in one.
int64_t bytes_of(const GraphDef& graph, const std::filesystem::path& path);

}  // namespace hr::quantise
