// To and from quantised data, and the operators that are a float one in between.
#include "base/element.h"
#include "base/fail.h"
#include "lower/common/conversions.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/quantisation/quantised.h"

namespace hr::lower {
namespace {

// A scale or a zero point of the first input: for the whole of it, for each place along an axis, or for
// each block along it.
Value spread(Builder& b, const NodeContext& node, size_t input) {
  if (!node.has(input)) return {};
  const Value given = node.input(input);
  const Shape& shape = b.shape(node.input(0));
  if (b.type(given).size() == 1) return b.reshape(given, {});
  const int64_t axis = node.axis(1);
  if (node.integer("block_size", 0) == 0)
    return along(b, node.input(input, {shape[axis]}), axis, std::ssize(shape));
  Shape blocks = shape;
  blocks[axis] = ceil_div(shape[axis], node.count("block_size"));
  return b.slice(b.repeat(node.input(input, blocks), axis, std::min(node.count("block_size"), shape[axis])),
                 axis, 0, shape[axis]);
}

Values lower_quantise(Builder& b, const NodeContext& node) {
  const Value x = node.input(0), scale = spread(b, node, 1), zero = spread(b, node, 2);
  const DType to = zero ? b.dtype(zero) : node.dtype("output_dtype", DType::kUInt8);
  const DType precision = node.dtype(
      "precision", is_half(b.dtype(x)) && b.dtype(x) == b.dtype(scale) ? b.dtype(x) : DType::kFloat32);
  const auto rounded = [&](Value v) { return real(b, b.cast(v, precision)); };
  const Value steps = rounded(b.div(rounded(x), rounded(scale)));
  if (!is_float(to)) return {round_to(b, steps, zero, to)};
  return {cast_saturating(b, node, zero && bits_of(to) < 8 ? b.add(steps, real(b, zero)) : steps, to)};
}

Values lower_dequantise(Builder& b, const NodeContext& node) {
  const DType of_scale = b.dtype(node.input(1));
  const Value y = dequantise(b, node.input(0), spread(b, node, 1), spread(b, node, 2));
  return {b.cast(y, node.dtype("output_dtype", is_half(of_scale) ? of_scale : DType::kFloat32))};
}

Values lower_dynamic_quantise(Builder& b, const NodeContext& node) {
  return quantise_dynamically(b, node.input(0));
}

// The input `first`, by the scale and the zero point that follow it.
Value restored(Builder& b, const NodeContext& node, size_t first) {
  return dequantise(b, node.input(first), b.reshape(node.input(first + 1), {}),
                    node.has(first + 2) ? b.reshape(node.input(first + 2), {}) : Value());
}

// `y`, by the scale at input `first` and the zero point that follows it.
Values stored(Builder& b, const NodeContext& node, Value y, size_t first) {
  const Value zero = node.has(first + 1) ? b.reshape(node.input(first + 1), {}) : Value();
  return {
      round_to(b, b.div(y, b.reshape(node.input(first), {})), zero, b.dtype(zero ? zero : node.input(0)))};
}

// These are named like the float operator, after "QLinear".
std::string_view float_name(const NodeContext& node) { return std::string_view(node.def().op).substr(7); }

Values lower_quantised_unary(Builder& b, const NodeContext& node) {
  const bool is_last = node.flag("channels_last");
  if (is_last) spatial_rank(b.shape(node.input(0)));
  const Value x = is_last ? channels_first(b, restored(b, node, 0)) : restored(b, node, 0);
  const Value y = node.as(b, float_name(node), {x})[0];
  return stored(b, node, is_last ? channels_last(b, y) : y, 3);
}

// `opset` chooses Softmax's meaning, but the default axis is the last at all of them.
Values lower_quantised_softmax(Builder& b, const NodeContext& node) {
  NodeDef softmax;
  softmax.attributes["axis"] = node.integer("axis", -1);
  const Values inputs = {restored(b, node, 0)};
  const int64_t opset = node.count("opset", kNewestOpset);
  return stored(b, node, NodeContext(b, softmax, opset, inputs).as(b, "Softmax", inputs, opset)[0], 3);
}

Values lower_quantised_binary(Builder& b, const NodeContext& node) {
  return stored(b, node, node.as(b, float_name(node), {restored(b, node, 0), restored(b, node, 3)})[0], 6);
}

Values lower_quantised_where(Builder& b, const NodeContext& node) {
  return stored(b, node, b.select(node.input(0), restored(b, node, 1), restored(b, node, 4)), 7);
}

Values lower_quantised_concat(Builder& b, const NodeContext& node) {
  Values parts;
  for (size_t first = 2; first < node.inputs().size(); first += 3) parts.push_back(restored(b, node, first));
  return stored(b, node, node.as(b, "Concat", parts)[0], 0);
}

// Picks the rows first, so that the table stays small.
Values lower_gather_blocks(Builder& b, const NodeContext& node) {
  const Value table = node.input(0), indices = node.input(1);
  const int64_t rank = b.rank(table), picked = wrap_axis(node.integer("gather_axis", 0), rank),
                blocked = wrap_axis(node.integer("quantize_axis", 1), rank);
  const int64_t bits = node.count("bits", 4), block = node.count("block_size", 128);
  const bool is_packed = b.dtype(table) == DType::kUInt8;
  if (picked == blocked || (is_packed && blocked != rank - 1))
    fail<ModelError>("it cannot gather along axis ", picked, " with blocks along axis ", blocked);
  const int64_t axis = blocked < picked ? blocked : blocked + b.rank(indices) - 1;
  const auto rows = [&](Value x, bool unpacks) {
    if (b.rank(x) != rank)
      fail<ShapeError>("shape ", b.shape(x), " does not fit a table of shape ", b.shape(table));
    return unpacks ? unpack_fields(b, b.gather(x, indices, picked), bits) : b.gather(x, indices, picked);
  };
  const Value codes = rows(table, is_packed);
  const auto per_code = [&](Value x) {
    const int64_t size = b.shape(codes)[axis];
    if (b.shape(x)[axis] < ceil_div(size, block))
      fail<ShapeError>("it has too few scales or zero points for blocks of ", block);
    return b.slice(b.repeat(x, axis, block), axis, 0, size);
  };
  const Value zero = node.has(3) ? per_code(rows(node.input(3), is_packed))
                     : is_packed ? b.integer(int64_t{1} << (bits - 1))
                                 : Value();
  return {b.cast(dequantise(b, codes, per_code(rows(node.input(2), false)), zero), b.dtype(node.input(2)))};
}

}  // namespace

Value dequantise(Builder& b, Value x, Value scale, Value zero) {
  return b.mul(zero && b.number(zero) != 0 ? b.sub(real(b, x), real(b, zero)) : real(b, x), real(b, scale));
}

Value round_to(Builder& b, Value steps, Value zero, DType to) {
  const auto [least, greatest] = range_of(to);
  Value whole = b.unary(Op::kRound, steps);
  if (zero && b.number(zero) != 0) whole = b.add(whole, real(b, zero));
  // The greatest int32 is not a float.
  return b.cast(
      b.saturate(whole, static_cast<float>(least), static_cast<float>(std::min(greatest, 0x1p31 - 128))), to);
}

Values quantise_dynamically(Builder& b, Value x) {
  const auto extreme = [&](ir::Reduction::Kind kind) {
    return b.reshape(b.reduce(kind, x, axis_range(0, b.rank(x))), {});
  };
  const Value low = b.clamp(extreme(ir::Reduction::kMin), -INFINITY, 0),
              high = b.clamp(extreme(ir::Reduction::kMax), 0, INFINITY);
  const Value scale = b.select(b.equal(low, high), b.scalar_like(x, 1), b.div(b.sub(high, low), 255));
  const Value zero = round_to(b, b.div(b.unary(Op::kNeg, low), scale), {}, DType::kUInt8);
  return {round_to(b, b.div(x, scale), zero, DType::kUInt8), scale, zero};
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
