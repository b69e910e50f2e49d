#include <algorithm>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "ir/program.h"
#include "ir/typing/rules.h"

namespace hr::ir {
namespace typing {

void expect_same_dtype(const Type& a, const Type& b) {
  if (a.dtype != b.dtype)
    fail<ModelError>("its operands must have one type, but are ", a.dtype, " and ", b.dtype);
}

void expect_float(const Type& x) {
  if (!is_float(x.dtype)) fail<ModelError>("it needs floating-point data, but got ", x.dtype);
}

void expect_indices(const Type& indices) {
  if (!is_signed_integer(indices.dtype))
    fail<ModelError>("indices must be int32 or int64, but are ", indices.dtype);
}

int64_t checked_axis(int64_t axis, const Type& x) {
  HR_ASSERT(axis >= 0 && axis < x.rank());
  return axis;
}

Type transposed(const Type& x, const Axes& order) {
  if (!is_permutation_of_rank(order, x.rank()))
    fail<ShapeError>(order, " is not an order of the axes of shape ", x.shape);
  return {x.dtype, permute(x.shape, order)};
}

Type windowed(const Window& window, const Type& x, int64_t channels) {
  for (const Shape* field :
       {&window.taps, &window.strides, &window.dilations, &window.before, &window.after, &window.output}) {
    HR_ASSERT(std::ssize(*field) == x.rank() - 2);
  }
  Shape shape = {x.shape[0]};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  shape.push_back(channels);
  return {x.dtype, shape};
}

static Rule rule_for(Op op) {
  for (const auto group :
       {elementwise_rule, movement_rule, reduction_rule, product_rule, training_rule, tabular_rule}) {
    if (const Rule rule = group(op)) return rule;
  }
  return nullptr;
}

// Strings are only moved and compared, since nothing else means anything for their ids.
static bool serves_strings(const Node& node) {
  const OpKind kind = traits(node.op).kind;
  if (kind == OpKind::kSource || kind == OpKind::kCopy || kind == OpKind::kGather) return true;
  if (node.op == Op::kScatter) return node.get<Scatter>().combine == Op::kCast;
  return node.op == Op::kReshape || node.op == Op::kSelect || node.op == Op::kEqual || node.op == Op::kFind ||
         node.op == Op::kTransfer;
}

}  // namespace typing

bool has_typing_rule(Op op) { return typing::rule_for(op) != nullptr; }

Type infer_type(const Program& program, const Node& node) {
  const typing::Rule rule = typing::rule_for(node.op);
  HR_ASSERT(rule != nullptr);
  const auto holds_strings = [&](Value input) { return is_string(program[input].type.dtype); };
  if (std::ranges::any_of(node.inputs, holds_strings) && !typing::serves_strings(node))
    fail<ModelError>("it needs numbers, but got strings");
  Type type = rule(node, typing::Operands(program, node));
  if (is_string(type.dtype) && !typing::serves_strings(node)) fail<ModelError>("it cannot make strings");
  checked_size(type.shape);
  return type;
}

}  // namespace hr::ir
