#include "formats/model_file.h"

#include <fcntl.h>

#include <memory>
#include <optional>

#include "base/fail.h"
#include "base/file.h"
#include "base/paths.h"
#include "formats/json.h"
#include "formats/onnx.h"
#include "formats/sniff.h"
#include "formats/tensorflow.h"
#include "formats/tflite/package.h"
#include "headrace/interrupt.h"

namespace hr {
namespace {

GraphDef read_package(const tflite::Package& package, const std::string& signature, Json* details) {
  if (details != nullptr) *details = package.describe();
  return package.translate(signature);
}

// What a model that comes from a file is read from. Both are null for one that is only in memory.
struct ModelStorage {
  std::shared_ptr<const FileBytes> file;
  onnx::ExternalData* external_data = nullptr;
};

void refuse_signature(const std::string& signature, std::string_view format) {
  if (!signature.empty()) fail<InputError>(format, " has no signatures, so leave out ", quote(signature));
}

GraphDef decode_model(std::string_view bytes, const ModelStorage& storage, const std::string& signature,
                      Json* details) {
  if (tflite::File::recognises(bytes)) {
    const tflite::File model(storage.file ? tflite::Contents::of_file(storage.file)
                                          : tflite::Contents::of_text(std::string(bytes)));
    if (details != nullptr) *details = describe(model);
    return translate(model, model.signature(signature));
  }
  if (bytes.starts_with("PK\x03\x04")) {
    if (const std::optional<tflite::Package> package = tflite::Package::of_zip(bytes))
      return read_package(*package, signature, details);
  }
  if (is_tensorflow_graph(bytes)) {
    refuse_signature(signature, "a TensorFlow graph");
    if (details != nullptr) *details = {{"format", "tensorflow"}};
    return read_tensorflow(bytes, storage.file);
  }
  GraphDef graph = storage.file ? read_onnx(storage.file, *storage.external_data) : read_onnx_bytes(bytes);
  refuse_signature(signature, "an ONNX model");
  return graph;
}

// Nothing if a save replaced the model meanwhile, since the data that was read may be the new model's.
std::optional<GraphDef> try_read_file(const std::filesystem::path& path, onnx::ExternalData& data,
                                      const std::string& signature, Json* details) {
  const Descriptor held(open(path.c_str(), O_PATH | O_CLOEXEC));
  const auto was_replaced = [&] {
    return !data.files().empty() && held.is_open() && !is_still_at(held.get(), path);
  };
  const auto file = std::make_shared<const FileBytes>(path);
  try {
    GraphDef graph = decode_model(file->bytes(), {file, &data}, signature, details);
    file->check_unchanged();
    for (const auto& [name, part] : data.files()) part->check_unchanged();
    if (was_replaced()) return std::nullopt;
    return graph;
  } catch (const Error&) {
    if (was_replaced()) return std::nullopt;
    file->check_unchanged();
    rethrow_at(quote(path.native()));
  }
}

std::vector<std::filesystem::path> files_of_package(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  const Json details = tflite::Package::of_folder(folder).describe();
  for (const Json& model : details["models"]) files.push_back(folder / model["path"].get<std::string>());
  for (const auto& entry : std::filesystem::directory_iterator(folder / "metadata"))
    files.push_back(entry.path());
  return files;
}

}  // namespace

GraphDef read_model(const std::filesystem::path& path, const std::string& signature, Json* details) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    try {
      if (std::filesystem::exists(path / "saved_model.pb", ignored)) fail<ModelError>(kSavedModelAdvice);
      return read_package(tflite::Package::of_folder(path), signature, details);
    } catch (const Error&) {
      rethrow_at(quote(path.native()));
    }
  }
  constexpr int kMaxAttempts = 100;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    onnx::ExternalData data(path);
    if (std::optional<GraphDef> graph = try_read_file(path, data, signature, details))
      return std::move(*graph);
    InterruptScope::poll();
  }
  fail<ModelError>(quote(path.native()), " is replaced faster than it can be read; open it once it is saved");
}

GraphDef read_model_bytes(std::string_view bytes, const std::string& signature) {
  return decode_model(bytes, {}, signature, /*details=*/nullptr);
}

std::vector<std::filesystem::path> parts_of_model(const std::filesystem::path& path) {
  onnx::ExternalData data(path);
  try {
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) return files_of_package(path);
    // A pipe can be read only once.
    if (!std::filesystem::is_regular_file(path, ignored)) return {};
    const auto file = std::make_shared<const FileBytes>(path);
    if (!tflite::File::recognises(file->bytes())) read_onnx(file, data);
  } catch (const Error&) {
    // Opening the model says what is wrong with it.
  }
  std::vector<std::filesystem::path> parts;
  for (const auto& [name, part] : data.files()) parts.push_back(name);
  return parts;
}

}  // namespace hr
