#include "formats/tensorflow/tensors.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/shape.h"
#include "formats/proto_reader.h"
#include "formats/tensorflow/fields.h"
#include "formats/tensorflow/file.h"
#include "formats/translation/nodes.h"

namespace hr::tensorflow {
namespace {

struct StoredTensor {
  explicit StoredTensor(std::string_view message) {
    for (ProtoReader in(message); in.next();) {
      switch (in.field()) {
        case TensorField::kType: type = in.number(); break;
        case TensorField::kShape: shape = read_shape(in.bytes()).value_or(Shape{-1}); break;
        case TensorField::kContent: content = in.bytes(); break;
        case TensorField::kFloats: in.numbers(floats); break;
        case TensorField::kDoubles: in.numbers(doubles); break;
        case TensorField::kStrings: strings.push_back(in.string()); break;
        case TensorField::kInts:
        case TensorField::kInt64s:
        case TensorField::kBools:
        case TensorField::kHalves:
        case TensorField::kUInt32s:
        case TensorField::kUInt64s: in.numbers(integers); break;
        default: break;
      }
    }
  }

  int64_t type = 0;
  Shape shape;
  std::string_view content;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
};

// A list may stop early, and its last value then fills the rest.
template <class T>
Tensor filled_from(const std::vector<T>& listed, const Shape& shape) {
  const int64_t size = checked_size(shape);
  if (std::ssize(listed) > size)
    fail<ModelError>("it has ", count_of(listed.size(), "value"), " for the shape ", shape);
  const T last = listed.empty() ? T() : listed.back();
  if constexpr (std::is_same_v<T, std::string>) expect_room(checked_size(Shape{size, std::ssize(last)}));
  Tensor tensor = Tensor::empty(dtype_of<T>(), shape);
  const std::span<T> values = tensor.mutable_values<T>();
  for (int64_t i = 0; i < size; ++i) {
    poll_at(i);
    values[i] = i < std::ssize(listed) ? listed[i] : last;
  }
  return tensor;
}

Tensor listed_tensor(const StoredTensor& stored, DType dtype) {
  if (dtype == DType::kFloat32) return filled_from(stored.floats, stored.shape);
  if (dtype == DType::kFloat64) return filled_from(stored.doubles, stored.shape);
  if (dtype == DType::kString) return filled_from(stored.strings, stored.shape);
  const Tensor integers = filled_from(stored.integers, stored.shape);
  if (!is_float(dtype)) return convert(integers, dtype);
  // Floats of 16 bits are listed by their bits.
  const Tensor bits = convert(integers, DType::kUInt16);
  return Tensor::view(dtype, stored.shape, bits.data()).clone();
}

}  // namespace

DType dtype_from_tensorflow(int64_t code) {
  static constexpr std::pair<int64_t, DType> kTypes[] = {
      {1, DType::kFloat32}, {2, DType::kFloat64},   {3, DType::kInt32},   {4, DType::kUInt8},
      {5, DType::kInt16},   {6, DType::kInt8},      {7, DType::kString},  {9, DType::kInt64},
      {10, DType::kBool},   {14, DType::kBFloat16}, {17, DType::kUInt16}, {19, DType::kFloat16},
      {22, DType::kUInt32}, {23, DType::kUInt64}};
  for (const auto& [known, dtype] : kTypes) {
    if (known == code) return dtype;
  }
  constexpr int64_t kResource = 20;
  if (code == kResource) throw translation::Unsupported("with variables; freeze the graph first");
  throw translation::Unsupported(join("with TensorFlow's data type ", code));
}

WeightDef read_tensor(std::string_view message, const std::shared_ptr<const FileBytes>& file) {
  const StoredTensor stored(message);
  const DType dtype = dtype_from_tensorflow(stored.type);
  if (stored.content.empty()) return {.tensor = listed_tensor(stored, dtype)};
  if (dtype == DType::kString) throw translation::Unsupported("with packed strings");
  if (stored.content.size() != checked_size(stored.shape) * size_of(dtype))
    fail<ModelError>("it has ", count_of(stored.content.size(), "byte"), " for ", dtype, " ", stored.shape);
  // Any byte but 0 is true, and a bool must be 0 or 1.
  const DType viewed = dtype == DType::kBool ? DType::kUInt8 : dtype;
  const Tensor view = Tensor::view(viewed, stored.shape, stored.content.data(), file);
  if (viewed != dtype) return {.tensor = convert(view, dtype)};
  // Passes compute with small constants, such as a batch norm's, but not with those that stay in a file.
  constexpr size_t kMaxCopiedBytes = 64 << 10;
  if (file == nullptr || view.byte_size() <= kMaxCopiedBytes) return {.tensor = view.clone()};
  return {.tensor = view, .file = file};
}

}  // namespace hr::tensorflow
