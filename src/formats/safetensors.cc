#include "formats/safetensors.h"

#include <cstring>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/shape.h"
#include "formats/json.h"

namespace hr {
namespace {

constexpr const char* kMetadata = "__metadata__";

Tensor read_tensor(const Json& entry, std::string_view data) {
  const std::string type = entry.at("dtype");
  if (type != "F32" && type != "F64") fail<InputError>("it holds a tensor of type ", printable(type));
  const DType dtype = type == "F32" ? DType::kFloat32 : DType::kFloat64;
  Shape shape;
  for (const Json& size : entry.at("shape")) shape.push_back(whole_number(size));
  const Json& offsets = entry.at("data_offsets");
  const uint64_t begin = whole_number(offsets.at(0)), end = whole_number(offsets.at(1));
  if (begin > end || end > data.size() || end - begin != checked_size(shape) * size_of(dtype))
    fail<InputError>("it is cut off or damaged");
  return Tensor::view(dtype, shape, data.data() + begin).clone();
}

}  // namespace

Safetensors read_safetensors(const std::filesystem::path& path) {
  const FileBytes file(path);
  const std::string_view bytes = file.bytes();
  uint64_t length = 0;
  if (bytes.size() < 10 || bytes[8] != '{') fail<InputError>("it is not a safetensors file");
  std::memcpy(&length, bytes.data(), 8);
  if (length > bytes.size() - 8) fail<InputError>("it is cut off or damaged");
  Safetensors contents;
  try {
    const Json header = parse_json(bytes.substr(8, length));
    for (const auto& [name, entry] : header.items()) {
      if (name == kMetadata) contents.metadata = entry;
      if (name != kMetadata) contents.tensors[name] = read_tensor(entry, bytes.substr(8 + length));
    }
  } catch (const Json::exception& error) {
    fail<InputError>("its header is damaged: ", printable(error.what()));
  } catch (const ShapeError& error) {
    fail<InputError>("its header is damaged: ", error.what());
  }
  file.check_read_whole();
  return contents;
}

void write_safetensors(const std::filesystem::path& path, const Safetensors& contents) {
  Json header = {{kMetadata, contents.metadata}};
  std::vector<const Tensor*> order;
  size_t at = 0;
  // The wider type first, so that all are aligned.
  for (const DType dtype : {DType::kFloat64, DType::kFloat32}) {
    for (const auto& [name, tensor] : contents.tensors) {
      if (tensor.dtype() != dtype) continue;
      header[name] = {{"dtype", dtype == DType::kFloat32 ? "F32" : "F64"},
                      {"shape", tensor.shape()},
                      {"data_offsets", {at, at + tensor.byte_size()}}};
      at += order.emplace_back(&tensor)->byte_size();
    }
  }
  HR_ASSERT(order.size() == contents.tensors.size());
  std::string text = to_text(header);
  text.resize(round_up(std::ssize(text), 8), ' ');
  const uint64_t length = text.size();
  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof(length)});
  file.write(text);
  for (const Tensor* tensor : order) file.write(bytes_in(*tensor));
  file.commit();
}

}  // namespace hr
