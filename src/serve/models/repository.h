// Triton's model repository: NAME/VERSION/model.onnx, and optionally NAME/config.pbtxt.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <vector>

#include "serve/models/model_endpoint.h"

namespace hr::serve {

struct VersionedModel {
  /// The file of each version that is to be served.
  std::map<int64_t, std::filesystem::path> files;
  ModelTuning tuning;
};

/// Whether it is one model's folder.
bool has_versions(const std::filesystem::path& folder);
/// The folders of a repository's models, by name.
std::vector<std::filesystem::path> model_folders_in(const std::filesystem::path& repository);
/// Throws ModelError if its configuration asks for what would change the answers and is not supported.
VersionedModel read_versioned_model(const std::filesystem::path& folder);

}  // namespace hr::serve
