// Products and convolutions of quantised data.
#include "base/bytes.h"
#include "base/element.h"
#include "base/fail.h"
#include "lower/common/conversions.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/quantisation/quantised.h"

namespace hr::lower {
namespace {

// A depthwise convolution has no integer kernel. Up to this depth, sums of products of 9-bit integers stay
// below 2^24, where float32 is exact.
constexpr int64_t kDeepestExactSum = 258;

Value centred(Builder& b, Value x, Value zero, DType to) {
  if (size_of(b.dtype(x)) != 1) fail<ModelError>("it needs 8-bit data, but got ", b.dtype(x));
  const Value moved = zero && b.number(zero) != 0 ? b.sub(real(b, x), real(b, zero)) : real(b, x);
  if (b.shape(moved) != b.shape(x))
    fail<ShapeError>("a zero point of shape ", b.shape(zero), " does not fit shape ", b.shape(x));
  return b.cast(moved, to);
}

Value per_row(Builder& b, Value x) {
  return !x || b.rank(x) != 1 ? x : b.type(x).size() == 1 ? b.reshape(x, {}) : b.expand(x, 1);
}

// ONNX has one zero point for all images. TFLite's dynamic quantisation has one for each.
Value per_image(Builder& b, Value zero, int64_t rank) {
  return b.type(zero).size() == 1 ? b.reshape(zero, {}) : along(b, zero, 0, rank);
}

bool is_all_zero(const Builder& b, Value x) {
  if (!x || !b.is_constant(x) || b.type(x).size() > 1 << 16) return !x;
  const Tensor tensor = b.contents(x);
  return std::ranges::all_of(bytes_in(tensor), [](char byte) { return byte == 0; });
}

// The usual case, for which there are the fastest instructions: symmetric int8 weights, and one zero point
// for the data. The bytes are multiplied as they are, and a bias takes out what that zero point adds.
struct ByteFactors {
  Value x, zero;

  static std::optional<ByteFactors> from(Builder& b, Value x, Value x_zero, Value w, Value w_zero) {
    const DType dtype = b.dtype(x);
    if ((dtype != DType::kUInt8 && dtype != DType::kInt8) || b.dtype(w) != DType::kInt8 ||
        !b.is_constant(w) || (x_zero && b.type(x_zero).size() != 1) || !is_all_zero(b, w_zero))
      return std::nullopt;
    const auto as_unsigned = [&](Value v) {
      return dtype == DType::kUInt8 ? b.cast(v, dtype)
                                    : b.cast(b.clamp(b.add(real(b, v), 128), 0, 255), DType::kUInt8);
    };
    return ByteFactors{as_unsigned(x), as_unsigned(x_zero ? b.reshape(x_zero, {}) : b.scalar(dtype, 0))};
  }

  Value bias(Builder& b, Value w, const Axes& depth) const {
    if (b.number(zero) == 0) return {};
    const Value sums = b.reduce(ir::Reduction::kSum, real(b, w), depth);
    return b.mul(b.cast(b.reshape(sums, {b.type(sums).size()}), DType::kInt32),
                 b.unary(Op::kNeg, b.cast(zero, DType::kInt32)));
  }
};

// Up to this depth, the sums of int8 weights are exact in float32.
constexpr int64_t kDeepestBytes = 1 << 17;

Value integer_conv(Builder& b, const NodeContext& node, Value x, Value x_zero, Value w, Value w_zero) {
  const int64_t rank = spatial_rank(b.shape(w)) + 2, depth = product(b.shape(w), 1, rank);
  const bool is_depthwise = b.shape(w)[1] == 1 && node.count("group", 1) > 1;
  if (const auto bytes =
          is_depthwise || depth > kDeepestBytes ? std::nullopt : ByteFactors::from(b, x, x_zero, w, w_zero))
    return convolve(b, node, bytes->x, w, bytes->bias(b, w, axis_range(1, rank)), bytes->zero);
  const DType working = is_depthwise && depth <= kDeepestExactSum ? DType::kFloat32 : DType::kInt16;
  return convolve(b, node, centred(b, x, x_zero ? per_image(b, x_zero, rank) : x_zero, working),
                  centred(b, w, w_zero ? along(b, w_zero, 0, rank) : w_zero, working));
}

// Up to this depth, no sum of products of codes less their zero points can overflow int32. A file's float
// product must not wrap, so a deeper one stays in floats.
constexpr int64_t kDeepestSafeSum = INT32_MAX / (255 * 255);

// What `dequantise` made a value from.
struct Quantised {
  Value codes, scale, zero;

  /// Its scale and zero point must be scalars, or lie along `axis`.
  static std::optional<Quantised> behind(const Builder& b, Value x, std::optional<int64_t> axis) {
    const ir::Node& scaled = b.node(x);
    if (scaled.op != Op::kMul || scaled.type.dtype != DType::kFloat32) return std::nullopt;
    const ir::Node& moved = b.node(scaled.inputs[0]);
    const ir::Node& cast = moved.op == Op::kSub ? b.node(moved.inputs[0]) : moved;
    if (cast.op != Op::kCast || cast.type != scaled.type) return std::nullopt;
    const Quantised found = {cast.inputs[0], scaled.inputs[1],
                             moved.op == Op::kSub ? moved.inputs[1] : Value()};
    const auto fits = [&](Value v) {
      return b.rank(v) == 0 || (axis && b.rank(v) == b.rank(x) && b.type(v).size() == b.shape(v)[*axis]);
    };
    const bool is_bytes = b.dtype(found.codes) == DType::kUInt8 || b.dtype(found.codes) == DType::kInt8;
    return is_bytes && fits(found.scale) &&
                   (!found.zero || (fits(found.zero) && is_code(b, found.zero, b.dtype(found.codes))))
               ? std::optional(found)
               : std::nullopt;
  }

  static bool is_code(const Builder& b, Value zero, DType dtype) {
    const ir::Node& maker = b.node(zero);
    if (maker.op == Op::kCast) return b.dtype(maker.inputs[0]) == dtype;
    return maker.op == Op::kConstant && b.type(zero).size() <= Builder::kSmall &&
           first_inexact(b.contents(zero), dtype) < 0;
  }

  Value zero_code(Builder& b) const {
    return !zero                          ? zero
           : b.node(zero).op == Op::kCast ? b.node(zero).inputs[0]
                                          : b.cast(zero, b.dtype(codes));
  }
};

Values lower_matmul_integer(Builder& b, const NodeContext& node) {
  return {b.cast(integer_matmul(b, node.input(0), node.optional(2), node.input(1), node.optional(3)),
                 DType::kInt32)};
}

Values lower_conv_integer(Builder& b, const NodeContext& node) {
  return {b.cast(integer_conv(b, node, node.input(0), node.optional(2), node.input(1), node.optional(3)),
                 DType::kInt32)};
}

// `sums` are in units of `scale`. The result's scale is input `first`, and its zero point the next.
Values requantised(Builder& b, const NodeContext& node, Value sums, Value scale, size_t first) {
  const Value steps = b.mul(sums, b.div(scale, real(b, per_row(b, node.input(first))))),
              zero = per_row(b, node.input(first + 1));
  const DType to = b.dtype(zero);
  return {is_float(to) ? cast_saturating(b, node, b.add(steps, real(b, zero)), to)
                       : round_to(b, steps, zero, to)};
}

Values lower_quantised_matmul(Builder& b, const NodeContext& node) {
  const Value sums = real(b, integer_matmul(b, node.input(0), node.input(2), node.input(3), node.input(5)));
  return requantised(b, node, sums, b.mul(real(b, per_row(b, node.input(1))), real(b, node.input(4))), 6);
}

Values lower_quantised_conv(Builder& b, const NodeContext& node) {
  Value sums = real(b, integer_conv(b, node, node.input(0), node.input(2), node.input(3), node.input(5)));
  if (node.has(8)) sums = b.add(sums, along(b, real(b, node.input(8)), 1, b.rank(sums)));
  return requantised(b, node, sums, along(b, b.mul(node.input(1), node.input(4)), 1, b.rank(sums)), 6);
}

Values lower_quantised_gemm(Builder& b, const NodeContext& node) {
  const auto factor = [&](size_t i, std::string_view transposed) {
    return node.flag(transposed) ? b.transpose(node.input(i), {1, 0}) : node.input(i, {-1, -1});
  };
  Value sums =
      real(b, integer_matmul(b, factor(0, "transA"), node.input(2), factor(3, "transB"), node.input(5)));
  if (node.has(6)) sums = b.add(sums, real(b, node.input(6)));
  const Value scale = b.mul(b.mul(node.input(1), node.number("alpha", 1)), node.input(4));
  return node.has(7) ? requantised(b, node, sums, scale, 7) : Values{b.mul(sums, scale)};
}

// The inputs are those of MatMulIntegerToFloat.
Values scaled_matmul(Builder& b, const Values& in) {
  const Value sums = real(b, integer_matmul(b, in[0], in[4], in[1], in[5]));
  const Value y = b.mul(sums, b.mul(real(b, per_row(b, in[2])), real(b, in[3])));
  return {b.cast(in[6] ? b.add(y, real(b, in[6])) : y, b.dtype(in[2]))};
}

Values lower_matmul_to_float(Builder& b, const NodeContext& node) {
  return scaled_matmul(b, {node.input(0), node.input(1), node.input(2), node.input(3), node.optional(4),
                           node.optional(5), node.optional(6)});
}

Values lower_dynamic_matmul(Builder& b, const NodeContext& node) {
  const Values a = quantise_dynamically(b, node.input(0));
  return scaled_matmul(b,
                       {a[0], node.input(1), a[1], node.input(2), a[2], node.optional(3), node.optional(4)});
}

void check_matmul_n_bits(const NodeView& node) { node.refuse_flag("weight_prepacked"); }

// The weights are restored to float32 when the model is compiled.
Values lower_matmul_n_bits(Builder& b, const NodeContext& node) {
  const int64_t depth = node.count("K"), columns = node.count("N"), bits = node.count("bits", 4),
                block = node.count("block_size");
  const int64_t blocks = ceil_div(depth, block);
  const auto by_column = [&](Value x) { return b.reshape(x, {columns, b.type(x).size() / columns}); };
  Value codes = b.reshape(unpack_fields(b, node.input(1), bits), {columns, blocks, block});
  const auto per_code = [&](Value x) {
    if (b.shape(x)[1] < blocks)
      fail<ShapeError>("it has too few scales or zero points for ", blocks, " blocks");
    x = b.slice(x, 1, 0, blocks);
    if (!node.has(4)) return b.expand(x, 2);
    const Value groups = node.input(4, {-1});
    return b.reshape(
        b.gather(x, b.pad(groups, 0, 0, std::max<int64_t>(blocks * block - b.shape(groups)[0], 0)), 1),
        b.shape(codes));
  };
  Value zero = b.integer(int64_t{1} << (bits - 1));
  if (node.has(3))
    zero = per_code(is_float(b.dtype(node.input(3))) ? by_column(node.input(3))
                                                     : unpack_fields(b, by_column(node.input(3)), bits));
  codes = b.slice(by_column(dequantise(b, codes, per_code(by_column(node.input(2))), zero)), 1, 0, depth);
  const Value y = b.matmul(real(b, node.input(0)), b.transpose(codes, {1, 0}));
  return {b.cast(node.has(5) ? b.add(y, real(b, node.input(5))) : y, b.dtype(node.input(0)))};
}

}  // namespace

Value convolve_codes(Builder& b, const NodeContext& node) {
  const Shape& filters = b.shape(node.input(1));
  if (filters.size() < 3 || filters[1] == 1 || product(filters, 1, std::ssize(filters)) > kDeepestSafeSum)
    return {};
  const auto x = Quantised::behind(b, node.input(0), std::nullopt),
             w = Quantised::behind(b, node.input(1), 0);
  if (!x || !w) return {};
  const Value sums = real(b, integer_conv(b, node, x->codes, x->zero_code(b), w->codes, w->zero_code(b)));
  const Value y = b.mul(sums, along(b, b.mul(x->scale, w->scale), 1, b.rank(sums)));
  return node.has(2) ? b.add(y, along(b, node.input(2, {b.shape(y)[1]}), 1, b.rank(y))) : y;
}

Value multiply_codes(Builder& b, Value a, Value w, bool is_transposed) {
  if (b.rank(w) != 2 || b.rank(a) < 2 || b.shape(a).back() > kDeepestSafeSum) return {};
  const auto left = Quantised::behind(b, a, std::nullopt),
             right = Quantised::behind(b, w, is_transposed ? 0 : 1);
  if (!left || !right) return {};
  const auto by_column = [&](Value v) { return v ? b.reshape(v, {b.type(v).size()}) : v; };
  const Value sums = integer_matmul(b, left->codes, left->zero_code(b),
                                    is_transposed ? b.transpose(right->codes, {1, 0}) : right->codes,
                                    by_column(right->zero_code(b)));
  return b.mul(real(b, sums), by_column(b.mul(left->scale, right->scale)));
}

Value integer_matmul(Builder& b, Value a, Value a_zero, Value w, Value w_zero) {
  const bool are_matrices = b.rank(a) >= 2 && b.rank(w) == 2 && b.shape(w)[0] <= kDeepestBytes;
  if (const auto bytes = are_matrices ? ByteFactors::from(b, a, a_zero, w, w_zero) : std::nullopt) {
    const Value bias = bytes->bias(b, w, {0});
    return b.emit(Op::kMatMul, bias ? Values{bytes->x, w, bias} : Values{bytes->x, w},
                  ir::MatMul{{.bias = static_cast<bool>(bias)}});
  }
  const DType working = is_float(b.dtype(a)) || is_float(b.dtype(w)) ? DType::kFloat32 : DType::kInt16;
  return b.matmul(centred(b, a, per_row(b, a_zero), working), centred(b, w, w_zero, working));
}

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
