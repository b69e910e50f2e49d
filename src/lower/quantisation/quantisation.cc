// To and from quantised data, and the operators that are a float one in between.
#include "lower/quantisation/quantisation.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "ir/blocks.h"
#include "lower/common/conversions.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// The IR's form for a scale per block. `axis` is split into the blocks and the places within one, so that
// scales broadcast. `convert` gets the split data, and its result is joined again.
Value in_blocks(Builder& b, Value x, int64_t axis, int64_t block_size,
                const std::function<Value(Value)>& convert) {
  const int64_t size = b.shape(x)[axis];
  const int64_t blocks = ceil_div(size, block_size);
  const int64_t places = std::min(block_size, size);
  const Value padded = b.pad(x, axis, 0, blocks * places - size);
  Shape split = b.shape(x);
  split[axis] = blocks;
  split.insert(split.begin() + axis + 1, places);
  const Value converted = convert(b.reshape(padded, split));
  return b.slice(b.reshape(converted, b.shape(padded)), axis, 0, size);
}

using Conversion = std::function<Value(Value x, Value scale, Value zero_point)>;

// For QuantizeLinear and DequantizeLinear. Calls `convert` with a scale and a zero point that broadcast
// against the data, whether they are per tensor, per axis or per block. The zero point may be left out.
Value with_parameters(Builder& b, const NodeContext& node, const Conversion& convert) {
  const Value x = node.input(0);
  const auto is_scalar = [&](size_t input) {
    return !node.has(input) || b.type(node.input(input)).size() == 1;
  };
  const bool has_blocks = node.integer("block_size", 0) != 0 && !(is_scalar(1) && is_scalar(2));
  const auto parameter = [&](size_t input) -> Value {
    if (!node.has(input)) return {};
    if (is_scalar(input)) return b.reshape(node.input(input), {});
    const int64_t axis = node.axis(1);
    if (!has_blocks) return along(b, node.input(input, {b.shape(x)[axis]}), axis, b.rank(x));
    Shape shape = b.shape(x);
    shape[axis] = ceil_div(shape[axis], node.count("block_size"));
    return b.expand(node.input(input, shape), axis + 1);
  };
  const Value scale = parameter(1);
  const Value zero_point = parameter(2);
  if (!has_blocks) return convert(x, scale, zero_point);
  return in_blocks(b, x, node.axis(1), node.count("block_size"),
                   [&](Value blocks) { return convert(blocks, scale, zero_point); });
}

// x / scale as float32, but computed in `precision`.
Value divide_in(Builder& b, DType precision, Value x, Value scale) {
  const auto rounded = [&](Value value) { return b.cast(b.cast(value, precision), DType::kFloat32); };
  return rounded(b.div(rounded(x), rounded(scale)));
}

Values lower_quantise(Builder& b, const NodeContext& node) {
  const DType from = b.dtype(node.input(0));
  const DType to = node.has(2) ? b.dtype(node.input(2)) : node.dtype("output_dtype", DType::kUInt8);
  const bool are_both_half = is_half(from) && from == b.dtype(node.input(1));
  const DType precision = node.dtype("precision", are_both_half ? from : DType::kFloat32);
  const auto to_integers = [&](Value x, Value scale, Value zero_point) {
    if (!zero_point) zero_point = b.scalar(to, 0);
    if (precision == DType::kFloat32) return b.quantise(x, scale, zero_point);
    return b.quantise(divide_in(b, precision, x, scale), b.scalar(DType::kFloat32, 1), zero_point);
  };
  const auto to_floats = [&](Value x, Value scale, Value zero_point) {
    Value quotient = divide_in(b, precision, x, scale);
    // The standard ignores the zero point of float8.
    if (zero_point && bits_of(to) < 8) quotient = b.add(quotient, b.cast(zero_point, DType::kFloat32));
    return cast_saturating(b, node, quotient, to);
  };
  return {is_float(to) ? with_parameters(b, node, to_floats) : with_parameters(b, node, to_integers)};
}

Values lower_dequantise(Builder& b, const NodeContext& node) {
  const DType scale_type = b.dtype(node.input(1));
  const DType to = node.dtype("output_dtype", is_half(scale_type) ? scale_type : DType::kFloat32);
  const auto dequantise = [&](Value x, Value scale, Value zero_point) {
    return b.dequantise(x, scale, zero_point);
  };
  return {b.cast(with_parameters(b, node, dequantise), to)};
}

Values lower_dynamic_quantise(Builder& b, const NodeContext& node) {
  const auto [values, scale, zero_point] = quantise_dynamically(b, node.input(0));
  return {values, scale, zero_point};
}

// ONNX Runtime's QLinear operators dequantise their inputs, apply a float operator, and quantise its result.

// The input `first`, by the scale and the zero point that follow it.
Value dequantised_input(Builder& b, const NodeContext& node, size_t first) {
  const Value zero_point = node.has(first + 2) ? b.reshape(node.input(first + 2), {}) : Value();
  return b.dequantise(node.input(first), b.reshape(node.input(first + 1), {}), zero_point);
}

// `y`, by the scale at input `scale` and the zero point that follows it.
Values quantised_result(Builder& b, const NodeContext& node, Value y, size_t scale) {
  const Value zero_point =
      node.has(scale + 1) ? b.reshape(node.input(scale + 1), {}) : b.scalar_like(node.input(0), 0);
  return {b.quantise(y, b.reshape(node.input(scale), {}), zero_point)};
}

Value apply_float_operator(Builder& b, const NodeContext& node, const Values& inputs) {
  constexpr std::string_view kPrefix = "QLinear";
  return node.as(b, std::string_view(node.def().op).substr(kPrefix.size()), inputs)[0];
}

Values lower_quantised_unary(Builder& b, const NodeContext& node) {
  const Value x = dequantised_input(b, node, 0);
  if (!node.flag("channels_last")) return quantised_result(b, node, apply_float_operator(b, node, {x}), 3);
  spatial_rank(b.shape(x));
  const Value y = apply_float_operator(b, node, {channels_first(b, x)});
  return quantised_result(b, node, channels_last(b, y), 3);
}

// `opset` chooses Softmax's meaning, but the default axis is the last at all of them.
Values lower_quantised_softmax(Builder& b, const NodeContext& node) {
  NodeDef softmax;
  softmax.attributes["axis"] = node.integer("axis", -1);
  const Values inputs = {dequantised_input(b, node, 0)};
  const int64_t opset = node.count("opset", kNewestOpset);
  const Value y = NodeContext(b, NodeView(softmax, opset), inputs).as(b, "Softmax", inputs, opset)[0];
  return quantised_result(b, node, y, 3);
}

Values lower_quantised_binary(Builder& b, const NodeContext& node) {
  const Values inputs = {dequantised_input(b, node, 0), dequantised_input(b, node, 3)};
  return quantised_result(b, node, apply_float_operator(b, node, inputs), 6);
}

Values lower_quantised_where(Builder& b, const NodeContext& node) {
  const Value if_true = dequantised_input(b, node, 1);
  const Value if_false = dequantised_input(b, node, 4);
  return quantised_result(b, node, b.select(node.input(0), if_true, if_false), 7);
}

Values lower_quantised_concat(Builder& b, const NodeContext& node) {
  Values parts;
  for (size_t first = 2; first < node.inputs().size(); first += 3)
    parts.push_back(dequantised_input(b, node, first));
  return quantised_result(b, node, apply_float_operator(b, node, parts), 0);
}

// The table stays small, since it stays packed or only the gathered rows are dequantised.
Values lower_gather_blocks(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kTable, kIndices, kScales, kZeroPoints };
  const Value table = node.input(kTable);
  const Value indices = node.input(kIndices);
  const int64_t rank = b.rank(table);
  const int64_t gather_axis = wrap_axis(node.integer("gather_axis", 0), rank);
  const int64_t block_axis = wrap_axis(node.integer("quantize_axis", 1), rank);
  const int64_t bits = node.count("bits", 4);
  const int64_t block_size = node.count("block_size", 128);
  const bool is_packed = b.dtype(table) == DType::kUInt8;
  if (gather_axis == block_axis || (is_packed && block_axis != rank - 1))
    fail<ModelError>("it cannot gather along axis ", gather_axis, " with blocks along axis ", block_axis);

  for (const Input input : {kScales, kZeroPoints}) {
    if (!node.has(input)) continue;
    const Shape& shape = b.shape(node.input(input));
    if (std::ssize(shape) != rank || shape[gather_axis] != b.shape(table)[gather_axis])
      fail<ShapeError>("shape ", shape, " does not fit a table of shape ", b.shape(table));
  }
  const DType result_type = b.dtype(node.input(kScales));

  // The rows of a matrix can come from the packing that a product with it reads.
  if (rank == 2 && gather_axis == 0 && bits <= 8 && !b.is_constant(indices) && !node.is_for_trainer()) {
    const ir::BlockMatrix matrix = {.rows = b.shape(table)[0],
                                    .depth = b.shape(table)[1] * (is_packed ? 8 / bits : 1),
                                    .block_size = block_size,
                                    .bits = is_packed ? bits : bits_of(b.dtype(table)),
                                    .zero_point = is_packed ? int64_t{1} << (bits - 1) : 0};
    const ir::BlockOperands operands = {table, node.input(kScales), node.optional(kZeroPoints)};
    if (const Value blocks = try_dequantise_blocks(b, operands, {matrix}))
      return {b.cast(b.gather(blocks, indices, 0), result_type)};
  }

  const auto gathered = [&](Input input) {
    const Value rows = b.gather(node.input(input), indices, gather_axis);
    return is_packed && input != kScales ? unpack_fields(b, rows, bits) : rows;
  };
  const Value values = gathered(kTable);
  const int64_t axis = block_axis < gather_axis ? block_axis : block_axis + b.rank(indices) - 1;
  const auto per_block = [&](Input input) {
    const Value x = gathered(input);
    const int64_t blocks = ceil_div(b.shape(values)[axis], block_size);
    if (b.shape(x)[axis] < blocks)
      fail<ShapeError>("it has too few scales or zero points for blocks of ", block_size);
    return b.expand(b.slice(x, axis, 0, blocks), axis + 1);
  };
  Value zero_point;
  if (node.has(kZeroPoints)) {
    zero_point = per_block(kZeroPoints);
  } else if (is_packed) {
    zero_point = b.integer(int64_t{1} << (bits - 1));
  }
  const Value scale = per_block(kScales);
  const Value y = in_blocks(b, values, axis, block_size,
                            [&](Value blocks) { return b.dequantise(blocks, scale, zero_point); });
  return {b.cast(y, result_type)};
}

}  // namespace

DynamicallyQuantised quantise_dynamically(Builder& b, Value x) {
  const auto extreme = [&](ir::Reduction::Kind kind) {
    return b.reshape(b.reduce(kind, x, axis_range(0, b.rank(x))), {});
  };
  const Value low = b.clamp(extreme(ir::Reduction::kMin), -INFINITY, 0);
  const Value high = b.clamp(extreme(ir::Reduction::kMax), 0, INFINITY);
  const Value scale = b.select(b.equal(low, high), b.scalar_like(x, 1), b.div(b.sub(high, low), 255));
  const Value zero_point = b.quantise(b.unary(Op::kNeg, low), scale, b.scalar(DType::kUInt8, 0));
  return {b.quantise(x, scale, zero_point), scale, zero_point};
}

std::span<const Lowering> quantisation_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "DequantizeLinear",
       .since = 10,
       .code = lower_dequantise,
       .inputs = {2, 3},
       .attributes = "axis:int block_size:int output_dtype:dtype"},
      {.op = "DynamicQuantizeLinear", .since = 11, .code = lower_dynamic_quantise, .outputs = 3},
      {.op = "QuantizeLinear",
       .since = 10,
       .code = lower_quantise,
       .inputs = {2, 3},
       .attributes = "axis:int block_size:int output_dtype:dtype precision:dtype saturate:int"},
      {.op = "DequantizeLinear",
       .since = 1,
       .code = lower_dequantise,
       .inputs = {2, 3},
       .attributes = "axis:int",
       .domain = kMicrosoft},
      {.op = "GatherBlockQuantized",
       .since = 1,
       .code = lower_gather_blocks,
       .inputs = {3, 4},
       .attributes = "bits:int block_size:int gather_axis:int quantize_axis:int",
       .domain = kMicrosoft},
      {.op = "QLinearAdd",
       .since = 1,
       .code = lower_quantised_binary,
       .inputs = {7, 8},
       .domain = kMicrosoft},
      {.op = "QLinearAveragePool",
       .since = 1,
       .code = lower_quantised_unary,
       .inputs = {4, 5},
       .attributes = "auto_pad:string ceil_mode:int channels_last:int count_include_pad:int "
                     "kernel_shape:ints pads:ints strides:ints",
       .domain = kMicrosoft},
      {.op = "QLinearConcat",
       .since = 1,
       .code = lower_quantised_concat,
       .inputs = {5, kMany},
       .attributes = "axis:int",
       .domain = kMicrosoft},
      {.op = "QLinearGlobalAveragePool",
       .since = 1,
       .code = lower_quantised_unary,
       .inputs = {5, 5},
       .attributes = "channels_last:int",
       .domain = kMicrosoft},
      {.op = "QLinearLeakyRelu",
       .since = 1,
       .code = lower_quantised_unary,
       .inputs = {4, 5},
       .attributes = "alpha:float",
       .domain = kMicrosoft},
      {.op = "QLinearMul",
       .since = 1,
       .code = lower_quantised_binary,
       .inputs = {7, 8},
       .domain = kMicrosoft},
      {.op = "QLinearSigmoid",
       .since = 1,
       .code = lower_quantised_unary,
       .inputs = {4, 5},
       .domain = kMicrosoft},
      {.op = "QLinearSoftmax",
       .since = 1,
       .code = lower_quantised_softmax,
       .inputs = {5, 5},
       .attributes = "axis:int opset:int",
       .domain = kMicrosoft},
      {.op = "QLinearWhere",
       .since = 1,
       .code = lower_quantised_where,
       .inputs = {9, 9},
       .domain = kMicrosoft},
      {.op = "QuantizeLinear",
       .since = 1,
       .code = lower_quantise,
       .inputs = {2, 3},
       .attributes = "axis:int",
       .domain = kMicrosoft},
  };
  return kTable;
}

}  // namespace hr::lower
