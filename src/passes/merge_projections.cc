#include <algorithm>
#include <array>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

bool is_projection(const Rewriter& b, Value x) {
  const Node& node = b.node(x);
  if (node.op != Op::kMatMul || !b.used_once(x) || node.epilogue()->residual || !node.epilogue()->is_linear())
    return false;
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

Replacement merge(Rewriter& b, const Node& node) {
  if (node.op != Op::kAttention) return std::nullopt;
  Attention attrs = node.get<Attention>();
  const std::array views = {&attrs.q, &attrs.k, &attrs.v};
  const auto columns_of = [&](size_t i) { return b.shape(node.inputs[i]).back(); };
  // The queries may come from elsewhere, as they do in cross attention.
  std::vector<size_t> merged;
  for (const size_t i : {0, 1, 2}) {
    const Value x = node.inputs[i], values = node.inputs[2];
    if (is_projection(b, x) && is_projection(b, values) && std::ranges::count(node.inputs, x) == 1 &&
        b.node(x).inputs[0] == b.node(values).inputs[0] && respects_rows(*views[i], columns_of(i)) &&
        columns_of(i) > 1)
      merged.push_back(i);
  }
  if (merged.size() < 2) return std::nullopt;

  b.set_origin(b.node(node.inputs[merged[0]]).origin);
  Values weights, biases;
  for (const size_t i : merged) {
    const Node& product = b.node(node.inputs[i]);
    weights.push_back(product.inputs[1]);
    biases.push_back(product.epilogue()->bias ? product.inputs[2]
                                              : b.filled(DType::kFloat32, {columns_of(i)}, 0));
  }
  const Value all =
      b.emit(Op::kMatMul, {b.node(node.inputs[2]).inputs[0], b.concat(weights, 1), b.concat(biases, 0)},
             MatMul{{.bias = true}});
  Values inputs = node.inputs;
  const int64_t width = b.shape(all).back();
  for (int64_t start = 0; const size_t i : merged) {
    const int64_t columns = columns_of(i);
    for (int64_t& stride : views[i]->strides)
      stride = stride % columns == 0 ? stride / columns * width : stride;
    views[i]->offset = views[i]->offset / columns * width + views[i]->offset % columns + start;
    start += columns;
    b.absorb(all, b.node(std::exchange(inputs[i], all)));
  }
  b.set_origin(node.origin);
  return b.emit(Op::kAttention, std::move(inputs), std::move(attrs));
}

}  // namespace

Program merge_projections(Program program) {
  if (std::ranges::count(program.nodes, Op::kAttention, &Node::op) == 0) return program;
  return rewrite(std::move(program), merge);
}

}  // namespace hr::ir
