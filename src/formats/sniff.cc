#include "formats/sniff.h"

#include <algorithm>

namespace hr {

std::optional<std::string_view> sniff_other_format(std::string_view bytes) {
  const auto has = [&](size_t offset, std::string_view magic) {
    return bytes.size() >= offset && bytes.substr(offset).starts_with(magic);
  };
  const std::string_view text =
      bytes.substr(std::min(bytes.find_first_not_of(" \t\r\n\xEF\xBB\xBF"), bytes.size()));
  if (bytes.empty()) return "it is empty; download or export it again";
  if (has(0, "version https://git-lfs"))
    return "it is a Git LFS pointer; fetch the real file with `git lfs pull`";
  if (text.starts_with("<"))
    return "it is an HTML page; download the file itself, not the page that shows it";
  if (has(0, "PK\x03\x04"))
    return "it is a zip archive with no metadata/MANIFEST, such as a PyTorch checkpoint; export the model "
           "with torch.onnx.export";
  if (has(0, "\x80\x02") || has(0, "\x80\x04") || has(0, "\x80\x05")) {
    return "it is a pickle, such as a PyTorch checkpoint; export the model with torch.onnx.export";
  }
  if (has(4, std::string_view("\0\0\0\0{", 5)))
    return "it is a safetensors file, which has weights but no graph; export the model to ONNX";
  if (has(0, "\x08\x01\x12") && bytes.find("serve") != std::string_view::npos) return kSavedModelAdvice;
  if (text.starts_with("node {")) return "it is a TensorFlow graph as text; write it with as_text=False";
  if (has(0, "\x89HDF")) return "it is an HDF5 file, such as a Keras model; freeze it, or export it to ONNX";
  if (has(0, "GGUF")) return "it is a GGUF file; open it with LanguageModel, or with `headrace chat`";
  if (has(4, "ORTM"))
    return "it is in ONNX Runtime's own .ort format; use the .onnx file that it was made from";
  if (has(0, "\x93NUMPY")) return "it is a NumPy array";
  if (has(0, "\x1F\x8B")) return "it is compressed with gzip; unpack it first";
  if (text.starts_with("{")) return "it is JSON text";
  return std::nullopt;
}

}  // namespace hr
