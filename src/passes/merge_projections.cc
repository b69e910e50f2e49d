#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

bool is_projection(const Rewriter& b, Value x) {
  const Node& node = b.node(x);
  if (node.op != Op::kMatMul || !b.used_once(x)) return false;
  const Epilogue& epilogue = *node.epilogue();
  if (epilogue.residual || epilogue.rescale || !epilogue.is_linear()) return false;
  return b.rank(node.inputs[1]) == 2 && b.is_constant(node.inputs[1]) && b.is_constant(node.inputs.back());
}

// Whether each stride either stays within a row of `columns`, or goes from row to row.
bool respects_rows(const Attention::View& view, int64_t columns) {
  int64_t last = view.offset % columns;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] % columns != 0) last += (view.shape[axis] - 1) * view.strides[axis];
  }
  return last < columns;
}

// The view reads a matrix of `columns`, which becomes the columns from `start` on in one of `width`.
void move_into_wider_rows(Attention::View& view, int64_t columns, int64_t start, int64_t width) {
  for (int64_t& stride : view.strides) {
    if (stride % columns == 0) stride = stride / columns * width;
  }
  view.offset = view.offset / columns * width + view.offset % columns + start;
}

// Whether operand number `i` of an attention is projected from the same input as its values. The queries
// may come from elsewhere, as they do in cross attention.
bool can_merge(const Rewriter& b, const Node& attention, size_t i, const Attention::View& view) {
  const Value x = attention.inputs[i];
  const Value values = attention.inputs[2];
  if (!is_projection(b, x) || !is_projection(b, values)) return false;
  if (std::ranges::count(attention.inputs, x) > 1 || b.node(x).inputs[0] != b.node(values).inputs[0])
    return false;
  const int64_t columns = b.shape(x).back();
  return columns > 1 && respects_rows(view, columns);
}

// One product whose columns are those of all the `projections`.
Value side_by_side(Rewriter& b, const Values& projections) {
  const Node& first = b.node(projections[0]);
  b.set_origin(first.origin);
  Values weights;
  Values biases;
  for (const Value projection : projections) {
    const Node& product = b.node(projection);
    weights.push_back(product.inputs[1]);
    biases.push_back(product.epilogue()->bias ? product.inputs[2]
                                              : b.filled(DType::kFloat32, {product.type.shape.back()}, 0));
  }
  const Value merged = b.emit(Op::kMatMul, {first.inputs[0], b.concat(weights, 1), b.concat(biases, 0)},
                              MatMul{Epilogue{.bias = true}});
  for (const Value projection : projections) b.absorb(merged, b.node(projection));
  return merged;
}

Replacement merge_projections_of(Rewriter& b, const Node& node) {
  if (node.op != Op::kAttention) return std::nullopt;
  Attention attrs = node.get<Attention>();
  const std::array views = {&attrs.q, &attrs.k, &attrs.v};
  std::vector<size_t> operands;
  Values projections;
  for (size_t i = 0; i < views.size(); ++i) {
    if (!can_merge(b, node, i, *views[i])) continue;
    operands.push_back(i);
    projections.push_back(node.inputs[i]);
  }
  if (operands.size() < 2) return std::nullopt;

  const Value merged = side_by_side(b, projections);
  Values inputs = node.inputs;
  int64_t start = 0;
  for (const size_t i : operands) {
    const int64_t columns = b.shape(inputs[i]).back();
    move_into_wider_rows(*views[i], columns, start, b.shape(merged).back());
    inputs[i] = merged;
    start += columns;
  }
  b.set_origin(node.origin);
  return b.emit(Op::kAttention, std::move(inputs), std::move(attrs));
}

}  // namespace

Program merge_projections(Program program) {
  if (std::ranges::count(program.nodes, Op::kAttention, &Node::op) == 0) return program;
  return rewrite(std::move(program), merge_projections_of);
}

}  // namespace hr::ir
