// A tensor's type, quantisation and data.
#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/file.h"
#include "formats/tflite/slots.h"

namespace hr::tflite {
namespace {

using Slot = TensorSlot;
struct QuantisationSlot {
  enum : uint8_t { kScales = 2, kZeroPoints, kDetailsTag, kAxis = 6 };
};

struct StoredType {
  int code;
  DType dtype;
  /// If they are packed into bytes, lowest first.
  int bits = 0;
  TensorInfo::Kind kind = TensorInfo::kNumbers;
};

// Circle has its own number for uint4.
constexpr StoredType kTypes[] = {{0, DType::kFloat32},  {1, DType::kFloat16},
                                 {2, DType::kInt32},    {3, DType::kUInt8},
                                 {4, DType::kInt64},    {6, DType::kBool},
                                 {7, DType::kInt16},    {8, DType::kFloat32, 0, TensorInfo::kComplex},
                                 {9, DType::kInt8},     {10, DType::kFloat64},
                                 {12, DType::kUInt64},  {13, DType::kInt32, 0, TensorInfo::kResource},
                                 {15, DType::kUInt32},  {16, DType::kUInt16},
                                 {17, DType::kInt8, 4}, {18, DType::kBFloat16},
                                 {19, DType::kInt8, 2}, {20, DType::kUInt8, 4},
                                 {-1, DType::kUInt8, 4}};

std::optional<Quantisation> read_quantisation(const FlatTable& table, const TensorInfo& tensor) {
  Quantisation found = {table.numbers<float, float>(QuantisationSlot::kScales),
                        table.numbers<int64_t>(QuantisationSlot::kZeroPoints),
                        table.number<int32_t>(QuantisationSlot::kAxis)};
  const int64_t count = std::ssize(found.scales), rank = std::ssize(tensor.shape);
  if (!is_integer(tensor.spec.dtype) || count == 0 || (count == 1 && found.scales[0] == 0))
    return std::nullopt;
  // Converters give a bias the axis of its weights.
  if (count == 1 || rank == 1) found.axis = 0;
  if (found.zero_points.size() <= 1)
    found.zero_points.resize(count, found.zero_points.empty() ? 0 : found.zero_points[0]);
  if (std::ssize(found.zero_points) != count ||
      (count > 1 && (found.axis < 0 || found.axis >= rank || tensor.shape[found.axis] != count))) {
    fail<ModelError>("its ", count, " scales and ", found.zero_points.size(), " zero points do not fit axis ",
                     found.axis, " of shape ", tensor.shape);
  }
  const auto [least, greatest] = range_of(size_of(tensor.spec.dtype) > 2 ? DType::kInt32 : tensor.spec.dtype);
  for (int64_t i = 0; i < count; ++i) {
    const auto zero = static_cast<double>(found.zero_points[i]);
    if (!std::isfinite(found.scales[i]) || found.scales[i] < 0 || zero < least || zero > greatest)
      fail<ModelError>("scale ", found.scales[i], " and zero point ", zero, " do not suit ",
                       tensor.spec.dtype);
  }
  return found;
}

Tensor unpacked(std::string_view bytes, const StoredType& type, int64_t count) {
  Tensor result = Tensor::empty(type.dtype, {count});
  auto* out = static_cast<uint8_t*>(result.mutable_data());
  const int sign = type.dtype == DType::kInt8 ? 1 << (type.bits - 1) : 0;
  for (int64_t i = 0, bit = 0; i < count; ++i, bit += type.bits)
    out[i] = ((static_cast<uint8_t>(bytes[bit / 8]) >> (bit % 8) & ((1 << type.bits) - 1)) ^ sign) - sign;
  return result;
}

// Each level is an axis, or the inside of a block along one. It is dense, or lists what each parent holds.
class SparseLayout {
 public:
  SparseLayout(const FlatTable& table, const Shape& shape) {
    const Axes order = table.numbers<int32_t>(0), blocked = table.numbers<int32_t>(1);
    const std::vector<FlatTable> formats = table.tables(2);
    const int64_t rank = std::ssize(shape);
    expect(is_permutation_of_rank(order, rank + std::ssize(blocked)) && formats.size() == order.size());
    Shape sizes = shape;
    Strides strides = dense_strides(shape);
    for (int64_t i = 0; i < std::ssize(blocked); ++i) {
      const int64_t axis = blocked[i], block = formats[inverse(order)[rank + i]].number<int32_t>(1);
      expect(axis >= 0 && axis < rank && block > 0 && sizes[axis] % block == 0);
      sizes.push_back(block), strides.push_back(strides[axis]);
      sizes[axis] /= block, strides[axis] *= block;
    }
    for (size_t i = 0; i < order.size(); ++i) descend(formats[i], sizes[order[i]], strides[order[i]]);
  }

  /// Where each stored value goes.
  const std::vector<int64_t>& places() const { return places_; }

 private:
  static void expect(bool is_sound) {
    if (!is_sound) fail<ModelError>("its sparse layout does not fit its shape; convert the model again");
  }

  static std::vector<int64_t> list(const FlatTable& format, int tag_slot) {
    const FlatTable values = format.table(tag_slot + 1);
    const int tag = format.number<uint8_t>(tag_slot);
    return tag == 1   ? values.numbers<int32_t>(0)
           : tag == 2 ? values.numbers<uint16_t>(0)
                      : values.numbers<uint8_t>(0);
  }

  void descend(const FlatTable& format, int64_t size, int64_t stride) {
    const bool is_dense = format.number<int8_t>(0) == 0;
    const std::vector<int64_t> starts = list(format, 2), indices = list(format, 4);
    expect(is_dense || (starts.size() > places_.size() && starts[0] >= 0 && std::ranges::is_sorted(starts) &&
                        starts.back() <= std::ssize(indices)));
    if (is_dense) format.spend(places_.size() * size);
    std::vector<int64_t> inner;
    for (size_t parent = 0; parent < places_.size(); ++parent) {
      for (int64_t i = is_dense ? 0 : starts[parent]; i < (is_dense ? size : starts[parent + 1]); ++i) {
        const int64_t index = is_dense ? i : indices[i];
        expect(index >= 0 && index < size);
        inner.push_back(places_[parent] + index * stride);
      }
    }
    places_ = std::move(inner);
  }

  std::vector<int64_t> places_ = {0};
};

Tensor read_values(const File& file, const FlatTable& table, const StoredType& type, int64_t count) {
  const std::string_view bytes = file.buffer(table.number<uint32_t>(Slot::kBuffer));
  const size_t size = size_of(type.dtype),
               needed = type.bits > 0 ? ceil_div(count * type.bits, 8) : count * size;
  if (bytes.size() < needed)
    fail<ModelError>("it has ", bytes.size(), " bytes of data, but needs ", needed,
                     "; convert the model again");
  Tensor view = Tensor::view(type.dtype, {count}, bytes.data(), file.contents.owner);
  // Small weights are read at every compile, when a mapped file may have changed.
  const bool stays = needed > 1024 && reinterpret_cast<uintptr_t>(bytes.data()) % size == 0;
  if (stays && type.bits == 0 && type.dtype != DType::kBool) return view;
  table.spend(count * size);
  if (type.dtype == DType::kBool)
    return convert(Tensor::view(DType::kUInt8, {count}, bytes.data()), DType::kBool);
  return type.bits > 0 ? unpacked(bytes, type, count) : view.clone();
}

WeightDef read_constant(const File& file, const FlatTable& table, const StoredType& type,
                        const Shape& shape) {
  if (const FlatTable sparsity = table.table(Slot::kSparsity)) {
    const size_t size = size_of(type.dtype);
    table.spend(product(shape) * size);
    const SparseLayout layout(sparsity, shape);
    const Tensor values = read_values(file, table, type, std::ssize(layout.places()));
    Tensor dense = Tensor::zeros(type.dtype, shape);
    for (size_t i = 0; i < layout.places().size(); ++i) {
      std::memcpy(static_cast<char*>(dense.mutable_data()) + layout.places()[i] * size,
                  static_cast<const char*>(values.data()) + i * size, size);
    }
    return {"", dense};
  }
  const Tensor values = read_values(file, table, type, product(shape)).reshaped(shape);
  const std::shared_ptr<const FileBytes>& mapped = file.contents.file;
  return {"", values, mapped && mapped->contains(values.data()) ? mapped : nullptr};
}

std::string problem_of(const FlatTable& table, const StoredType* type) {
  const int code = int{table.number<int8_t>(Slot::kType)};
  if (type == std::end(kTypes))
    return code == 5 ? "strings" : code == 14 ? "tensor lists" : join("element type ", code);
  if (table.table(Slot::kQuantisation).number<uint8_t>(QuantisationSlot::kDetailsTag) != 0)
    return "quantisation that is neither per tensor nor per channel";
  return table.number<uint8_t>(Slot::kElsewhere) != 0 ? "compressed or external data" : "";
}

}  // namespace

TensorInfo read_tensor(const File& file, const FlatTable& table) {
  TensorInfo tensor;
  tensor.spec.name = table.text(Slot::kName);
  tensor.shape = table.numbers<int32_t>(Slot::kShape);
  Shape open = table.numbers<int32_t>(Slot::kOpenShape);
  tensor.has_shape_signature = !open.empty();
  if (open.size() != tensor.shape.size()) open = tensor.shape;
  std::ranges::replace(tensor.shape, -1, 1);
  checked_size(tensor.shape);
  if (!open.empty() || table.flag(Slot::kHasRank)) tensor.spec.shape.emplace(open.begin(), open.end());
  const bool has_data = !file.buffer(table.number<uint32_t>(Slot::kBuffer)).empty();
  const StoredType* type = std::ranges::find(kTypes, table.number<int8_t>(Slot::kType), &StoredType::code);
  if (!(tensor.problem = problem_of(table, type)).empty()) return tensor;
  tensor.spec.dtype = type->dtype, tensor.kind = type->kind;
  tensor.spec.quantisation = read_quantisation(table.table(Slot::kQuantisation), tensor);
  tensor.is_variable = table.flag(Slot::kIsVariable);
  if (tensor.kind == TensorInfo::kComplex && has_data) tensor.problem = "complex constants";
  if (tensor.kind == TensorInfo::kNumbers && (has_data || table.table(Slot::kSparsity)))
    tensor.constant = read_constant(file, table, *type, tensor.shape);
  return tensor;
}

}  // namespace hr::tflite
