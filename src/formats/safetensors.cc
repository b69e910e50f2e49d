// A file holds the length of its header, the header in JSON, and the tensors' bytes.
#include "formats/safetensors.h"

#include <nlohmann/json.hpp>

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/shape.h"
#include "formats/json.h"

namespace hr {
namespace {

constexpr const char* kMetadataKey = "__metadata__";

// A header has a key for each tensor. `Json` keeps its keys in order, and so would search them one by one.
using SortedJson = nlohmann::json;

[[noreturn]] void refuse_damaged_tensors() { fail<InputError>("it is cut off or damaged"); }

uint64_t size_in_header(const SortedJson& json) {
  if (!json.is_number_unsigned()) fail<InputError>("its header is damaged: a size is not a whole number");
  return json.get<uint64_t>();
}

// The result points into `data`.
Tensor view_of_entry(const SortedJson& entry, std::string_view data) {
  const std::string type = entry.at("dtype");
  if (type != "F32" && type != "F64") fail<InputError>("it holds a tensor of type ", printable(type));
  const DType dtype = type == "F32" ? DType::kFloat32 : DType::kFloat64;
  Shape shape;
  for (const SortedJson& size : entry.at("shape"))
    shape.push_back(static_cast<int64_t>(size_in_header(size)));
  const SortedJson& offsets = entry.at("data_offsets");
  const uint64_t begin = size_in_header(offsets.at(0));
  const uint64_t end = size_in_header(offsets.at(1));
  if (begin > end || end > data.size() || end - begin != checked_size(shape) * size_of(dtype))
    refuse_damaged_tensors();
  return Tensor::view(dtype, shape, data.data() + begin);
}

Safetensors decode_safetensors(std::string_view header_text, std::string_view data) {
  // The most that parsing makes of one byte, which is an opening bracket.
  constexpr size_t kMaxBytesPerCharacter = 80;
  expect_room(header_text.size() * kMaxBytesPerCharacter);
  const SortedJson header = SortedJson::parse(header_text);
  Safetensors contents;
  size_t copied_bytes = 0;
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) {
      contents.metadata = entry;
      continue;
    }
    const Tensor stored = view_of_entry(entry, data);
    // Tensors that overlap could make a small file fill the memory.
    copied_bytes += stored.byte_size();
    if (copied_bytes > data.size()) refuse_damaged_tensors();
    contents.tensors[name] = stored.clone();
  }
  return contents;
}

}  // namespace

Safetensors read_safetensors(const std::filesystem::path& path) {
  const FileBytes file(path);
  uint64_t header_size = 0;
  if (file.bytes().size() < sizeof(header_size) + 2 || file.bytes()[sizeof(header_size)] != '{')
    fail<InputError>("it is not a safetensors file");
  std::memcpy(&header_size, file.bytes().data(), sizeof(header_size));
  const std::string_view rest = file.bytes().substr(sizeof(header_size));
  if (header_size > rest.size()) refuse_damaged_tensors();
  try {
    Safetensors contents = decode_safetensors(rest.substr(0, header_size), rest.substr(header_size));
    file.check_read_whole();
    return contents;
  } catch (const SortedJson::exception& error) {
    fail<InputError>("its header is damaged: ", printable(error.what()));
  } catch (const ShapeError& error) {
    fail<InputError>("its header is damaged: ", error.what());
  }
}

void write_safetensors(const std::filesystem::path& path, const Safetensors& contents) {
  // Joined as text, since `Json` would compare each new key with all the others.
  std::string header = join("{", to_text(kMetadataKey), ":", to_text(contents.metadata));
  std::vector<const Tensor*> stored;
  size_t offset = 0;
  // The wider type first, so that all are aligned.
  for (const DType dtype : {DType::kFloat64, DType::kFloat32}) {
    for (const auto& [name, tensor] : contents.tensors) {
      if (tensor.dtype() != dtype) continue;
      const Json entry = {{"dtype", dtype == DType::kFloat32 ? "F32" : "F64"},
                          {"shape", tensor.shape()},
                          {"data_offsets", {offset, offset + tensor.byte_size()}}};
      header += join(",", to_text(name), ":", to_text(entry));
      stored.push_back(&tensor);
      offset += tensor.byte_size();
    }
  }
  HR_ASSERT(stored.size() == contents.tensors.size());
  header += '}';
  header.resize(round_up(std::ssize(header), sizeof(double)), ' ');

  const uint64_t header_size = header.size();
  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&header_size), sizeof(header_size)});
  file.write(header);
  for (const Tensor* tensor : stored) file.write(bytes_in(*tensor));
  file.commit();
}

}  // namespace hr
