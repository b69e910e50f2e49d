// What a language model's files hold, whichever their format.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/stored_tensor.h"
#include "graph/graph_def.h"
#include "headrace/language_model.h"
#include "language/models/architecture.h"
#include "text/vocabulary.h"

namespace hr::language {

struct ChatTemplate {
  /// Empty if the model has none.
  std::string source;
  /// Such as "bos_token".
  std::map<std::string, std::string> token_names;
};

struct ModelFiles {
  Architecture architecture;
  /// Under GGUF's names.
  StoredTensors tensors;
  /// An exported decoder, in place of the tensors.
  std::optional<GraphDef> exported;

  /// Without one, the model works on ids alone.
  std::optional<text::Vocabulary> vocabulary;
  ChatTemplate chat;
  /// The tokens that end an answer.
  TokenIds stops;
  /// Only its settings for sampling.
  GenerateOptions sampling;
};

// These throw FileError or ModelError.
ModelFiles read_gguf_model(const std::filesystem::path& path);
ModelFiles read_model_folder(const std::filesystem::path& folder);

// The parts of a folder.

/// From a config.json.
Architecture read_hugging_face_architecture(const Settings& config);
StoredTensors read_hugging_face_tensors(const std::filesystem::path& folder, const Architecture& architecture,
                                        bool ties_embedding);

/// Throws ModelError unless Headrace reads the type of this tensor.
const ir::EncodingTraits& form_of(const StoredTensor& tensor, std::string_view name);
/// All its values.
std::vector<float> values_of(const StoredTensor& tensor, std::string_view name);

}  // namespace hr::language
