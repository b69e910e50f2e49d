// To and from quantised data, and the operators that are a float one in between.
#include "base/element.h"
#include "base/fail.h"
#include "lower/parts.h"
#include "lower/quantised.h"

namespace hr::lower {
namespace {

// A scale or a zero point of the first input: for the whole of it, for each place along an axis, or for
// each block along it.
Value spread(Builder& b, const Call& call, size_t input) {
  if (!call.has(input)) return {};
  const Value given = call.input(input);
  const Shape& shape = b.shape(call.input(0));
  if (b.type(given).size() == 1) return b.reshape(given, {});
  const int64_t axis = call.axis(1);
  if (call.integer("block_size", 0) == 0)
    return along(b, call.input(input, {shape[axis]}), axis, std::ssize(shape));
  Shape blocks = shape;
  blocks[axis] = ceil_div(shape[axis], call.count("block_size"));
  return b.slice(b.repeat(call.input(input, blocks), axis, std::min(call.count("block_size"), shape[axis])),
                 axis, 0, shape[axis]);
}

Values lower_quantise(Builder& b, const Call& call) {
  const Value x = call.input(0), scale = spread(b, call, 1), zero = spread(b, call, 2);
  const DType to = zero ? b.dtype(zero) : call.dtype("output_dtype", DType::kUInt8);
  const DType precision = call.dtype(
      "precision", is_half(b.dtype(x)) && b.dtype(x) == b.dtype(scale) ? b.dtype(x) : DType::kFloat32);
  const auto rounded = [&](Value v) { return real(b, b.cast(v, precision)); };
  const Value steps = rounded(b.div(rounded(x), rounded(scale)));
  if (!is_float(to)) return {round_to(b, steps, zero, to)};
  return {cast_saturating(b, call, zero && bits_of(to) < 8 ? b.add(steps, real(b, zero)) : steps, to)};
}

Values lower_dequantise(Builder& b, const Call& call) {
  const DType of_scale = b.dtype(call.input(1));
  const Value y = dequantise(b, call.input(0), spread(b, call, 1), spread(b, call, 2));
  return {b.cast(y, call.dtype("output_dtype", is_half(of_scale) ? of_scale : DType::kFloat32))};
}

Values lower_dynamic_quantise(Builder& b, const Call& call) { return quantise_dynamically(b, call.input(0)); }

// The input `first`, by the scale and the zero point that follow it.
Value restored(Builder& b, const Call& call, size_t first) {
  return dequantise(b, call.input(first), b.reshape(call.input(first + 1), {}),
                    call.has(first + 2) ? b.reshape(call.input(first + 2), {}) : Value());
}

// `y`, by the scale at input `first` and the zero point that follows it.
Values stored(Builder& b, const Call& call, Value y, size_t first) {
  const Value zero = call.has(first + 1) ? b.reshape(call.input(first + 1), {}) : Value();
  return {
      round_to(b, b.div(y, b.reshape(call.input(first), {})), zero, b.dtype(zero ? zero : call.input(0)))};
}

// These are named like the float operator, after "QLinear".
std::string_view float_name(const Call& call) { return std::string_view(call.node().op).substr(7); }

Values lower_quantised_unary(Builder& b, const Call& call) {
  const bool is_last = call.flag("channels_last");
  if (is_last) spatial_rank(b.shape(call.input(0)));
  const Value x = is_last ? channels_first(b, restored(b, call, 0)) : restored(b, call, 0);
  const Value y = call.as(b, float_name(call), {x})[0];
  return stored(b, call, is_last ? channels_last(b, y) : y, 3);
}

// `opset` chooses Softmax's meaning, but the default axis is the last at all of them.
Values lower_quantised_softmax(Builder& b, const Call& call) {
  NodeDef softmax;
  softmax.attributes["axis"] = call.integer("axis", -1);
  const Values inputs = {restored(b, call, 0)};
  const int64_t opset = call.count("opset", kNewestOpset);
  return stored(b, call, Call(b, softmax, opset, inputs).as(b, "Softmax", inputs, opset)[0], 3);
}

Values lower_quantised_binary(Builder& b, const Call& call) {
  return stored(b, call, call.as(b, float_name(call), {restored(b, call, 0), restored(b, call, 3)})[0], 6);
}

Values lower_quantised_where(Builder& b, const Call& call) {
  return stored(b, call, b.select(call.input(0), restored(b, call, 1), restored(b, call, 4)), 7);
}

Values lower_quantised_concat(Builder& b, const Call& call) {
  Values parts;
  for (size_t first = 2; first < call.inputs().size(); first += 3) parts.push_back(restored(b, call, first));
  return stored(b, call, call.as(b, "Concat", parts)[0], 0);
}

// Picks the rows first, so that the table stays small.
Values lower_gather_blocks(Builder& b, const Call& call) {
  const Value table = call.input(0), indices = call.input(1);
  const int64_t rank = b.rank(table), picked = wrap_axis(call.integer("gather_axis", 0), rank),
                blocked = wrap_axis(call.integer("quantize_axis", 1), rank);
  const int64_t bits = call.count("bits", 4), block = call.count("block_size", 128);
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
  const Value zero = call.has(3) ? per_code(rows(call.input(3), is_packed))
                     : is_packed ? b.integer(int64_t{1} << (bits - 1))
                                 : Value();
  return {b.cast(dequantise(b, codes, per_code(rows(call.input(2), false)), zero), b.dtype(call.input(2)))};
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
      {"DequantizeLinear", 10, lower_dequantise, {2, 3}, "axis:i block_size:i output_dtype:d"},
      {"DynamicQuantizeLinear", 11, lower_dynamic_quantise, {1, 1}, "", 0, 3},
      {"QuantizeLinear",
       10,
       lower_quantise,
       {2, 3},
       "axis:i block_size:i output_dtype:d precision:d saturate:i"},
      microsoft({"DequantizeLinear", 1, lower_dequantise, {2, 3}, "axis:i"}),
      microsoft({"GatherBlockQuantized",
                 1,
                 lower_gather_blocks,
                 {3, 4},
                 "bits:i block_size:i gather_axis:i quantize_axis:i"}),
      microsoft({"QLinearAdd", 1, lower_quantised_binary, {7, 8}}),
      microsoft(
          {"QLinearAveragePool",
           1,
           lower_quantised_unary,
           {4, 5},
           "auto_pad:s ceil_mode:i channels_last:i count_include_pad:i kernel_shape:I pads:I strides:I"}),
      microsoft({"QLinearConcat", 1, lower_quantised_concat, {5, kMany}, "axis:i"}),
      microsoft({"QLinearGlobalAveragePool", 1, lower_quantised_unary, {5, 5}, "channels_last:i"}),
      microsoft({"QLinearLeakyRelu", 1, lower_quantised_unary, {4, 5}, "alpha:f"}),
      microsoft({"QLinearMul", 1, lower_quantised_binary, {7, 8}}),
      microsoft({"QLinearSigmoid", 1, lower_quantised_unary, {4, 5}}),
      microsoft({"QLinearSoftmax", 1, lower_quantised_softmax, {5, 5}, "axis:i opset:i"}),
      microsoft({"QLinearWhere", 1, lower_quantised_where, {9, 9}}),
      microsoft({"QuantizeLinear", 1, lower_quantise, {2, 3}, "axis:i"}),
  };
  return kTable;
}

}  // namespace hr::lower
