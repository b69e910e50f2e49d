#include "cpu/prepare.h"

#include <utility>

#include "cpu/geometry.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Rewriter;
using ir::Value;

// Below this many channels, a tap is too short a loop, and copying the input to pad it pays.
constexpr int64_t kFewChannels = 16;

// Packing reads by stride, so a transpose before it is free.
Value pack(Rewriter& b, Value x, int64_t batch_rank, int64_t groups, int64_t width) {
  const ir::Node* transpose = b.made_by(Op::kTranspose, x);
  const Axes order = transpose != nullptr ? transpose->get<ir::Order>().axes : axis_range(0, b.rank(x));
  return b.emit(Op::kPack, {transpose != nullptr ? transpose->inputs[0] : x},
                ir::Packing{order, batch_rank, groups, width});
}

// Joins neighbours along `axis` into words, with a zero after each of `groups` that has an odd number.
Value pair_up(Rewriter& b, Value x, int64_t axis, int64_t groups) {
  Shape shape = b.shape(x);
  const int64_t size = shape[axis] / groups, outer = product(shape, 0, axis) * groups,
                inner = product(shape, axis + 1, b.rank(x));
  x = b.pad(b.reshape(x, {outer, size, inner}), 1, 0, size % 2);
  shape[axis] = groups * ceil_div(size, 2);
  if (inner > 1) x = b.move_axis(b.reshape(x, {outer * ceil_div(size, 2), 2, inner}), 1, 2);
  return b.emit(Op::kBitCast, {x}, ir::Type{DType::kInt32, shape});
}

ir::Values factors_of(Rewriter& b, const ir::Node& node, int64_t groups) {
  ir::Values inputs = node.inputs;
  if (b.dtype(inputs[0]) != DType::kInt16) return inputs;
  inputs[0] = pair_up(b, inputs[0], b.rank(inputs[0]) - 1, groups);
  inputs[1] = pair_up(b, inputs[1], b.rank(inputs[1]) - 2, 1);
  return inputs;
}

Value prepare_recurrent(Rewriter& b, const ir::Node& node, int64_t width) {
  ir::Recurrent attrs = node.get<ir::Recurrent>();
  attrs.is_packed = true;
  ir::Values inputs = node.inputs;
  inputs[1] = pack(b, inputs[1], 1, attrs.gates(), width);
  return b.emit(Op::kRecurrent, std::move(inputs), attrs);
}

Value prepare_matmul(Rewriter& b, const ir::Node& node, int64_t width) {
  ir::MatMul attrs = node.get<ir::MatMul>();
  attrs.packed_columns = node.type.shape.back();
  ir::Values inputs = factors_of(b, node, 1);
  inputs[1] = pack(b, inputs[1], b.rank(inputs[1]) - 2, 1, width);
  return b.emit(Op::kMatMul, std::move(inputs), attrs);
}

Value prepare_conv(Rewriter& b, const ir::Node& node, int64_t width) {
  ir::Conv attrs = node.get<ir::Conv>();
  attrs.packed_columns = node.type.shape.back();
  ir::Values inputs = factors_of(b, node, attrs.groups);
  inputs[1] = pack(b, inputs[1], 0, attrs.groups, width);
  ir::Window& window = attrs.window;
  if (const Value x = inputs[0];
      b.shape(x).back() < kFewChannels && attrs.groups == 1 && window.dilations.back() == 1) {
    ir::Margins margins = {Shape(b.rank(x)), Shape(b.rank(x))};
    margins.before[b.rank(x) - 2] = std::exchange(window.before.back(), 0);
    margins.after[b.rank(x) - 2] = std::exchange(window.after.back(), 0);
    inputs[0] = b.pad(x, std::move(margins), b.scalar_like(x, 0));
  }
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

}  // namespace

bool is_depthwise(const ir::Node& node, const ir::Type& x) {
  const int64_t groups = node.get<ir::Conv>().groups;
  return x.dtype == DType::kFloat32 && groups > 1 && groups == x.shape.back() &&
         groups == node.type.shape.back() && x.rank() <= 2 + Geometry::kAxes;
}

ir::Program prepare(ir::Program program, int64_t panel_width) {
  return ir::rewrite(std::move(program), [=](Rewriter& b, const ir::Node& node) -> ir::Replacement {
    const bool is_paired = node.epilogue() != nullptr && b.dtype(node.inputs[0]) == DType::kInt16;
    if ((node.type.dtype != DType::kFloat32 && !is_paired) || node.type.size() == 0) return std::nullopt;
    if (node.op == Op::kRecurrent) return prepare_recurrent(b, node, panel_width);
    if (node.op == Op::kReduce) return split_reduction(b, node);
    if (node.op == Op::kMatMul) return prepare_matmul(b, node, panel_width);
    if (node.op != Op::kConv || node.type.rank() > 2 + Geometry::kAxes ||
        is_depthwise(node, b.type(node.inputs[0])))
      return std::nullopt;
    return prepare_conv(b, node, panel_width);
  });
}

}  // namespace hr::cpu
