// Scaling, filling and picking features. One bit can send a row to another leaf of a tree, so each operator
// takes the same steps as in ONNX Runtime, in the same type.
#include <algorithm>
#include <cmath>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "lower/common/literals.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Tensor float_list(const NodeView& node, std::string_view name) {
  const std::span<const double> numbers = node.items<double>(name);
  return floats_in_shape(numbers, {std::ssize(numbers)});
}

// `values` has one for all features of `x`, or one for each.
Value for_each_feature(Builder& b, Value x, const Tensor& values, std::string_view name) {
  if (values.size() != 1 && (b.rank(x) == 0 || b.shape(x).back() != values.size()))
    fail<ShapeError>(name, " has ", count_of(values.size(), "value"), ", but the features have shape ",
                     b.shape(x));
  const Value constant = b.cast(b.constant(values), b.dtype(x));
  return values.size() == 1 ? b.reshape(constant, {}) : constant;
}

Values lower_scaler(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  if (b.dtype(x) != DType::kFloat64) x = b.cast(x, DType::kFloat32);
  if (const Tensor offset = float_list(node, "offset"); offset.size() > 0)
    x = b.sub(x, for_each_feature(b, x, offset, "offset"));
  if (const Tensor scale = float_list(node, "scale"); scale.size() > 0)
    x = b.mul(x, for_each_feature(b, x, scale, "scale"));
  return {b.cast(x, DType::kFloat32)};
}

Values lower_imputer(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  if (!is_float(b.dtype(x))) {
    const Value replaced = b.integer(node.integer("replaced_value_int64", 0));
    const Value filler =
        for_each_feature(b, x, Tensor::of(node.integers("imputed_value_int64s")), "imputed_value_int64s");
    return {b.select(b.equal(b.cast(x, DType::kInt64), replaced), filler, x)};
  }
  const double replaced = node.number("replaced_value_float", 0);
  const Value filler =
      for_each_feature(b, x, float_list(node, "imputed_value_floats"), "imputed_value_floats");
  if (std::isnan(replaced)) return {b.select(b.equal(x, x), x, filler)};
  return {b.select(b.equal(x, b.scalar_like(x, replaced)), filler, x)};
}

Values lower_binarizer(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Value compared = is_float(b.dtype(x)) ? x : b.cast(x, DType::kFloat64);
  return {b.cast(b.less(b.scalar_like(compared, node.number("threshold", 0)), compared), b.dtype(x))};
}

// It rounds as ONNX Runtime does. XGBoost's thresholds are values that it was trained on, so the last bit
// often chooses the leaf.
Values lower_normalizer(Builder& b, const NodeContext& node) {
  const Shape shape = b.shape(node.input(0));
  const int64_t last = wrap_axis(-1, std::ssize(shape));
  const Value x = b.reshape(b.cast(node.input(0), DType::kFloat32), {product(shape, 0, last), shape[last]});
  const std::string_view norm = node.choice("norm", {"MAX", "L1", "L2"});
  const Value zero = b.scalar_like(x, 0);
  const Value squares = b.mul(x, x);
  const Value without_nan = b.select(b.equal(x, x), x, b.scalar_like(x, -INFINITY));
  const Value size = norm == "MAX" ? b.reduce(ir::Reduction::kMax, without_nan, {1})
                                   : b.emit(Op::kSumInOrder, {norm == "L1" ? b.unary(Op::kAbs, x) : squares});
  Value scaled = b.div(x, size);
  if (norm == "L2") {
    const Value root = b.unary(Op::kSqrt, b.div(squares, size));
    scaled = b.select(b.less(x, zero), b.unary(Op::kNeg, root), root);
  }
  return {b.reshape(b.select(b.equal(size, zero), x, scaled), shape)};
}

Values lower_array_feature_extractor(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  if (b.rank(x) == 1) x = b.expand(x, 0);
  const Value indices = b.reshape(node.input(1), {b.type(node.input(1)).size()});
  return {b.gather(x, indices, wrap_axis(-1, b.rank(x)))};
}

// Each input is cut or padded to its width.
Values lower_feature_vectorizer(Builder& b, const NodeContext& node) {
  const Shape widths = node.integers("inputdimensions");
  if (widths.size() != node.inputs().size())
    fail<ModelError>("inputdimensions has ", count_of(widths.size(), "size"), " for ",
                     count_of(node.inputs().size(), "input"));
  Values parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Shape shape = ir::with_rank(b.shape(node.input(i)), std::max<int64_t>(b.rank(node.input(i)), 2));
    const int64_t given = product(shape, 1, std::ssize(shape));
    const int64_t kept = std::min(given, checked_size(Shape{widths[i]}));
    const Value rows = b.reshape(b.cast(node.input(i), DType::kFloat32), {shape[0], given});
    parts.push_back(b.pad(b.slice(rows, 1, 0, kept), 1, 0, widths[i] - kept));
  }
  return {b.concat(parts, 1)};
}

}  // namespace

std::span<const Lowering> preprocessing_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "ArrayFeatureExtractor",
       .since = 1,
       .code = lower_array_feature_extractor,
       .inputs = {2, 2},
       .domain = kMlDomain},
      {.op = "Binarizer",
       .since = 1,
       .code = lower_binarizer,
       .attributes = "threshold:float",
       .domain = kMlDomain},
      {.op = "FeatureVectorizer",
       .since = 1,
       .code = lower_feature_vectorizer,
       .inputs = {1, kMany},
       .attributes = "inputdimensions:ints",
       .domain = kMlDomain},
      {.op = "Imputer",
       .since = 1,
       .code = lower_imputer,
       .attributes = "imputed_value_floats:floats imputed_value_int64s:ints replaced_value_float:float "
                     "replaced_value_int64:int",
       .domain = kMlDomain},
      {.op = "Normalizer",
       .since = 1,
       .code = lower_normalizer,
       .attributes = "norm:string",
       .domain = kMlDomain},
      {.op = "Scaler",
       .since = 1,
       .code = lower_scaler,
       .attributes = "offset:floats scale:floats",
       .domain = kMlDomain},
  };
  return kTable;
}

}  // namespace hr::lower
