#include "formats/model_file.h"

#include "base/fail.h"
#include "formats/onnx.h"
#include "formats/tflite/package.h"

namespace hr {
namespace {

GraphDef read_package(const tflite::Package& package, const std::string& signature, Json* details) {
  if (details != nullptr) *details = package.describe();
  return package.translate(signature);
}

// `file` holds the bytes, if they come from one.
GraphDef read(std::string_view bytes, const std::shared_ptr<const FileBytes>& file,
              const std::filesystem::path& folder, const std::string& signature, Json* details) {
  if (tflite::File::recognises(bytes)) {
    const tflite::File model(file ? tflite::Contents::of_file(file)
                                  : tflite::Contents::of_text(std::string(bytes)));
    if (details != nullptr) *details = describe(model);
    return translate(model, model.signature(signature));
  }
  if (const auto package = bytes.starts_with("PK\x03\x04") ? tflite::Package::of_zip(bytes) : std::nullopt)
    return read_package(*package, signature, details);
  GraphDef graph = file ? read_onnx(file, folder) : read_onnx_bytes(bytes);
  if (!signature.empty())
    fail<InputError>("an ONNX model has no signatures, so leave out ", quote(signature));
  return graph;
}

}  // namespace

GraphDef read_model(const std::filesystem::path& path, const std::string& signature, Json* details) {
  std::error_code error;
  const auto file =
      std::filesystem::is_directory(path, error) ? nullptr : std::make_shared<const FileBytes>(path);
  try {
    return file ? read(file->bytes(), file, path.parent_path(), signature, details)
                : read_package(tflite::Package::of_folder(path), signature, details);
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

GraphDef read_model_bytes(std::string_view bytes, const std::string& signature) {
  return read(bytes, nullptr, {}, signature, nullptr);
}

}  // namespace hr
