#include "cpu/prepare.h"

#include <algorithm>
#include <utility>

#include "cpu/fusions.h"
#include "cpu/geometry.h"
#include "cpu/winograd.h"
#include "passes/magnitude.h"
#include "passes/rewrite.h"
#include "plan/winograd_weights.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Rewriter;
using ir::Value;

// Below this many channels, a tap is too short a loop, and copying the input to pad it pays.
constexpr int64_t kFewChannels = 16;
// A window can skip any number of pixels. Beyond these bounds they are neither copied nor listed in a table.
constexpr int64_t kMostSkipped = 1 << 10, kMostTableEntries = 1 << 20;

// Packing reads by stride, so a transpose before it is free.
Value pack(Rewriter& b, Value x, int64_t batch_rank, int64_t groups, int64_t width) {
  const ir::Node* transpose = b.made_by(Op::kTranspose, x);
  const Axes order = transpose != nullptr ? transpose->get<ir::Permutation>().axes : axis_range(0, b.rank(x));
  return b.emit(Op::kPack, {transpose != nullptr ? transpose->inputs[0] : x},
                ir::Packing{order, batch_rank, groups, width});
}

bool has_seven_bits(const Rewriter& b, Value x) {
  while (b.node(x).op == Op::kTranspose || b.node(x).op == Op::kReshape) x = b.node(x).inputs[0];
  const auto* literal = std::get_if<ir::Literal>(&b.node(x).attrs);
  return literal != nullptr && literal->has_seven_bits;
}

// bfloat16 halves the multiplications, but costs a pass over the input. Winograd's larger tiles save more,
// and a convolution with few weights does too little with each pixel.
bool gains_from_bf16(const Rewriter& b, const ir::Node& node, const Preparation& how) {
  constexpr int64_t kFewWeights = 8 << 10;
  const int64_t channels = b.shape(node.inputs[0]).back();
  if (!b.is_constant(node.inputs[1]) || channels < kFewChannels) return false;
  return node.op == Op::kMatMul || (b.type(node.inputs[1]).size() > kFewWeights &&
                                    choose_winograd_tile(node, channels, how.are_shapes_final, true) < 4);
}

ir::Words words_for(const Rewriter& b, const ir::Node& node, const Preparation& how) {
  const Value w = node.inputs[1];
  if (b.dtype(w) == DType::kFloat32)
    return how.uses_bf16 && gains_from_bf16(b, node, how) ? ir::Words::kBFloat16Pairs : ir::Words::kFloats;
  return b.dtype(w) == DType::kInt8 && (how.simd.has_exact_quads || has_seven_bits(b, w))
             ? ir::Words::kByteQuads
             : ir::Words::kInt16Pairs;
}

ir::Values factors_of(Rewriter& b, const ir::Node& node, ir::Words words, int64_t groups) {
  ir::Values inputs = node.inputs;
  if (words == ir::Words::kFloats) return inputs;
  for (size_t i = node.epilogue()->scale_operand(); i < node.epilogue()->residual_operand(); ++i)
    inputs[i] = b.broadcast(inputs[i], {node.type.shape.back()});
  for (const size_t i : {0, 1}) {
    if (words != ir::Words::kByteQuads)
      inputs[i] = b.cast(inputs[i], words == ir::Words::kInt16Pairs ? DType::kInt16 : DType::kBFloat16);
  }
  inputs[0] = as_words(b, inputs[0], b.rank(inputs[0]) - 1, groups);
  inputs[1] = as_words(b, inputs[1], b.rank(inputs[1]) - 2, 1);
  return inputs;
}

Value prepare_recurrent(Rewriter& b, const ir::Node& node, int64_t width) {
  ir::Recurrent attrs = node.get<ir::Recurrent>();
  attrs.is_packed = true;
  ir::Values inputs = node.inputs;
  inputs[1] = pack(b, inputs[1], 1, attrs.gates(), width);
  return b.emit(Op::kRecurrent, std::move(inputs), attrs);
}

Value prepare_matmul(Rewriter& b, const ir::Node& node, const Preparation& how) {
  const int64_t width = how.simd.panel_width;
  ir::MatMul attrs = node.get<ir::MatMul>();
  attrs.packed_columns = node.type.shape.back();
  ir::Values inputs = factors_of(b, node, attrs.words = words_for(b, node, how), 1);
  inputs[1] = pack(b, inputs[1], b.rank(inputs[1]) - 2, 1, width);
  return b.emit(Op::kMatMul, std::move(inputs), attrs);
}

// [3, 3, channels, filters] becomes [points, channels, filters].
Value transformed(Rewriter& b, Value w, int64_t tile, int64_t width) {
  const Shape& shape = b.shape(w);
  const Value matrix = b.constant(winograd_weight_matrix(tile)),
              taps = pack(b, b.reshape(w, {9, shape[2] * shape[3]}), 0, 1, width);
  return b.reshape(b.emit(Op::kMatMul, {matrix, taps}, ir::MatMul{{}, shape[2] * shape[3]}),
                   {b.shape(matrix)[0], shape[2], shape[3]});
}

// The depthwise kernel lists every pixel of a padded row, whether or not a tap reads it.
bool has_short_rows(const ir::Window& window) {
  return window.strides.back() <= kMostSkipped &&
         window.dilations.back() <= kMostTableEntries / product(window.taps);
}

// Takes the padding of the last axis out of `window`, if there are few channels.
Value with_padded_rows(Rewriter& b, Value x, ir::Window& window) {
  if (b.shape(x).back() >= kFewChannels || window.dilations.back() != 1 ||
      std::max(window.before.back(), window.after.back()) > window.taps.back() + kMostSkipped)
    return x;
  ir::Pads margins = {Shape(b.rank(x)), Shape(b.rank(x))};
  margins.before[b.rank(x) - 2] = std::exchange(window.before.back(), 0);
  margins.after[b.rank(x) - 2] = std::exchange(window.after.back(), 0);
  return b.pad(x, std::move(margins), b.scalar_like(x, 0));
}

Value prepare_weight_gradient(Rewriter& b, const ir::Node& node) {
  ir::WeightGradient attrs = node.get<ir::WeightGradient>();
  const Value x = attrs.groups == 1 ? with_padded_rows(b, node.inputs[0], attrs.window) : node.inputs[0];
  return b.emit(node.op, {x, node.inputs[1]}, std::move(attrs));
}

Value prepare_conv(Rewriter& b, const ir::Node& node, const Preparation& how) {
  const int64_t width = how.simd.panel_width;
  ir::Conv attrs = node.get<ir::Conv>();
  attrs.packed_columns = node.type.shape.back();
  ir::Values inputs = factors_of(b, node, attrs.words = words_for(b, node, how), attrs.groups);
  if (attrs.words == ir::Words::kFloats)
    attrs.tile =
        choose_winograd_tile(node, b.shape(inputs[0]).back(), how.are_shapes_final, b.is_constant(inputs[1]));
  if (attrs.tile > 0 && ir::may_hold_outlier(b, inputs[1])) attrs.tile = 0;
  if (attrs.tile > 0) inputs[1] = transformed(b, inputs[1], attrs.tile, width);
  inputs[1] = pack(b, inputs[1], 0, attrs.groups, width);
  if (attrs.tile == 0 && attrs.groups == 1) inputs[0] = with_padded_rows(b, inputs[0], attrs.window);
  return b.emit(Op::kConv, std::move(inputs), std::move(attrs));
}

// The kernel takes one run of neighbouring axes at a time.
ir::Replacement split_reduction(Rewriter& b, const ir::Node& node) {
  const auto& reduction = node.get<ir::Reduction>();
  Value x = node.inputs[0];
  Axes run;
  for (const int64_t axis : reduction.axes) {
    if (!run.empty() && axis != run.back() + 1) x = b.reduce(reduction.kind, x, std::exchange(run, {}));
    run.push_back(axis);
  }
  return x == node.inputs[0] ? std::nullopt : ir::Replacement(b.reduce(reduction.kind, x, run));
}

ir::Replacement prepare_node(Rewriter& b, const ir::Node& node, const Preparation& how) {
  const bool widens =
      node.epilogue() != nullptr && (b.dtype(node.inputs[0]) != node.type.dtype || node.epilogue()->rescale);
  if ((node.type.dtype != DType::kFloat32 && !widens) || node.type.size() == 0 ||
      !how.is_own(b.program(), node))
    return std::nullopt;
  if (node.op == Op::kRecurrent) return prepare_recurrent(b, node, how.simd.panel_width);
  if (node.op == Op::kWeightGradient) return prepare_weight_gradient(b, node);
  if (node.op == Op::kReduce) return split_reduction(b, node);
  if (node.op == Op::kMatMul) return prepare_matmul(b, node, how);
  if (node.op != Op::kConv || node.type.rank() > 2 + Geometry::kAxes ||
      is_depthwise(node, b.type(node.inputs[0])))
    return std::nullopt;
  return prepare_conv(b, node, how);
}

}  // namespace

Value as_words(ir::Builder& b, Value x, int64_t axis, int64_t groups) {
  Shape shape = b.shape(x);
  const int64_t parts = 4 / static_cast<int64_t>(size_of(b.dtype(x))), size = shape[axis] / groups,
                words = ceil_div(size, parts);
  const int64_t outer = product(shape, 0, axis) * groups, inner = product(shape, axis + 1, b.rank(x));
  x = b.pad(b.reshape(x, {outer, size, inner}), 1, 0, words * parts - size);
  shape[axis] = groups * words;
  if (inner > 1) x = b.move_axis(b.reshape(x, {outer * words, parts, inner}), 1, 2);
  return b.emit(Op::kBitCast, {x}, ir::Type{DType::kInt32, shape});
}

bool is_depthwise(const ir::Node& node, const ir::Type& x) {
  const auto& conv = node.get<ir::Conv>();
  return (x.dtype == DType::kFloat32 || conv.zero_code) && conv.groups > 1 && conv.groups == x.shape.back() &&
         conv.groups == node.type.shape.back() && x.rank() <= 2 + Geometry::kAxes &&
         has_short_rows(conv.window);
}

ir::Program prepare(ir::Program program, const Preparation& how) {
  program = prepare_quantised(std::move(program), how.simd);
  program = ir::rewrite(std::move(program),
                        [&](Rewriter& b, const ir::Node& node) { return prepare_node(b, node, how); });
  return fuse_bottlenecks(std::move(program), how.is_own);
}

}  // namespace hr::cpu
