#include "formats/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/shape.h"
#include "base/string_table.h"
#include "formats/npy_strings.h"
#include "ir/builder.h"

namespace hr {
namespace {

// A file holds this signature, two bytes of version, the header's length, the header, and the elements.
constexpr std::string_view kNpySignature = "\x93NUMPY";
constexpr size_t kNpyLengthOffset = kNpySignature.size() + 2;

// Such as "f4": a letter for the kind, and the bytes of an element.
std::string type_code_of(DType dtype) {
  const std::string size = std::to_string(size_of(dtype));
  switch (traits(dtype).kind) {
    case DTypeKind::kFloat: return "f" + size;
    case DTypeKind::kSigned: return "i" + size;
    case DTypeKind::kUnsigned: return "u" + size;
    case DTypeKind::kBool:
    case DTypeKind::kString: break;
  }
  return "b" + size;
}

// `description` is a type code after a mark of byte order.
DType dtype_described_by(std::string_view description) {
  for (const DType dtype : all_dtypes()) {
    if (is_numpy_type(dtype) && description.size() == 3 && description.substr(1) == type_code_of(dtype))
      return dtype;
  }
  fail<InputError>("its elements have type ", quote(description.substr(0, 32)),
                   "; save an array of floats, integers or bools, or of strings after astype(str)");
}

// The text that follows `'key':` in the header, which is a Python dict.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t closing_quote = std::min(header.find(key), header.size()) + key.size();
  const size_t start = header.find_first_not_of(" :", closing_quote + 1);
  if (start == std::string_view::npos) fail<InputError>("its header has no ", key);
  return header.substr(start);
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos)
    fail<InputError>("its shape is not a tuple");
  text = text.substr(1, text.find(')') - 1);
  Shape shape;
  // Python 2 wrote an L after a long integer.
  constexpr std::string_view kBetweenSizes = " ,L";
  size_t at = text.find_first_not_of(kBetweenSizes);
  while (at != std::string_view::npos) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.begin() + at, text.end(), size);
    if (error != std::errc()) fail<InputError>("its shape (", printable(text), ") is not a list of sizes");
    shape.push_back(size);
    at = text.find_first_not_of(kBetweenSizes, end - text.begin());
  }
  return shape;
}

Tensor reverse_axes(const Tensor& tensor) {
  Axes order = axis_range(0, std::ssize(tensor.shape()));
  std::ranges::reverse(order);
  ir::Builder b;
  return b.contents(b.transpose(b.constant(ir::Literal{tensor}), order));
}

void swap_byte_order(Tensor& tensor) {
  auto* bytes = static_cast<std::byte*>(tensor.mutable_data());
  const size_t size = size_of(tensor.dtype());
  for (int64_t i = 0; i < tensor.size(); ++i) std::reverse(bytes + i * size, bytes + (i + 1) * size);
}

struct NpyParts {
  std::string_view header;
  std::string_view elements;
};

NpyParts split_npy(std::string_view bytes) {
  if (!bytes.starts_with(kNpySignature)) {
    fail<InputError>("not a .npy or .npz file: ",
                     bytes.empty() ? "it is empty" : "it starts with " + quote(bytes.substr(0, 16)),
                     "; write it with numpy.save or numpy.savez");
  }
  const bool is_version_1 = bytes.substr(kNpySignature.size()).starts_with('\1');
  const size_t length_size = is_version_1 ? sizeof(uint16_t) : sizeof(uint32_t);
  const size_t start = kNpyLengthOffset + length_size;
  size_t length = 0;
  if (bytes.size() >= start) std::memcpy(&length, bytes.data() + kNpyLengthOffset, length_size);
  if (bytes.size() < start + length) fail<InputError>("it is cut off inside its header");
  return {bytes.substr(start, length), bytes.substr(start + length)};
}

}  // namespace

bool has_numpy_signature(std::string_view bytes) {
  return bytes.starts_with(kNpySignature) || bytes.starts_with("PK");
}

Tensor decode_npy(std::string_view bytes, const std::shared_ptr<const void>& owner) {
  const auto [header, elements] = split_npy(bytes);
  const std::string_view quoted_type = after_key(header, "descr");
  const std::string_view type = quoted_type.substr(1, quoted_type.find(quoted_type[0], 1) - 1);
  Shape shape = parse_shape(after_key(header, "shape"));
  const bool is_column_major = after_key(header, "fortran_order").starts_with("True");
  if (is_column_major) std::ranges::reverse(shape);
  if (is_npy_string_type(type)) {
    StringTable table;
    const Tensor strings = decode_npy_strings(type, shape, elements);
    return is_column_major ? table.decode(reverse_axes(table.encode(strings))) : strings;
  }

  const DType dtype = dtype_described_by(type);
  Tensor stored = Tensor::view(dtype, shape, elements.data(), owner);
  if (elements.size() < stored.byte_size()) {
    fail<InputError>("it is cut off: ", stored.size(), " ", dtype, " values need ", stored.byte_size(),
                     " bytes, but it has ", elements.size());
  }
  if (owner && !type.starts_with('>') && !is_column_major) return stored;
  Tensor tensor = stored.clone();
  if (type.starts_with('>')) swap_byte_order(tensor);
  return is_column_major ? reverse_axes(tensor) : tensor;
}

static std::string encode_npy_header(std::string_view type, const Shape& shape) {
  std::string header = join("{'descr': '", type, "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : shape) header += join(size, ", ");
  header += "), }";

  // Spaces and a newline fill it up to where the elements are aligned.
  constexpr int64_t kStart = kNpyLengthOffset + sizeof(uint16_t);
  constexpr int64_t kElementAlignment = 64;
  const int64_t length = round_up(kStart + std::ssize(header) + 1, kElementAlignment) - kStart;
  header.resize(length, ' ');
  header.back() = '\n';
  const std::string version = {1, 0};
  const std::string length_bytes = {static_cast<char>(length & 0xFF), static_cast<char>(length >> 8)};
  return join(kNpySignature, version, length_bytes, header);
}

EncodedNpy encode_npy(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) {
    const Tensor letters = code_points_of(tensor);
    return {encode_npy_header(join("<U", letters.shape()[1]), tensor.shape()), letters};
  }
  if (!is_numpy_type(tensor.dtype())) fail<InputError>("NumPy's files cannot hold ", tensor.dtype());
  const char* byte_order = size_of(tensor.dtype()) == 1 ? "|" : "<";
  return {encode_npy_header(byte_order + type_code_of(tensor.dtype()), tensor.shape()), tensor};
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  AtomicFile file(path);
  const EncodedNpy encoded = encode_npy(tensor);
  file.write(encoded.header);
  file.write(bytes_in(encoded.elements));
  file.commit();
}

}  // namespace hr
