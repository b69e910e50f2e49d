#include "formats/gguf.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"
#include "formats/sniff.h"

namespace hr {
namespace {

enum class GgufValue : uint8_t {
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kUInt32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUInt64,
  kInt64,
  kFloat64,
};

// For a message about a type that Headrace does not read.
std::string name_of_other_type(uint32_t number) {
  static constexpr std::pair<uint32_t, std::string_view> kNames[] = {
      {9, "Q8_1"},    {10, "Q2_K"},    {11, "Q3_K"},  {15, "Q8_K"},  {16, "IQ2_XXS"},
      {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"}, {22, "IQ2_S"},
      {23, "IQ4_XS"}, {24, "I8"},      {25, "I16"},   {26, "I32"},   {27, "I64"},
      {28, "F64"},    {29, "IQ1_M"},   {34, "TQ1_0"}, {35, "TQ2_0"}, {39, "MXFP4"}};
  for (const auto& [known, name] : kNames) {
    if (known == number) return std::string(name);
  }
  return join("number ", number);
}

class GgufParser {
 public:
  explicit GgufParser(const std::filesystem::path& path)
      : file_(std::make_shared<const FileBytes>(path)), rest_(file_->bytes()) {}

  Gguf parse() {
    read_signature();
    const uint64_t tensor_count = read_count(/*least_bytes_each=*/24);
    const uint64_t key_count = read_count(/*least_bytes_each=*/13);
    nlohmann::json metadata = nlohmann::json::object();
    for (uint64_t i = 0; i < key_count; ++i) {
      const std::string key(read_text());
      if (metadata.contains(key)) fail<ModelError>("it has the key ", quote(key), " twice");
      metadata[key] = read_value(read_value_type(), /*depth=*/0);
    }
    Gguf gguf = {.metadata = Settings(std::move(metadata), "its metadata")};

    std::vector<Record> records;
    for (uint64_t i = 0; i < tensor_count; ++i) records.push_back(read_record());
    const std::string_view data = aligned_rest(gguf.metadata["general.alignment"]);
    size_t used_bytes = 0;
    for (Record& record : records) {
      used_bytes += find_bytes(record, data);
      // Tensors that overlap could make a small file fill the memory.
      if (used_bytes > data.size()) fail<ModelError>("it is damaged: its tensors overlap");
      if (!gguf.tensors.emplace(record.name, std::move(record.tensor)).second)
        fail<ModelError>("it has tensor ", quote(record.name), " twice");
    }
    file_->check_unchanged();
    return gguf;
  }

 private:
  struct Record {
    std::string name;
    StoredTensor tensor;
    uint64_t offset;
  };

  [[noreturn]] static void refuse_cut_off() {
    fail<ModelError>("it is cut off or damaged; download it again");
  }

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) refuse_cut_off();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  uint64_t read_count(uint64_t least_bytes_each) {
    const auto count = read<uint64_t>();
    if (count > rest_.size() / least_bytes_each) refuse_cut_off();
    return count;
  }

  std::string_view read_text() { return take(read<uint64_t>()); }

  void read_signature() {
    if (!rest_.starts_with("GGUF")) {
      const bool is_download_mistake =
          rest_.empty() || rest_.starts_with("version ") || rest_.starts_with("<");
      const std::optional<std::string_view> other = sniff_other_format(rest_);
      if (other && is_download_mistake) fail<ModelError>(*other);
      fail<ModelError>("it is not a GGUF file; for safetensors or ONNX, give the model's folder");
    }
    take(4);
    const auto version = read<uint32_t>();
    if (version != 2 && version != 3)
      fail<ModelError>("it has GGUF version ", version,
                       ", but Headrace reads 2 and 3, in little-endian order");
  }

  GgufValue read_value_type() {
    const auto type = read<uint32_t>();
    if (type > static_cast<uint32_t>(GgufValue::kFloat64))
      fail<ModelError>("it is damaged: its metadata has a value of type ", type);
    return static_cast<GgufValue>(type);
  }

  nlohmann::json read_value(GgufValue type, int depth) {
    switch (type) {
      case GgufValue::kUInt8: return read<uint8_t>();
      case GgufValue::kInt8: return read<int8_t>();
      case GgufValue::kUInt16: return read<uint16_t>();
      case GgufValue::kInt16: return read<int16_t>();
      case GgufValue::kUInt32: return read<uint32_t>();
      case GgufValue::kInt32: return read<int32_t>();
      case GgufValue::kUInt64: return read<uint64_t>();
      case GgufValue::kInt64: return read<int64_t>();
      case GgufValue::kFloat32: return read<float>();
      case GgufValue::kFloat64: return read<double>();
      case GgufValue::kBool: return read<uint8_t>() != 0;
      case GgufValue::kString: return read_text();
      case GgufValue::kArray: break;
    }
    return read_array(depth);
  }

  nlohmann::json read_array(int depth) {
    constexpr int kMaxDepth = 8;
    constexpr uint64_t kMaxItems = 1 << 24;
    if (depth == kMaxDepth) fail<ModelError>("it is damaged: its metadata is nested too deeply");
    const GgufValue type = read_value_type();
    const uint64_t count = read_count(/*least_bytes_each=*/1);
    items_ += count;
    if (items_ > kMaxItems) fail<ModelError>("its metadata has more than ", kMaxItems, " values");
    nlohmann::json::array_t items;
    items.reserve(count);
    for (uint64_t i = 0; i < count; ++i) items.push_back(read_value(type, depth + 1));
    return items;
  }

  Record read_record() {
    constexpr uint32_t kMaxAxes = 4;
    Record record = {.name = std::string(read_text())};
    const auto rank = read<uint32_t>();
    if (rank > kMaxAxes)
      fail<ModelError>("it is damaged: tensor ", quote(record.name), " has ", rank, " axes");
    Shape shape(rank);
    // The file lists the innermost first.
    for (auto size = shape.rbegin(); size != shape.rend(); ++size) *size = read<int64_t>();
    checked_size(shape);
    const auto type = read<uint32_t>();
    const ir::EncodingTraits* form = ir::find_encoding(type);
    record.tensor = {.form = form,
                     .type_name = form != nullptr ? std::string(form->name) : name_of_other_type(type),
                     .shape = std::move(shape),
                     .file = file_};
    record.offset = read<uint64_t>();
    return record;
  }

  std::string_view aligned_rest(const Settings& alignment) const {
    const int64_t bytes = alignment.count(32);
    if (!std::has_single_bit(static_cast<uint64_t>(bytes))) alignment.refuse("must be a power of two");
    const size_t start = round_up(rest_.data() - file_->bytes().data(), bytes);
    return file_->bytes().substr(std::min(start, file_->bytes().size()));
  }

  // Gives their number.
  static size_t find_bytes(Record& record, std::string_view data) {
    StoredTensor& tensor = record.tensor;
    if (tensor.form == nullptr) return 0;
    const int64_t depth = tensor.shape.empty() ? 1 : tensor.shape.back();
    if (depth % tensor.form->block_size != 0) {
      fail<ModelError>("it is damaged: tensor ", quote(record.name), " has rows of ", depth,
                       ", which are not whole blocks of ", tensor.type_name);
    }
    const size_t size = row_bytes(tensor.form->encoding, product(tensor.shape));
    if (record.offset > data.size() || size > data.size() - record.offset) refuse_cut_off();
    tensor.bytes = data.substr(record.offset, size);
    return size;
  }

  std::shared_ptr<const FileBytes> file_;
  std::string_view rest_;
  uint64_t items_ = 0;
};

std::string ending_of_part(int64_t index, int64_t parts) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, parts);
}

Gguf read_all_parts(const std::filesystem::path& path, const Settings& metadata) {
  const int64_t parts = metadata["split.count"].count();
  const int64_t own_index = std::clamp<int64_t>(metadata["split.no"].integer(), 0, parts);
  const std::string ending = ending_of_part(own_index, parts);
  if (!path.native().ends_with(ending))
    fail<ModelError>("it is one of ", parts, " files, so its name must end with ", quote(ending));
  const std::string stem = path.native().substr(0, path.native().size() - ending.size());
  Gguf whole;
  for (int64_t index = 0; index < parts; ++index) {
    const std::string name = stem + ending_of_part(index, parts);
    try {
      Gguf part = GgufParser(name).parse();
      if (part.metadata["split.no"].integer() != index)
        part.metadata["split.no"].refuse(join("must be ", index));
      if (index == 0) whole.metadata = part.metadata;
      whole.tensors.merge(part.tensors);
      if (!part.tensors.empty()) fail<ModelError>("it repeats tensor ", quote(part.tensors.begin()->first));
    } catch (const ModelError&) {
      rethrow_at(join("its part ", quote(name)));
    }
  }
  return whole;
}

}  // namespace

Gguf read_gguf(const std::filesystem::path& path) {
  Gguf gguf = GgufParser(path).parse();
  return gguf.metadata["split.count"].integer(0) > 1 ? read_all_parts(path, gguf.metadata) : gguf;
}

}  // namespace hr
