#include "cpu/prepare.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "cpu/fusions.h"
#include "cpu/kernels/geometry.h"
#include "cpu/prepare_winograd.h"
#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "plan/winograd_weights.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::ProductFormat;
using ir::Rewriter;
using ir::Value;

// Below this many words of channels, a tap is too short a loop, and copying the input to pad it pays.
constexpr int64_t kFewChannels = 16;
constexpr int64_t kWordBytes = sizeof(int32_t);
// A window can skip any number of pixels. Beyond these bounds they are neither copied nor listed in a table.
constexpr int64_t kMaxSkippedPixels = 1 << 10;
constexpr int64_t kMaxTableEntries = 1 << 20;

// Choosing a product kernel.

int64_t winograd_tile_for(const Rewriter& b, const ir::Node& conv, const Preparation& how) {
  return choose_winograd_tile(conv, {.channels = b.shape(conv.inputs[0]).back(),
                                     .are_shapes_final = how.are_shapes_final,
                                     .are_weights_constant = b.is_constant(conv.inputs[1])});
}

// bfloat16 halves the multiplications, but costs a pass over the input. Winograd's larger tiles save more,
// and a convolution with few weights does too little with each pixel.
bool gains_from_bf16(const Rewriter& b, const ir::Node& node, const Preparation& how) {
  constexpr int64_t kFewWeights = 8 << 10;
  const Value weights = node.inputs[1];
  if (!b.is_constant(weights) || b.shape(node.inputs[0]).back() < kFewChannels) return false;
  if (node.op == Op::kMatMul) return true;
  return b.type(weights).size() > kFewWeights && winograd_tile_for(b, node, how) < 4;
}

// The kernel for any number of rows, whose format and packing the product gets.
const ProductKernel& choose_product_kernel(const Rewriter& b, const ir::Node& node, const Preparation& how) {
  const auto kernel_for = [&](ProductFormat format) {
    return find_product_kernel(how.simd.products, format);
  };
  const Value weights = node.inputs[1];
  if (b.dtype(weights) == DType::kFloat32) {
    const bool uses_bf16 = how.uses_bf16 && gains_from_bf16(b, node, how);
    return uses_bf16 ? *kernel_for(ProductFormat::kBFloat16) : how.simd.float_product;
  }
  if (b.dtype(weights) != DType::kInt8) return *kernel_for(ProductFormat::kInt16);
  const ProductKernel* bytes = kernel_for(ProductFormat::kUInt8Int8);
  return bytes != nullptr ? *bytes : *kernel_for(ProductFormat::kSortedBytes);
}

// Giving a product's operands the kernel's format and packing.

int64_t values_per_word(const Rewriter& b, Value x) {
  return kWordBytes / static_cast<int64_t>(size_of(b.dtype(x)));
}

// The last axis is `groups` equal parts, and zeros fill the last word of each.
Value in_whole_words(Rewriter& b, Value x, int64_t groups) {
  Shape shape = b.shape(x);
  const int64_t values = shape.back() / groups;
  const int64_t missing = round_up(values, values_per_word(b, x)) - values;
  if (missing == 0) return x;
  const Value parts = b.reshape(x, {b.type(x).size() / values, values});
  shape.back() += groups * missing;
  return b.reshape(b.pad(parts, /*axis=*/1, /*before=*/0, missing), shape);
}

// Joins neighbours along `axis` into int32 words. Zeros fill the last.
Value as_words(Rewriter& b, Value x, int64_t axis) {
  Shape shape = b.shape(x);
  const int64_t per_word = values_per_word(b, x);
  const int64_t values = shape[axis];
  const int64_t words = ceil_div(values, per_word);
  const int64_t outer = product(shape, 0, axis);
  const int64_t inner = product(shape, axis + 1, b.rank(x));
  x = b.reshape(x, {outer, values, inner});
  x = b.pad(x, /*axis=*/1, /*before=*/0, /*after=*/words * per_word - values);
  if (inner > 1) x = b.move_axis(b.reshape(x, {outer * words, per_word, inner}), 1, 2);
  shape[axis] = words;
  return b.emit(Op::kBitCast, {x}, ir::Type{DType::kInt32, shape});
}

// The kernels read a scale and a shift for each column.
ir::Values operands_by_column(Rewriter& b, const ir::Node& node) {
  ir::Values inputs = node.inputs;
  const ir::Epilogue& epilogue = *node.epilogue();
  for (size_t i = epilogue.scale_operand(); i < epilogue.table_operand(); ++i)
    inputs[i] = b.broadcast(inputs[i], {node.type.shape.back()});
  return inputs;
}

// The node's operands, with both factors in the kernel's types. The weights are words, but not yet in panels.
ir::Values operands_for(Rewriter& b, const ir::Node& node, const ProductKernel& kernel) {
  ir::Values inputs = operands_by_column(b, node);
  if (kernel.format == ProductFormat::kFloat32) return inputs;
  // The IR holds a block as one int32, so that is the only size that kPack can place.
  HR_ASSERT(kernel.packing.left_block_bytes == kWordBytes && kernel.packing.right_block_bytes == kWordBytes);
  const ir::ProductFormatTraits& format = traits(kernel.format);
  inputs[0] = b.cast(inputs[0], format.left);
  inputs[1] = as_words(b, b.cast(inputs[1], format.right), b.rank(inputs[1]) - 2);
  return inputs;
}

// Each of `groups` parts of the columns gets panels of its own. Packing reads by stride, so a transpose
// before it is free. `segments` is as in a ProductBlock.
Value pack_in_panels(Rewriter& b, Value weights, const ProductKernel& kernel, int64_t batch_rank,
                     int64_t groups, int64_t segments = 1) {
  ir::Packing packing = {axis_range(0, b.rank(weights)), batch_rank, groups, kernel.packing.width};
  if (kernel.sort_panel != nullptr) packing.sorted_segments = segments;
  if (const ir::Node* transpose = b.made_by(Op::kTranspose, weights)) {
    packing.order = transpose->get<ir::Permutation>().axes;
    weights = transpose->inputs[0];
  }
  return b.emit(Op::kPack, {weights}, std::move(packing));
}

// Matrices of whole panels that stand side by side, as merged projections do, are packed without being
// joined first. No value for any other weights.
Value pack_side_by_side(Rewriter& b, Value weights, const ProductKernel& kernel) {
  const ir::Node* concat = b.made_by(Op::kConcat, weights);
  if (concat == nullptr || concat->type.rank() != 2 || concat->get<ir::AlongAxis>().axis != 1) return {};
  const ir::Type& part = b.type(concat->inputs[0]);
  if (part.dtype != DType::kFloat32 || part.shape[1] % kernel.packing.width != 0) return {};
  const bool are_transposed =
      std::ranges::all_of(concat->inputs, [&](Value x) { return b.node(x).op == Op::kTranspose; });
  ir::Values parts;
  for (const Value x : concat->inputs) {
    if (b.type(x) != part) return {};
    parts.push_back(are_transposed ? b.node(x).inputs[0] : x);
  }
  const ir::Packing packing = {are_transposed ? Axes{1, 0} : Axes{0, 1}, 0, 1, kernel.packing.width};
  const Value packed = b.emit(Op::kPack, std::move(parts), packing);
  const Shape& shape = b.shape(packed);
  return b.reshape(packed, {1, shape[0] * shape[1], shape[2], shape[3]});
}

// For Winograd's method, [3, 3, channels, filters] becomes [points, channels, filters]. That is itself a
// product.
Value transform_weights(Rewriter& b, Value weights, int64_t tile, const ProductKernel& kernel) {
  const int64_t channels = b.shape(weights)[2];
  const int64_t filters = b.shape(weights)[3];
  const Value matrix = b.constant(winograd_weight_matrix(tile));
  const Value taps = b.reshape(weights, {9, channels * filters});
  const Value packed = pack_in_panels(b, taps, kernel, /*batch_rank=*/0, /*groups=*/1);
  const Value points =
      b.emit(Op::kMatMul, {matrix, packed}, ir::MatMul{.packed_columns = channels * filters});
  return b.reshape(points, {b.shape(matrix)[0], channels, filters});
}

bool gains_from_padded_rows(const Rewriter& b, Value x, const ir::Window& window) {
  const int64_t padding = std::max(window.before.back(), window.after.back());
  const bool is_padding_small = padding <= window.taps.back() + kMaxSkippedPixels;
  const bool has_few_channels = b.shape(x).back() < kFewChannels * values_per_word(b, x);
  return has_few_channels && window.dilations.back() == 1 && is_padding_small;
}

// Moves the padding of the last axis from `window` into `x`. A row of taps is then one run of memory.
Value with_padded_rows(Rewriter& b, Value x, ir::Window& window, uint8_t padding_value = 0) {
  const int64_t axis = b.rank(x) - 2;
  const int64_t channels = b.shape(x).back();
  ir::Pads pads = {Shape(b.rank(x)), Shape(b.rank(x))};
  pads.before[axis] = std::exchange(window.before.back(), 0);
  pads.after[axis] = std::exchange(window.after.back(), 0);
  const Value fill = b.scalar_like(x, padding_value);
  const int64_t missing_channels = round_up(channels, values_per_word(b, x)) - channels;
  const ir::Node* transpose = b.made_by(Op::kTranspose, x);
  if (transpose == nullptr || missing_channels == 0 || channels > kWordBytes)
    return b.pad(x, std::move(pads), fill);

  // An image that comes in planes gets its missing channels too, since four planes are quick to interleave.
  pads.after.back() = missing_channels;
  const Axes& order = transpose->get<ir::Permutation>().axes;
  const ir::Pads earlier = {permute(pads.before, inverse(order)), permute(pads.after, inverse(order))};
  return b.transpose(b.pad(transpose->inputs[0], earlier, fill), order);
}

// The rewrite of each operation.

Value prepare_matmul(Rewriter& b, const ir::Node& node, const Preparation& how) {
  const ProductKernel& kernel = choose_product_kernel(b, node, how);
  ir::MatMul attrs = node.get<ir::MatMul>();
  attrs.format = kernel.format;
  attrs.packed_columns = node.type.shape.back();
  ir::Values inputs = operands_for(b, node, kernel);
  inputs[0] = in_whole_words(b, inputs[0], /*groups=*/1);
  const Value packed = pack_side_by_side(b, inputs[1], kernel);
  inputs[1] = packed
                  ? packed
                  : pack_in_panels(b, inputs[1], kernel, /*batch_rank=*/b.rank(inputs[1]) - 2, /*groups=*/1);
  return b.emit(Op::kMatMul, std::move(inputs), attrs);
}

// On bytes, the weights become [words of tap rows, tap columns, channels].
Value prepare_byte_depthwise(Rewriter& b, const ir::Node& node, const Preparation& how) {
  ir::Conv attrs = node.get<ir::Conv>();
  ir::Values inputs = operands_by_column(b, node);
  attrs.format = how.simd.windows.byte_depthwise_format;
  if (attrs.format == ProductFormat::kUInt8Int8 && b.dtype(inputs[1]) != DType::kInt8)
    attrs.format = ProductFormat::kUInt8Int16;
  const Shape& taps = attrs.window.taps;
  const Value weights = b.reshape(inputs[1], {product(taps) / taps.back(), taps.back(), attrs.groups});
  inputs[1] = as_words(b, b.cast(weights, traits(attrs.format).right), /*axis=*/0);
  return b.emit(Op::kConv, std::move(inputs), std::move(attrs));
}

ir::Replacement prepare_conv(Rewriter& b, const ir::Node& node, const Preparation& how) {
  if (node.type.rank() > Geometry::kMaxTensorRank) return std::nullopt;
  if (is_depthwise(node, b.type(node.inputs[0]))) {
    if (b.dtype(node.inputs[0]) == DType::kFloat32) return std::nullopt;
    return prepare_byte_depthwise(b, node, how);
  }
  if (has_narrow_groups(node, b.type(node.inputs[0]), how.simd)) return std::nullopt;
  const ProductKernel& kernel = choose_product_kernel(b, node, how);
  ir::Conv attrs = node.get<ir::Conv>();
  attrs.format = kernel.format;
  attrs.packed_columns = node.type.shape.back();
  ir::Values inputs = operands_for(b, node, kernel);

  const int64_t tile = kernel.format == ProductFormat::kFloat32 ? winograd_tile_for(b, node, how) : 0;
  if (tile > 0 && !ir::may_hold_outlier(b, inputs[1])) {
    attrs.tile = tile;
    inputs[1] = transform_weights(b, inputs[1], tile, kernel);
  }
  int64_t segments = product(attrs.window.taps);
  if (attrs.tile == 0 && attrs.groups == 1 && gains_from_padded_rows(b, inputs[0], attrs.window)) {
    inputs[0] = with_padded_rows(b, inputs[0], attrs.window, attrs.padding_value);
    segments /= attrs.window.taps.back();
  }
  inputs[0] = in_whole_words(b, inputs[0], attrs.groups);
  inputs[1] = pack_in_panels(b, inputs[1], kernel, /*batch_rank=*/0, attrs.groups, segments);
  if (kernel.sort_panel != nullptr) attrs.sorted_segments = segments;
  return b.emit(Op::kConv, std::move(inputs), std::move(attrs));
}

Value prepare_recurrent(Rewriter& b, const ir::Node& node, const Preparation& how) {
  ir::Recurrent attrs = node.get<ir::Recurrent>();
  attrs.is_packed = true;
  ir::Values inputs = node.inputs;
  inputs[1] = pack_in_panels(b, inputs[1], how.simd.float_product, /*batch_rank=*/1, attrs.gates());
  return b.emit(Op::kRecurrent, std::move(inputs), attrs);
}

Value prepare_weight_gradient(Rewriter& b, const ir::Node& node) {
  ir::WeightGradient attrs = node.get<ir::WeightGradient>();
  Value x = node.inputs[0];
  if (attrs.groups == 1 && gains_from_padded_rows(b, x, attrs.window))
    x = with_padded_rows(b, x, attrs.window);
  return b.emit(node.op, {x, node.inputs[1]}, std::move(attrs));
}

// One thread makes each element of a result. But an extreme does not depend on the order, so that of a whole
// tensor is first found for parts of it, each by the thread that has just written it.
ir::Replacement share_extreme(Rewriter& b, const ir::Node& node) {
  constexpr int64_t kParts = 16;
  constexpr int64_t kMinPartSize = 1 << 10;
  const ir::Reduction::Kind kind = node.get<ir::Reduction>().kind;
  const int64_t size = b.type(node.inputs[0]).size();
  const int64_t parts = std::gcd(size, kParts);
  const bool is_extreme = kind == ir::Reduction::kMin || kind == ir::Reduction::kMax;
  if (!is_extreme || node.type.size() != 1 || parts == 1 || size / parts < kMinPartSize) return std::nullopt;
  const Value of_parts = b.reduce(kind, b.reshape(node.inputs[0], {parts, size / parts}), {1});
  return b.reshape(b.reduce(kind, of_parts, {0, 1}), node.type.shape);
}

// Likewise, the channels of a large image are first summed within each row.
ir::Replacement share_image_sums(Rewriter& b, const ir::Node& node) {
  constexpr int64_t kMinRowPixels = 12;
  ir::Reduction along_rows = node.get<ir::Reduction>();
  const Shape& shape = b.shape(node.inputs[0]);
  const bool adds = along_rows.kind == ir::Reduction::kSum || along_rows.kind == ir::Reduction::kMean;
  if (!adds || shape.size() != 4 || along_rows.axes != Axes{1, 2} || shape[2] < kMinRowPixels)
    return std::nullopt;
  along_rows.axes = {2};
  return b.reduce(along_rows.kind, b.emit(Op::kReduce, node.inputs, along_rows), {1});
}

// The kernel takes one run of neighbouring axes at a time.
ir::Replacement split_reduction(Rewriter& b, const ir::Node& node) {
  const auto& reduction = node.get<ir::Reduction>();
  Value x = node.inputs[0];
  Axes run;
  for (const int64_t axis : reduction.axes) {
    if (!run.empty() && axis != run.back() + 1) {
      x = b.reduce(reduction.kind, x, run);
      run.clear();
    }
    run.push_back(axis);
  }
  if (x != node.inputs[0]) return b.reduce(reduction.kind, x, run);
  const ir::Replacement shared = share_extreme(b, node);
  return shared ? shared : share_image_sums(b, node);
}

// Its sums are wider than its factors, or are rescaled.
bool has_narrow_factors(const Rewriter& b, const ir::Node& node) {
  const ir::Epilogue* epilogue = node.epilogue();
  return epilogue != nullptr && (b.dtype(node.inputs[0]) != node.type.dtype || epilogue->rescale);
}

ir::Replacement prepare_node(Rewriter& b, const ir::Node& node, const Preparation& how) {
  const bool has_fast_type = node.type.dtype == DType::kFloat32 || has_narrow_factors(b, node);
  if (!has_fast_type || node.type.size() == 0 || !how.is_own(b.program(), node)) return std::nullopt;
  switch (node.op) {
    case Op::kMatMul: return prepare_matmul(b, node, how);
    case Op::kConv: return prepare_conv(b, node, how);
    case Op::kRecurrent: return prepare_recurrent(b, node, how);
    case Op::kWeightGradient: return prepare_weight_gradient(b, node);
    case Op::kReduce: return split_reduction(b, node);
    default: return std::nullopt;
  }
}

}  // namespace

bool is_depthwise(const ir::Node& node, const ir::Type& x) {
  const auto& conv = node.get<ir::Conv>();
  const bool has_fast_type = x.dtype == DType::kFloat32 || x.dtype == DType::kUInt8;
  const bool has_one_channel_per_group =
      conv.groups > 1 && conv.groups == x.shape.back() && conv.groups == node.type.shape.back();
  if (!has_fast_type || !has_one_channel_per_group || conv.packed_columns > 0 ||
      x.rank() > Geometry::kMaxTensorRank)
    return false;
  // The kernel lists every pixel of a padded row, whether or not a tap reads it.
  const ir::Window& window = conv.window;
  return window.strides.back() <= kMaxSkippedPixels &&
         window.dilations.back() <= kMaxTableEntries / product(window.taps);
}

bool has_narrow_groups(const ir::Node& node, const ir::Type& x, const Simd& simd) {
  const auto& conv = node.get<ir::Conv>();
  const ir::Window& window = conv.window;
  if (x.dtype != DType::kFloat32 || conv.packed_columns > 0 || conv.groups == 1) return false;
  const int64_t group_size = x.shape.back() / conv.groups;
  const bool fills_vectors = group_size > 1 && simd.windows.lanes % group_size == 0;
  const bool has_usual_window =
      window.taps == Shape{kGroupedTaps, kGroupedTaps} && window.strides[1] <= 2 && window.dilations[1] == 1;
  return fills_vectors && has_usual_window && x.shape.back() == node.type.shape.back();
}

ir::Program prepare(ir::Program program, const Preparation& how) {
  program = prepare_blocks(std::move(program), how);
  program = prepare_quantised(std::move(program), how.is_own);
  program = ir::merge_projections(std::move(program));
  program = ir::rewrite(std::move(program),
                        [&](Rewriter& b, const ir::Node& node) { return prepare_node(b, node, how); });
  program = fuse_bottlenecks(fuse_gates(std::move(program)), how.is_own);
  return fuse_channel_moves(std::move(program), how.is_own);
}

}  // namespace hr::cpu
