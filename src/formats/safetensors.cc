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
#include "formats/sniff.h"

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

struct HeaderEntry {
  std::string name, type;
  Shape shape;
  std::string_view bytes;

  void expect_elements_of(DType dtype) const {
    if (bytes.size() != product(shape) * size_of(dtype)) refuse_damaged_tensors();
  }
};

struct SafetensorsHeader {
  std::map<std::string, std::string> metadata;
  std::vector<HeaderEntry> entries;
};

HeaderEntry read_header_entry(const std::string& name, const SortedJson& json, std::string_view data) {
  HeaderEntry entry = {.name = name, .type = json.at("dtype")};
  for (const SortedJson& size : json.at("shape"))
    entry.shape.push_back(static_cast<int64_t>(size_in_header(size)));
  checked_size(entry.shape);
  const SortedJson& offsets = json.at("data_offsets");
  const uint64_t begin = size_in_header(offsets.at(0));
  const uint64_t end = size_in_header(offsets.at(1));
  if (begin > end || end > data.size()) refuse_damaged_tensors();
  entry.bytes = data.substr(begin, end - begin);
  return entry;
}

SafetensorsHeader decode_header(std::string_view text, std::string_view data) {
  // The most that parsing makes of one byte, which is an opening bracket.
  constexpr size_t kMaxBytesPerCharacter = 80;
  expect_room(text.size() * kMaxBytesPerCharacter);
  const SortedJson json = SortedJson::parse(text);
  SafetensorsHeader header;
  size_t used_bytes = 0;
  for (const auto& [name, entry] : json.items()) {
    if (name == kMetadataKey) {
      header.metadata = entry;
      continue;
    }
    header.entries.push_back(read_header_entry(name, entry, data));
    // Tensors that overlap could make a small file fill the memory.
    used_bytes += header.entries.back().bytes.size();
    if (used_bytes > data.size()) refuse_damaged_tensors();
  }
  return header;
}

SafetensorsHeader read_safetensors_header(const FileBytes& file) {
  uint64_t header_size = 0;
  if (file.bytes().size() < sizeof(header_size) + 2 || file.bytes()[sizeof(header_size)] != '{')
    fail<InputError>("it is not a safetensors file");
  std::memcpy(&header_size, file.bytes().data(), sizeof(header_size));
  const std::string_view rest = file.bytes().substr(sizeof(header_size));
  if (header_size > rest.size()) refuse_damaged_tensors();
  try {
    return decode_header(rest.substr(0, header_size), rest.substr(header_size));
  } catch (const SortedJson::exception& error) {
    fail<InputError>("its header is damaged: ", printable(error.what()));
  } catch (const ShapeError& error) {
    fail<InputError>("its header is damaged: ", error.what());
  }
}

StoredTensor stored_tensor_of(const HeaderEntry& entry, const std::shared_ptr<const FileBytes>& file) {
  StoredTensor tensor = {.form = nullptr, .type_name = entry.type, .shape = entry.shape, .file = file};
  for (const ir::EncodingTraits& form : ir::kEncodings) {
    if (form.name != entry.type || !holds_floats(form.codes)) continue;
    entry.expect_elements_of(float_type_of(form.encoding));
    tensor.form = &form;
    tensor.bytes = entry.bytes;
  }
  return tensor;
}

}  // namespace

Safetensors read_safetensors(const std::filesystem::path& path) {
  const FileBytes file(path);
  SafetensorsHeader header = read_safetensors_header(file);
  Safetensors contents = {.metadata = std::move(header.metadata)};
  for (const HeaderEntry& entry : header.entries) {
    if (entry.type != "F32" && entry.type != "F64")
      fail<InputError>("it holds a tensor of type ", printable(entry.type));
    const DType dtype = entry.type == "F32" ? DType::kFloat32 : DType::kFloat64;
    entry.expect_elements_of(dtype);
    contents.tensors[entry.name] = Tensor::view(dtype, entry.shape, entry.bytes.data()).clone();
  }
  file.check_read_whole();
  return contents;
}

StoredTensors map_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const FileBytes>(path);
  StoredTensors tensors;
  try {
    for (const HeaderEntry& entry : read_safetensors_header(*file).entries)
      tensors.emplace(entry.name, stored_tensor_of(entry, file));
  } catch (const InputError& error) {
    const bool is_pointer = file->bytes().starts_with("version ");
    const std::string_view problem =
        is_pointer ? sniff_other_format(file->bytes()).value_or(error.what()) : error.what();
    fail<ModelError>(quote(path.filename().native()), ": ", problem);
  }
  file->check_unchanged();
  return tensors;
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
