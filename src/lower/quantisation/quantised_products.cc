// Products and convolutions of quantised data.
#include <algorithm>
#include <string_view>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "ir/blocks.h"
#include "ir/integer_products.h"
#include "lower/common/conversions.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/quantisation/quantisation.h"

namespace hr::lower {
namespace {

using ir::IntegerFactor;

// The inputs that QLinearConv, QLinearMatMul and QGemm start with.
struct QLinearInput {
  enum : uint8_t { kData, kDataScale, kDataZeroPoint, kWeights, kWeightScale, kWeightZeroPoint };
};

Value as_float32(Builder& b, Value x) { return b.cast(x, DType::kFloat32); }

// A scale or a zero point of the left factor, or of the result. A vector has one for each row.
Value per_row(Builder& b, Value x) {
  if (b.rank(x) != 1) return x;
  return b.type(x).size() == 1 ? b.reshape(x, {}) : b.expand(x, 1);
}

// The factors are in ONNX's layout. Its data has one zero point, but TFLite's dynamic quantisation has one
// for each image.
Value conv_sums(Builder& b, const NodeContext& node, IntegerFactor x, IntegerFactor w) {
  const ir::Window window = window_of(node, b.shape(x.values), taps_of(b, node, x.values, w.values));
  const int64_t rank = b.rank(x.values);
  x.values = channels_last(b, x.values);
  w.values = taps_first(b, w.values);
  if (x.zero_point) x.zero_point = along(b, x.zero_point, 0, rank);
  if (w.zero_point) w.zero_point = along(b, w.zero_point, rank - 1, rank);
  return channels_first(b, integer_conv(b, x, w, window, node.count("group", 1)));
}

Values lower_matmul_integer(Builder& b, const NodeContext& node) {
  const Value sums = integer_matmul(b, {node.input(0), node.optional(2)}, {node.input(1), node.optional(3)});
  return {b.cast(sums, DType::kInt32)};
}

Values lower_conv_integer(Builder& b, const NodeContext& node) {
  const Value sums = conv_sums(b, node, {node.input(0), node.optional(2)}, {node.input(1), node.optional(3)});
  return {b.cast(sums, DType::kInt32)};
}

// (sums + bias) * scale. The bias may be left out.
Value scaled_sums(Builder& b, Value sums, Value bias, Value scale) {
  const Value y = b.dequantise(sums, scale);
  return bias ? b.add(y, b.dequantise(bias, scale)) : y;
}

// The sums and the bias are in units of `scale`. The result has the scale at input `result_scale`, and the
// zero point that follows it. As in ONNX Runtime, the two scales become one multiplier first.
Values requantised(Builder& b, const NodeContext& node, Value sums, Value bias, Value scale,
                   size_t result_scale) {
  const Value multiplier = b.div(scale, as_float32(b, per_row(b, node.input(result_scale))));
  const Value y = scaled_sums(b, sums, bias, multiplier);
  const Value zero_point = per_row(b, node.input(result_scale + 1));
  const DType to = b.dtype(zero_point);
  if (is_float(to)) return {cast_saturating(b, node, b.add(y, as_float32(b, zero_point)), to)};
  return {b.quantise(y, b.scalar(DType::kFloat32, 1), zero_point)};
}

IntegerFactor data_of(const NodeContext& node) {
  return {node.input(QLinearInput::kData), node.input(QLinearInput::kDataZeroPoint)};
}

IntegerFactor weights_of(const NodeContext& node) {
  return {node.input(QLinearInput::kWeights), node.input(QLinearInput::kWeightZeroPoint)};
}

Values lower_quantised_matmul(Builder& b, const NodeContext& node) {
  constexpr size_t kResultScale = 6;
  const Value sums = integer_matmul(b, data_of(node), weights_of(node));
  const Value data_scale = as_float32(b, per_row(b, node.input(QLinearInput::kDataScale)));
  const Value scale = b.mul(data_scale, as_float32(b, node.input(QLinearInput::kWeightScale)));
  return requantised(b, node, sums, /*bias=*/{}, scale, kResultScale);
}

Values lower_quantised_conv(Builder& b, const NodeContext& node) {
  constexpr size_t kResultScale = 6;
  constexpr size_t kBias = 8;
  const Value sums = conv_sums(b, node, data_of(node), weights_of(node));
  const auto per_filter = [&](Value x) { return along(b, x, 1, b.rank(sums)); };
  const Value bias = node.has(kBias) ? per_filter(node.input(kBias)) : Value();
  const Value scale = b.mul(node.input(QLinearInput::kDataScale), node.input(QLinearInput::kWeightScale));
  return requantised(b, node, sums, bias, per_filter(scale), kResultScale);
}

Values lower_quantised_gemm(Builder& b, const NodeContext& node) {
  constexpr size_t kBias = 6;
  constexpr size_t kResultScale = 7;
  // The zero point is two inputs after the matrix.
  const auto factor = [&](size_t input, std::string_view is_transposed) {
    const Value matrix = node.input(input, {-1, -1});
    return IntegerFactor{node.flag(is_transposed) ? transpose_matrices(b, matrix) : matrix,
                         node.input(input + 2)};
  };
  const IntegerFactor data = factor(QLinearInput::kData, "transA");
  const Value sums = integer_matmul(b, data, factor(QLinearInput::kWeights, "transB"));
  const Value data_scale = b.mul(node.input(QLinearInput::kDataScale), node.number("alpha", 1));
  const Value scale = b.mul(data_scale, node.input(QLinearInput::kWeightScale));
  if (!node.has(kResultScale)) return {scaled_sums(b, sums, node.optional(kBias), scale)};
  return requantised(b, node, sums, node.optional(kBias), scale, kResultScale);
}

struct ScaledFactor {
  Value values, scale, zero_point;
};

// The bias is a float, and may be left out. The result has the type of the data's scale.
Values matmul_to_float(Builder& b, const ScaledFactor& a, const ScaledFactor& w, Value bias) {
  const Value sums = integer_matmul(b, {a.values, a.zero_point}, {w.values, w.zero_point});
  Value y = b.dequantise(sums, b.mul(as_float32(b, per_row(b, a.scale)), as_float32(b, w.scale)));
  if (bias) y = b.add(y, as_float32(b, bias));
  return {b.cast(y, b.dtype(a.scale))};
}

Values lower_matmul_to_float(Builder& b, const NodeContext& node) {
  const ScaledFactor a = {node.input(0), node.input(2), node.optional(4)};
  const ScaledFactor w = {node.input(1), node.input(3), node.optional(5)};
  return matmul_to_float(b, a, w, node.optional(6));
}

Values lower_dynamic_matmul(Builder& b, const NodeContext& node) {
  const DynamicallyQuantised a = quantise_dynamically(b, node.input(0));
  const ScaledFactor w = {node.input(1), node.input(2), node.optional(3)};
  return matmul_to_float(b, {a.values, a.scale, a.zero_point}, w, node.optional(4));
}

void check_matmul_n_bits(const NodeView& node) { node.refuse_flag("weight_prepacked"); }

struct NBitsInput {
  enum : uint8_t { kData, kWeights, kScales, kZeroPoints, kBlockOfRow, kBias };
};

// The weights [N, K] in a form that a back end can keep packed. No value if they have none.
Value n_bits_as_blocks(Builder& b, const NodeContext& node) {
  constexpr int64_t kInt8AccuracyLevel = 4;
  const Value codes = node.input(NBitsInput::kWeights);
  const int64_t bits = node.count("bits", 4);
  if (node.is_for_trainer() || node.has(NBitsInput::kBlockOfRow) || bits > 8) return {};
  const ir::BlockMatrix matrix = {.rows = node.count("N"),
                                  .depth = node.count("K"),
                                  .block_size = node.count("block_size"),
                                  .bits = bits,
                                  .zero_point = int64_t{1} << (bits - 1)};
  const int64_t row_bytes = round_up(matrix.depth, matrix.block_size) * bits / 8;
  if (b.dtype(codes) != DType::kUInt8 || b.type(codes).size() != matrix.rows * row_bytes) return {};
  const bool allows_int8 = node.integer("accuracy_level", 0) == kInt8AccuracyLevel;
  return try_dequantise_blocks(
      b, {codes, node.input(NBitsInput::kScales), node.optional(NBitsInput::kZeroPoints)},
      {matrix, allows_int8});
}

// The weights [N, K] by element-wise operations, which take every form and have gradients.
Value n_bits_as_floats(Builder& b, const NodeContext& node) {
  const int64_t depth = node.count("K");
  const int64_t columns = node.count("N");
  const int64_t bits = node.count("bits", 4);
  const int64_t block_size = node.count("block_size");
  const int64_t blocks = ceil_div(depth, block_size);
  const Value values =
      b.reshape(unpack_fields(b, node.input(NBitsInput::kWeights), bits), {columns, blocks, block_size});

  const auto by_column = [&](Value x) { return b.reshape(x, {columns, b.type(x).size() / columns}); };
  // From [columns, blocks] to what broadcasts against the values.
  const auto per_block = [&](Value x) {
    x = b.slice(x, 1, 0, blocks);
    if (!node.has(NBitsInput::kBlockOfRow)) return b.expand(x, 2);
    const Value block_of_row = node.input(NBitsInput::kBlockOfRow, {-1});
    const int64_t missing = std::max<int64_t>(blocks * block_size - b.shape(block_of_row)[0], 0);
    return b.reshape(b.gather(x, b.pad(block_of_row, 0, 0, missing), 1), b.shape(values));
  };
  Value zero_point = b.integer(int64_t{1} << (bits - 1));
  if (node.has(NBitsInput::kZeroPoints)) {
    const Value given = by_column(node.input(NBitsInput::kZeroPoints));
    zero_point = per_block(is_float(b.dtype(given)) ? given : unpack_fields(b, given, bits));
  }
  const Value dequantised =
      b.dequantise(values, per_block(by_column(node.input(NBitsInput::kScales))), zero_point);
  return b.slice(by_column(dequantised), 1, 0, depth);
}

// Longer operands are in some other layout, and would be misread.
void check_n_bits_parameters(const Builder& b, const NodeContext& node) {
  const int64_t blocks = ceil_div(node.count("K"), node.count("block_size"));
  for (const size_t input : {NBitsInput::kScales, NBitsInput::kZeroPoints}) {
    if (!node.has(input)) continue;
    const ir::Type& type = b.type(node.input(input));
    const int64_t bits = std::min<int64_t>(node.count("bits", 4), 8);
    const int64_t per_column = is_float(type.dtype) ? blocks : ceil_div(blocks * bits, 8);
    const int64_t columns = node.count("N");
    if (type.size() % columns == 0 && type.size() / columns == per_column) continue;
    fail<ShapeError>("its ", input == NBitsInput::kScales ? "scales" : "zero points", " have shape ",
                     type.shape, ", but it needs ", per_column, " for each of ", columns, " columns");
  }
}

Values lower_matmul_n_bits(Builder& b, const NodeContext& node) {
  check_n_bits_parameters(b, node);
  const Value blocks = n_bits_as_blocks(b, node);
  const Value w = blocks ? blocks : n_bits_as_floats(b, node);
  Value y = b.matmul(as_float32(b, node.input(NBitsInput::kData)), transpose_matrices(b, w));
  if (node.has(NBitsInput::kBias)) y = b.add(y, as_float32(b, node.input(NBitsInput::kBias)));
  return {b.cast(y, b.dtype(node.input(NBitsInput::kData)))};
}

}  // namespace

std::span<const Lowering> quantised_product_lowerings() {
  constexpr std::string_view kConv =
      "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints";
  static constexpr Lowering kTable[] = {
      {.op = "ConvInteger", .since = 10, .code = lower_conv_integer, .inputs = {2, 4}, .attributes = kConv},
      {.op = "MatMulInteger", .since = 10, .code = lower_matmul_integer, .inputs = {2, 4}},
      {.op = "QLinearConv", .since = 10, .code = lower_quantised_conv, .inputs = {8, 9}, .attributes = kConv},
      {.op = "QLinearMatMul", .since = 10, .code = lower_quantised_matmul, .inputs = {8, 8}},
      {.op = "DynamicQuantizeMatMul",
       .since = 1,
       .code = lower_dynamic_matmul,
       .inputs = {3, 5},
       .domain = kMicrosoft},
      {.op = "MatMulIntegerToFloat",
       .since = 1,
       .code = lower_matmul_to_float,
       .inputs = {4, 7},
       .domain = kMicrosoft},
      // `accuracy_level` is the least precision that a runtime may use.
      {.op = "MatMulNBits",
       .since = 1,
       .code = lower_matmul_n_bits,
       .inputs = {3, 6},
       .attributes = "K:int N:int accuracy_level:int bits:int block_size:int weight_prepacked:int",
       .domain = kMicrosoft,
       .check = check_matmul_n_bits},
      {.op = "QGemm",
       .since = 1,
       .code = lower_quantised_gemm,
       .inputs = {6, 9},
       .attributes = "alpha:float transA:int transB:int",
       .domain = kMicrosoft},
  };
  return kTable;
}

}  // namespace hr::lower
