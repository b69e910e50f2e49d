// Reads a model in any of the formats, which its contents tell apart.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph_def.h"

namespace hr {

/// `details` gets what a TFLite or circle file or a package holds besides its graph. Throws FileError or
/// ModelError, and InputError for an unknown signature.
GraphDef read_model(const std::filesystem::path& path, const std::string& signature,
                    nlohmann::ordered_json* details = nullptr);
/// Copies what it needs from `bytes`.
GraphDef read_model_bytes(std::string_view bytes, const std::string& signature);
/// The other files that the model at `path` consists of, as far as it can be read.
std::vector<std::filesystem::path> parts_of_model(const std::filesystem::path& path);

}  // namespace hr
