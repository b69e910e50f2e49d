// The files that an ONNX model keeps its weights in: where they may be, and how they are replaced.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "base/file.h"

namespace hr::onnx {

/// Opens a model's data files. With links followed, each must be inside the model's folder or, if the model
/// is a link, the folder that it leads to. The Hugging Face cache links both files into one folder.
class ExternalData {
 public:
  using Files = std::map<std::filesystem::path, std::shared_ptr<const FileBytes>>;

  explicit ExternalData(std::filesystem::path model) : model_(std::move(model)) {}

  /// Throws ModelError or FileError.
  std::shared_ptr<const FileBytes> open(const std::string& location);
  /// All that were asked for, by their real paths.
  const Files& files() const { return files_; }

 private:
  std::filesystem::path model_;
  Files files_;
  std::map<std::string, std::shared_ptr<const FileBytes>> by_location_;
};

/// Gives the bytes of a model whose weights are at `location`, and writes those to `data` if that is given.
using ModelEncoder = std::function<std::string(const std::string& location, AtomicFile* data)>;

/// The file that `save_with_data` puts the weights in.
std::filesystem::path data_path_for(const std::filesystem::path& model);
/// Whenever it fails or is killed, `path` opens as the old model or as the new one.
void save_with_data(const std::filesystem::path& path, const ModelEncoder& encode);

}  // namespace hr::onnx
