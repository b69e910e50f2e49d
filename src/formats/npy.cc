#include "formats/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/file.h"
#include "ir/builder.h"

namespace hr {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// Such as "f4": a letter for the kind, and the bytes of an element.
std::string type_code_of(DType dtype) {
  const std::string size = std::to_string(size_of(dtype));
  switch (traits(dtype).kind) {
    case DTypeKind::kFloat: return "f" + size;
    case DTypeKind::kSigned: return "i" + size;
    case DTypeKind::kUnsigned: return "u" + size;
    case DTypeKind::kBool: break;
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
                   "; save an array of floats, integers or bools");
}

// The text that follows `'key':` in the header, which is a Python dict.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t start =
      header.find_first_not_of(" :", std::min(header.find(key), header.size()) + key.size() + 1);
  if (start == std::string_view::npos) fail<InputError>("its header has no ", key);
  return header.substr(start);
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos)
    fail<InputError>("its shape is not a tuple");
  text = text.substr(1, text.find(')') - 1);
  Shape shape;
  for (size_t at = 0; (at = text.find_first_not_of(" ,L", at)) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(text.begin() + at, text.end(), shape.emplace_back());
    if (error != std::errc()) fail<InputError>("its shape (", printable(text), ") is not a list of sizes");
    at = end - text.begin();
  }
  return shape;
}

Tensor reverse_axes(const Tensor& tensor) {
  Axes order = axis_range(0, std::ssize(tensor.shape()));
  std::ranges::reverse(order);
  ir::Builder b;
  return b.contents(b.transpose(b.constant(ir::Literal{tensor}), order));
}

}  // namespace

Tensor decode_npy(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) {
    fail<InputError>("not a .npy or .npz file: ",
                     bytes.empty() ? "it is empty" : "it starts with " + quote(bytes.substr(0, 16)),
                     "; write it with numpy.save or numpy.savez");
  }
  const size_t start = bytes.size() > 6 && bytes[6] == 1 ? 10 : 12;
  size_t length = 0;
  if (bytes.size() >= start) std::memcpy(&length, bytes.data() + 8, start - 8);
  if (bytes.size() < start + length) fail<InputError>("it is cut off inside its header");
  const std::string_view header = bytes.substr(start, length), data = bytes.substr(start + length);

  std::string_view type = after_key(header, "descr");
  type = type.substr(1, type.find(type[0], 1) - 1);
  const DType dtype = dtype_described_by(type);
  Shape shape = parse_shape(after_key(header, "shape"));
  const bool column_major = after_key(header, "fortran_order").starts_with("True");
  if (column_major) std::ranges::reverse(shape);

  const Tensor stored = Tensor::view(dtype, shape, data.data());
  if (data.size() < stored.byte_size()) {
    fail<InputError>("it is cut off: ", stored.size(), " ", dtype, " values need ", stored.byte_size(),
                     " bytes, but it has ", data.size());
  }
  Tensor tensor = stored.clone();
  if (type[0] == '>') {
    auto* first = static_cast<std::byte*>(tensor.mutable_data());
    for (int64_t i = 0; i < tensor.size(); ++i)
      std::reverse(first + i * size_of(dtype), first + (i + 1) * size_of(dtype));
  }
  return column_major ? reverse_axes(tensor) : tensor;
}

std::string encode_npy(const Tensor& tensor) {
  if (!is_numpy_type(tensor.dtype())) fail<InputError>("NumPy's files cannot hold ", tensor.dtype());
  const std::string code = type_code_of(tensor.dtype());
  std::string header = join("{'descr': '", size_of(tensor.dtype()) == 1 ? "|" : "<", code,
                            "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : tensor.shape()) header += join(size, ", ");
  header += "), }";
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(header.size() & 0xFF), static_cast<char>(header.size() >> 8)};
  return join(bytes, header, bytes_in(tensor));
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  AtomicFile file(path);
  file.write(encode_npy(tensor));
  file.commit();
}

}  // namespace hr
