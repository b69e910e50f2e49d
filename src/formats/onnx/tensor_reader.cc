#include "formats/onnx/tensor_reader.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/bytes.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/numbers.h"
#include "base/packed_bits.h"
#include "base/shape.h"
#include "formats/onnx/fields.h"
#include "formats/proto_reader.h"

namespace hr::onnx {
namespace {

// Lowering reads shapes and other small tensors at every new input size, long after the file may
// have been overwritten, so those are copied.
constexpr size_t kLargestCopied = 16 << 10;

struct TensorProto {
  std::string name;
  Shape shape;
  int64_t type = 0;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
  std::map<std::string, std::string> entries;
  bool is_external = false;
};

void read_entry(ProtoReader entry, std::map<std::string, std::string>& entries) {
  std::string key;
  std::string value;
  while (entry.next()) {
    if (entry.field() == EntryField::kKey) key = entry.string();
    if (entry.field() == EntryField::kValue) value = entry.string();
  }
  entries[key] = value;
}

TensorProto parse_tensor(ProtoReader in) {
  TensorProto proto;
  while (in.next()) {
    switch (in.field()) {
      case TensorField::kName: proto.name = in.string(); break;
      case TensorField::kDims: in.numbers(proto.shape); break;
      case TensorField::kDataType: proto.type = in.number(); break;
      case TensorField::kRawData: proto.raw = in.bytes(); break;
      case TensorField::kFloatData: in.numbers(proto.floats); break;
      case TensorField::kDoubleData: in.numbers(proto.doubles); break;
      case TensorField::kStringData: proto.strings.push_back(in.string()); break;
      case TensorField::kInt32Data:
      case TensorField::kInt64Data:
      case TensorField::kUInt64Data: in.numbers(proto.integers); break;
      case TensorField::kExternalData: read_entry(ProtoReader(in.bytes()), proto.entries); break;
      case TensorField::kDataLocation: proto.is_external = in.number() == kExternalLocation; break;
      default: break;
    }
  }
  return proto;
}

// Whether each listed integer is a byte of packed elements.
bool lists_packed_bytes(DType dtype) { return bits_of(dtype) <= 4; }

size_t count_listed_values(const TensorProto& proto, DType dtype) {
  if (dtype == DType::kFloat32) return proto.floats.size();
  if (dtype == DType::kFloat64) return proto.doubles.size();
  if (dtype == DType::kString) return proto.strings.size();
  return proto.integers.size();
}

// The smaller floats are listed by their bits.
DType type_of_listed_integers(DType dtype) {
  if (is_half(dtype)) return DType::kUInt16;
  return is_float(dtype) ? DType::kUInt8 : dtype;
}

// For a tensor that lists its values in fields such as float_data, and not as raw bytes.
Tensor from_typed_fields(const TensorProto& proto, DType dtype, size_t count) {
  const size_t listed = count_listed_values(proto, dtype);
  const size_t needed = lists_packed_bytes(dtype) ? packed_size(dtype, count) : count;
  if (listed != needed)
    fail<ModelError>("shape ", proto.shape, " needs ", needed, " values, but it has ", listed);
  if (dtype == DType::kFloat32) return Tensor::of(proto.floats, proto.shape);
  if (dtype == DType::kFloat64) return Tensor::of(proto.doubles, proto.shape);
  if (dtype == DType::kString) return Tensor::of(proto.strings, proto.shape);
  if (lists_packed_bytes(dtype))
    return unpack_bits(dtype, proto.shape, std::string(proto.integers.begin(), proto.integers.end()));
  Tensor tensor = Tensor::empty(dtype, proto.shape);
  convert(DType::kInt64, proto.integers.data(), type_of_listed_integers(dtype), tensor.mutable_data(),
          tensor.size());
  return tensor;
}

size_t size_in_entry(const std::map<std::string, std::string>& entries, const std::string& key,
                     size_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::optional<size_t> number = parse_number<size_t>(found->second);
  if (!number) fail<ModelError>("its ", key, " is ", quote(found->second), ", not a number");
  return *number;
}

}  // namespace

TensorReader::StoredBytes TensorReader::find_external_bytes(const Entries& entries, size_t size) {
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  if (!model_)
    fail<ModelError>("its data is in ", quote(location),
                     "; open the model by its path, so that this can be found");
  const std::shared_ptr<const FileBytes> file = data_->open(location);
  const size_t offset = size_in_entry(entries, "offset", 0);
  const size_t length = size_in_entry(entries, "length", size);
  const std::string_view bytes = file->bytes();
  if (offset > bytes.size() || length > bytes.size() - offset) {
    fail<ModelError>("it needs ", length, " bytes at offset ", offset, " of ", quote(location),
                     ", which has only ", bytes.size(), "; that file is cut off or belongs to another model");
  }
  return {bytes.substr(offset, length), file};
}

WeightDef TensorReader::read(std::string_view message, std::vector<std::string>& unsupported) {
  WeightDef weight = read_initializer(message, unsupported);
  if (!weight.packed) return weight;
  return {weight.name, unpack_bits(weight.dtype(), weight.shape(), bytes_in(weight.tensor)), nullptr};
}

WeightDef TensorReader::read_initializer(std::string_view message, std::vector<std::string>& unsupported) {
  const TensorProto proto = parse_tensor(ProtoReader(message));
  const std::optional<DType> dtype = dtype_from_onnx(proto.type);
  if (!dtype) {
    unsupported.push_back(join("tensors of type ", onnx_type_name(proto.type)));
    return {proto.name, Tensor(), nullptr};
  }
  try {
    const auto count = static_cast<size_t>(checked_size(proto.shape));
    if (*dtype == DType::kString || (!proto.raw && !proto.is_external))
      return {proto.name, from_typed_fields(proto, *dtype, count), nullptr};
    const size_t size = packed_size(*dtype, count);
    const auto [bytes, file] =
        proto.is_external ? find_external_bytes(proto.entries, size) : StoredBytes{*proto.raw, model_};
    if (bytes.size() != size)
      fail<ModelError>(*dtype, " ", proto.shape, " needs ", size, " bytes, but it has ", bytes.size());
    const bool is_large = size > kLargestCopied;
    WeightDef weight = {.name = proto.name};
    if (bits_of(*dtype) >= 8) {
      weight.tensor = Tensor::view(*dtype, proto.shape, bytes.data(), file);
    } else if (is_large && !is_float(*dtype)) {
      weight.tensor = Tensor::view(DType::kUInt8, {std::ssize(bytes)}, bytes.data(), file);
      weight.packed = {*dtype, proto.shape};
    } else {
      return {proto.name, unpack_bits(*dtype, proto.shape, bytes), nullptr};
    }
    if (is_large && file && file->is_mapped()) {
      weight.file = file;
    } else {
      weight.tensor = weight.tensor.clone();
    }
    return weight;
  } catch (const Error&) {
    rethrow_at(join("tensor ", quote(proto.name)));
  }
}

WeightDef TensorReader::read_sparse(std::string_view message, std::vector<std::string>& unsupported) {
  WeightDef values;
  Tensor indices = Tensor::empty(DType::kInt64, {0});
  Shape shape;
  for (ProtoReader in(message); in.next();) {
    if (in.field() == SparseField::kValues) values = read(in.bytes(), unsupported);
    if (in.field() == SparseField::kIndices)
      indices = convert(read(in.bytes(), unsupported).tensor, DType::kInt64);
    if (in.field() == SparseField::kDims) in.numbers(shape);
  }
  // Each value has either one index into the flattened tensor, or a row of coordinates.
  const Shape limits = indices.shape().size() == 2 ? shape : Shape{checked_size(shape)};
  const int64_t count = values.tensor.size();
  const int64_t indices_per_value = std::ssize(limits);
  if (indices.size() != count * indices_per_value)
    fail<ModelError>("sparse tensor ", quote(values.name), " has ", count, " values, but indices of shape ",
                     indices.shape());
  checked_size(shape);
  Tensor dense = Tensor::zeros(values.tensor.dtype(), shape);
  const size_t size = size_of(dense.dtype());
  for (int64_t i = 0; i < count; ++i) {
    int64_t position = 0;
    for (int64_t axis = 0; axis < indices_per_value; ++axis) {
      const int64_t index = indices.values<int64_t>()[i * indices_per_value + axis];
      if (index < 0 || index >= limits[axis])
        fail<ModelError>("sparse tensor ", quote(values.name), " has index ", index, ", outside shape ",
                         shape);
      position = position * limits[axis] + index;
    }
    std::memcpy(static_cast<std::byte*>(dense.mutable_data()) + position * size,
                static_cast<const std::byte*>(values.tensor.data()) + i * size, size);
  }
  return {values.name, dense, nullptr};
}

}  // namespace hr::onnx
