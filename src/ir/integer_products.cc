// There are two forms. In the usual case, the weights are int8 with a zero point of 0, and the data has one
// zero point. The bytes are then multiplied as they are, which has the fastest instructions, and a bias takes
// out what the data's zero point adds. In any other case the zero points are subtracted first, into int16.
#include "ir/integer_products.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/fail.h"
#include "ir/quantisation.h"

namespace hr::ir {
namespace {

// Up to this depth, sums of products of 9-bit integers stay below 2^24, where float32 is exact.
constexpr int64_t kDeepestFloatSum = 258;
// Up to this depth, sums of int8 weights are exact in float32.
constexpr int64_t kDeepestWeightSum = 1 << 17;

// Applies an element-wise function ahead of any reshapes and transposes, so that it can join the formula
// that makes the data.
Value apply_before_layout(Builder& b, Value x, const std::function<Value(Value)>& function, int depth = 0) {
  constexpr int kDeepest = 4;
  const Node& node = b.node(x);
  if ((node.op != Op::kReshape && node.op != Op::kTranspose) || depth == kDeepest) return function(x);
  const Value applied = apply_before_layout(b, node.inputs[0], function, depth + 1);
  if (node.op == Op::kReshape) return b.reshape(applied, node.type.shape);
  return b.transpose(applied, node.get<Permutation>().axes);
}

bool has_one_zero_point(const Builder& b, const IntegerFactor& x) {
  return !x.zero_point || b.type(x.zero_point).size() == 1;
}

Value scalar_zero_point(Builder& b, const IntegerFactor& x) {
  return x.zero_point ? b.reshape(x.zero_point, {}) : b.scalar_like(x.values, 0);
}

// The values less their zero point.
Value centred(Builder& b, const IntegerFactor& x, DType to) {
  if (size_of(b.dtype(x.values)) != 1) fail<ModelError>("it needs 8-bit data, but got ", b.dtype(x.values));
  const auto subtract = [&](Value values, Value zero_point) {
    return b.cast(b.dequantise(values, b.scalar(DType::kFloat32, 1), zero_point), to);
  };
  if (has_one_zero_point(b, x)) {
    const Value zero_point = x.zero_point ? b.reshape(x.zero_point, {}) : Value();
    return apply_before_layout(b, x.values, [&](Value values) { return subtract(values, zero_point); });
  }
  const Value result = subtract(x.values, x.zero_point);
  if (b.shape(result) != b.shape(x.values))
    fail<ShapeError>("a zero point of shape ", b.shape(x.zero_point), " does not fit shape ",
                     b.shape(x.values));
  return result;
}

bool is_symmetric(const Builder& b, const IntegerFactor& w) {
  constexpr int64_t kMaxChecked = 1 << 16;
  if (!w.zero_point) return true;
  if (!b.is_constant(w.zero_point) || b.type(w.zero_point).size() > kMaxChecked) return false;
  const Tensor zero_points = b.contents(w.zero_point);
  return std::ranges::all_of(bytes_in(zero_points), [](char byte) { return byte == 0; });
}

bool can_read_bytes(const Builder& b, const IntegerFactor& x, const IntegerFactor& w) {
  return is_byte_integer(b.dtype(x.values)) && has_one_zero_point(b, x) && b.is_constant(w.values);
}

bool are_plain_int8(const Builder& b, const IntegerFactor& w) {
  return b.dtype(w.values) == DType::kInt8 && is_symmetric(b, w);
}

bool can_multiply_bytes(const Builder& b, const IntegerFactor& x, const IntegerFactor& w, int64_t depth) {
  return can_read_bytes(b, x, w) && depth <= kDeepestWeightSum && are_plain_int8(b, w);
}

// The same factor in uint8, with a scalar zero point.
IntegerFactor as_unsigned(Builder& b, const IntegerFactor& x) {
  const Value zero_point = scalar_zero_point(b, x);
  if (b.dtype(x.values) == DType::kUInt8) return {x.values, b.cast(zero_point, DType::kUInt8)};
  const auto add_128 = [&](Value values) {
    const Value one = b.scalar(DType::kFloat32, 1);
    const Value raised = b.dequantise(values, one, b.scalar(DType::kInt8, -128));
    return b.quantise(raised, one, b.scalar(DType::kUInt8, 0));
  };
  return {apply_before_layout(b, x.values, add_128), add_128(zero_point)};
}

// The operands of a product of bytes. If the zero point is not 0, the third is the bias that corrects for it.
Values byte_operands(Builder& b, const IntegerFactor& x, Value w) {
  if (b.number(x.zero_point) == 0) return {x.values, w};
  const Value column_sums =
      b.reduce(Reduction::kSum, b.cast(w, DType::kFloat32), axis_range(0, b.rank(w) - 1));
  const Value row = b.cast(b.reshape(column_sums, {b.shape(w).back()}), DType::kInt32);
  return {x.values, w, b.mul(row, b.unary(Op::kNeg, b.cast(x.zero_point, DType::kInt32)))};
}

// `w` is int8 or int16, with no zero point.
Value convolve_bytes(Builder& b, const IntegerFactor& x, Value w, Conv conv) {
  IntegerFactor bytes = as_unsigned(b, x);
  const std::optional<double> zero_point = b.number(bytes.zero_point);
  if (zero_point && b.type(x.values).size() > 0) {
    conv.padding_value = static_cast<uint8_t>(*zero_point);
  } else {
    bytes.values = b.pad(bytes.values, conv.window.take_padding(), bytes.zero_point);
  }
  const Values operands = byte_operands(b, bytes, w);
  conv.epilogue.bias = operands.size() > 2;
  return b.emit(Op::kConv, operands, std::move(conv));
}

}  // namespace

Value integer_matmul(Builder& b, IntegerFactor a, IntegerFactor w) {
  const bool are_matrices = b.rank(a.values) >= 2 && b.rank(w.values) == 2;
  if (are_matrices && can_multiply_bytes(b, a, w, b.shape(w.values)[0])) {
    const Values operands = byte_operands(b, as_unsigned(b, a), w.values);
    return b.emit(Op::kMatMul, operands, MatMul{Epilogue{.bias = operands.size() > 2}});
  }
  const bool is_per_row = !has_one_zero_point(b, a) && b.rank(a.zero_point) == 1;
  if (is_per_row) a.zero_point = b.expand(a.zero_point, 1);
  const bool has_float = is_float(b.dtype(a.values)) || is_float(b.dtype(w.values));
  const DType working = has_float ? DType::kFloat32 : DType::kInt16;
  const Value left = centred(b, a, working);
  return b.matmul(left, centred(b, w, working));
}

Value integer_conv(Builder& b, IntegerFactor x, IntegerFactor w, Window window, int64_t groups) {
  const int64_t rank = b.rank(w.values);
  const int64_t depth = product(b.shape(w.values), 0, rank - 1);
  const bool is_depthwise = groups > 1 && b.shape(w.values)[rank - 2] == 1;
  Conv conv = {std::move(window), groups};
  if (!is_depthwise && can_multiply_bytes(b, x, w, depth))
    return convolve_bytes(b, x, w.values, std::move(conv));

  // Some depthwise kernels add in floats, and all take weights of int16.
  const bool fits_floats = is_depthwise && depth <= kDeepestFloatSum;
  if (fits_floats && b.shape(w.values).back() == groups && can_read_bytes(b, x, w)) {
    const Value weights = are_plain_int8(b, w) ? w.values : centred(b, w, DType::kInt16);
    return convolve_bytes(b, x, weights, std::move(conv));
  }
  const DType working = fits_floats ? DType::kFloat32 : DType::kInt16;
  return b.emit(Op::kConv, {centred(b, x, working), centred(b, w, working)}, std::move(conv));
}

}  // namespace hr::ir
