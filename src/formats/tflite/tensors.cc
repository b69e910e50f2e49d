// Reads a tensor's type, quantisation and data.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/file.h"
#include "formats/tflite/slots.h"

namespace hr::tflite {
namespace {

struct StoredType {
  // In the schema's TensorType.
  int code;
  DType dtype;
  // If several are packed into a byte, lowest first.
  int packed_bits = 0;
  TensorInfo::Kind kind = TensorInfo::kNumbers;
};

constexpr int kStringCode = 5;
constexpr int kVariantCode = 14;

constexpr StoredType kStoredTypes[] = {
    {.code = 0, .dtype = DType::kFloat32},
    {.code = 1, .dtype = DType::kFloat16},
    {.code = 2, .dtype = DType::kInt32},
    {.code = 3, .dtype = DType::kUInt8},
    {.code = 4, .dtype = DType::kInt64},
    {.code = 6, .dtype = DType::kBool},
    {.code = 7, .dtype = DType::kInt16},
    {.code = 8, .dtype = DType::kFloat32, .kind = TensorInfo::kComplex},
    {.code = 9, .dtype = DType::kInt8},
    {.code = 10, .dtype = DType::kFloat64},
    {.code = 12, .dtype = DType::kUInt64},
    {.code = 13, .dtype = DType::kInt32, .kind = TensorInfo::kResource},
    {.code = 15, .dtype = DType::kUInt32},
    {.code = 16, .dtype = DType::kUInt16},
    {.code = 17, .dtype = DType::kInt8, .packed_bits = 4},
    {.code = 18, .dtype = DType::kBFloat16},
    {.code = 19, .dtype = DType::kInt8, .packed_bits = 2},
    {.code = 20, .dtype = DType::kUInt8, .packed_bits = 4},
    // Circle has its own number for uint4.
    {.code = -1, .dtype = DType::kUInt8, .packed_bits = 4},
};

void check_quantisation(const Quantisation& quantisation, const TensorInfo& tensor) {
  const int64_t count = std::ssize(quantisation.scales);
  const int64_t axis = quantisation.axis;
  const bool fits_axis =
      count == 1 || (axis >= 0 && axis < std::ssize(tensor.shape) && tensor.shape[axis] == count);
  if (std::ssize(quantisation.zero_points) != count || !fits_axis) {
    fail<ModelError>("its ", count, " scales and ", quantisation.zero_points.size(),
                     " zero points do not fit axis ", axis, " of shape ", tensor.shape);
  }
  const DType dtype = tensor.spec.dtype;
  const auto [lowest, highest] = range_of(size_of(dtype) > 2 ? DType::kInt32 : dtype);
  for (int64_t i = 0; i < count; ++i) {
    const float scale = quantisation.scales[i];
    const auto zero_point = static_cast<double>(quantisation.zero_points[i]);
    if (!std::isfinite(scale) || scale < 0 || zero_point < lowest || zero_point > highest)
      fail<ModelError>("scale ", scale, " and zero point ", zero_point, " do not suit ", dtype);
  }
}

std::optional<Quantisation> read_quantisation(const FlatTable& table, const TensorInfo& tensor) {
  Quantisation found = {.scales = table.numbers<float, float>(QuantisationSlot::kScales),
                        .zero_points = table.numbers<int64_t>(QuantisationSlot::kZeroPoints),
                        .axis = table.number<int32_t>(QuantisationSlot::kAxis)};
  const size_t count = found.scales.size();
  const bool has_scales = count > 1 || (count == 1 && found.scales[0] != 0);
  if (!is_integer(tensor.spec.dtype) || !has_scales) return std::nullopt;
  // Converters give a bias the axis of its weights.
  if (count == 1 || tensor.shape.size() == 1) found.axis = 0;
  if (found.zero_points.size() <= 1) {
    const int64_t shared = found.zero_points.empty() ? 0 : found.zero_points[0];
    found.zero_points.assign(count, shared);
  }
  check_quantisation(found, tensor);
  return found;
}

// To a byte for each element.
Tensor unpack_elements(std::string_view bytes, const StoredType& type, int64_t count) {
  Tensor result = Tensor::empty(type.dtype, {count});
  auto* elements = static_cast<uint8_t*>(result.mutable_data());
  const int mask = (1 << type.packed_bits) - 1;
  const int sign_bit = type.dtype == DType::kInt8 ? 1 << (type.packed_bits - 1) : 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t bit = i * type.packed_bits;
    const int field = (static_cast<uint8_t>(bytes[bit / 8]) >> (bit % 8)) & mask;
    elements[i] = (field ^ sign_bit) - sign_bit;  // Extends the sign.
  }
  return result;
}

// A sparse tensor is a tree. Each level is an axis, or the inside of a block along one. A level is dense, or
// lists the indices that each parent has, as a CSR matrix does.
class SparseLayout {
 public:
  SparseLayout(const FlatTable& table, const Shape& shape) {
    const Axes order = table.numbers<int32_t>(SparsitySlot::kTraversalOrder);
    const Axes blocked_axes = table.numbers<int32_t>(SparsitySlot::kBlockMap);
    const std::vector<FlatTable> levels = table.tables(SparsitySlot::kDimensions);
    const int64_t rank = std::ssize(shape);
    expect(is_permutation_of_rank(order, rank + std::ssize(blocked_axes)) && levels.size() == order.size());

    // Each block adds an axis after the tensor's own.
    const Axes level_of_axis = inverse(order);
    Shape sizes = shape;
    Strides strides = dense_strides(shape);
    for (int64_t i = 0; i < std::ssize(blocked_axes); ++i) {
      const int64_t axis = blocked_axes[i];
      const int64_t block = levels[level_of_axis[rank + i]].number<int32_t>(SparseDimensionSlot::kDenseSize);
      expect(axis >= 0 && axis < rank && block > 0 && sizes[axis] % block == 0);
      sizes.push_back(block);
      strides.push_back(strides[axis]);
      sizes[axis] /= block;
      strides[axis] *= block;
    }
    for (size_t i = 0; i < order.size(); ++i) {
      const bool is_dense = levels[i].number<int8_t>(SparseDimensionSlot::kFormat) == 0;
      const int64_t size = sizes[order[i]];
      const int64_t stride = strides[order[i]];
      offsets_ =
          is_dense ? dense_children(levels[i], size, stride) : listed_children(levels[i], size, stride);
    }
  }

  // Where each stored value goes in the dense tensor.
  const std::vector<int64_t>& offsets() const { return offsets_; }

 private:
  static void expect(bool is_valid) {
    if (!is_valid) fail<ModelError>("its sparse layout does not fit its shape; convert the model again");
  }

  // A union of tables that each hold one vector.
  static std::vector<int64_t> read_indices(const FlatTable& level, int tag_slot) {
    enum Tag : uint8_t { kInt32 = 1, kUInt16 };
    const FlatTable values = level.table(tag_slot + 1);
    switch (level.number<uint8_t>(tag_slot)) {
      case kInt32: return values.numbers<int32_t>(0);
      case kUInt16: return values.numbers<uint16_t>(0);
      default: return values.numbers<uint8_t>(0);
    }
  }

  std::vector<int64_t> dense_children(const FlatTable& level, int64_t size, int64_t stride) const {
    level.spend(offsets_.size() * size);
    std::vector<int64_t> children;
    for (const int64_t parent : offsets_) {
      for (int64_t index = 0; index < size; ++index) children.push_back(parent + index * stride);
    }
    return children;
  }

  std::vector<int64_t> listed_children(const FlatTable& level, int64_t size, int64_t stride) const {
    const std::vector<int64_t> starts = read_indices(level, SparseDimensionSlot::kSegmentsTag);
    const std::vector<int64_t> indices = read_indices(level, SparseDimensionSlot::kIndicesTag);
    expect(starts.size() > offsets_.size());
    expect(starts[0] >= 0 && std::ranges::is_sorted(starts) && starts.back() <= std::ssize(indices));
    std::vector<int64_t> children;
    for (size_t parent = 0; parent < offsets_.size(); ++parent) {
      for (int64_t i = starts[parent]; i < starts[parent + 1]; ++i) {
        expect(indices[i] >= 0 && indices[i] < size);
        children.push_back(offsets_[parent] + indices[i] * stride);
      }
    }
    return children;
  }

  std::vector<int64_t> offsets_ = {0};
};

// A view of the file where it can be, and otherwise a copy.
Tensor read_values(const File& file, const FlatTable& table, const StoredType& type, int64_t count) {
  const std::string_view bytes = file.buffer(table.number<uint32_t>(TensorSlot::kBuffer));
  const size_t element_size = size_of(type.dtype);
  const bool is_packed = type.packed_bits > 0;
  const size_t needed = is_packed ? ceil_div(count * type.packed_bits, 8) : count * element_size;
  if (bytes.size() < needed) {
    fail<ModelError>("it has ", bytes.size(), " bytes of data, but needs ", needed,
                     "; convert the model again");
  }
  Tensor view = Tensor::view(type.dtype, {count}, bytes.data(), file.contents.owner);
  // Small weights are copied because they are read at every compile, when a mapped file may have changed.
  const bool is_large = needed > 1024;
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % element_size == 0;
  if (is_large && is_aligned && !is_packed && type.dtype != DType::kBool) return view;

  table.spend(count * element_size);
  if (is_packed) return unpack_elements(bytes, type, count);
  // The file may hold any byte for true.
  if (type.dtype == DType::kBool)
    return convert(Tensor::view(DType::kUInt8, {count}, bytes.data()), DType::kBool);
  return view.clone();
}

Tensor read_sparse(const File& file, const FlatTable& table, const StoredType& type, const Shape& shape) {
  const size_t element_size = size_of(type.dtype);
  table.spend(product(shape) * element_size);
  const SparseLayout layout(table.table(TensorSlot::kSparsity), shape);
  const Tensor values = read_values(file, table, type, std::ssize(layout.offsets()));
  Tensor dense = Tensor::zeros(type.dtype, shape);
  const auto* source = static_cast<const char*>(values.data());
  auto* target = static_cast<char*>(dense.mutable_data());
  for (size_t i = 0; i < layout.offsets().size(); ++i)
    std::memcpy(target + layout.offsets()[i] * element_size, source + i * element_size, element_size);
  return dense;
}

WeightDef read_constant(const File& file, const FlatTable& table, const StoredType& type,
                        const Shape& shape) {
  if (table.table(TensorSlot::kSparsity)) return {.tensor = read_sparse(file, table, type, shape)};
  const Tensor values = read_values(file, table, type, product(shape)).reshaped(shape);
  const std::shared_ptr<const FileBytes>& mapped = file.contents.file;
  return {.tensor = values, .file = mapped && mapped->contains(values.data()) ? mapped : nullptr};
}

std::string describe_unknown_type(int code) {
  if (code == kStringCode) return "strings";
  if (code == kVariantCode) return "tensor lists";
  return join("element type ", code);
}

// Empty if Headrace can read the tensor's data.
std::string storage_problem(const FlatTable& table) {
  if (table.table(TensorSlot::kQuantisation).number<uint8_t>(QuantisationSlot::kDetailsTag) != 0)
    return "quantisation that is neither per tensor nor per channel";
  return table.flag(TensorSlot::kExternalOrCompressed) ? "compressed or external data" : "";
}

void read_shape(const FlatTable& table, TensorInfo& tensor) {
  tensor.shape = table.numbers<int32_t>(TensorSlot::kShape);
  // The signature has -1 for a size that a run may choose.
  Shape signature = table.numbers<int32_t>(TensorSlot::kShapeSignature);
  tensor.has_shape_signature = !signature.empty();
  if (signature.size() != tensor.shape.size()) signature = tensor.shape;
  std::ranges::replace(tensor.shape, -1, 1);
  checked_size(tensor.shape);
  // Without the flag, an empty shape may be a scalar's or an unknown one.
  if (!signature.empty() || table.flag(TensorSlot::kHasRank))
    tensor.spec.shape.emplace(signature.begin(), signature.end());
}

}  // namespace

TensorInfo read_tensor(const File& file, const FlatTable& table) {
  TensorInfo tensor;
  tensor.spec.name = table.text(TensorSlot::kName);
  read_shape(table, tensor);
  const bool has_data = !file.buffer(table.number<uint32_t>(TensorSlot::kBuffer)).empty();
  const int code{table.number<int8_t>(TensorSlot::kType)};
  const StoredType* type = std::ranges::find(kStoredTypes, code, &StoredType::code);
  tensor.problem = type == std::end(kStoredTypes) ? describe_unknown_type(code) : storage_problem(table);
  if (!tensor.problem.empty()) return tensor;

  tensor.spec.dtype = type->dtype;
  tensor.kind = type->kind;
  tensor.spec.quantisation = read_quantisation(table.table(TensorSlot::kQuantisation), tensor);
  tensor.is_variable = table.flag(TensorSlot::kIsVariable);
  if (tensor.kind == TensorInfo::kComplex && has_data) tensor.problem = "complex constants";
  if (tensor.kind == TensorInfo::kNumbers && (has_data || table.table(TensorSlot::kSparsity)))
    tensor.constant = read_constant(file, table, *type, tensor.shape);
  return tensor;
}

}  // namespace hr::tflite
