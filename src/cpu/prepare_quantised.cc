// Puts the work on quantised data in the forms that the kernels take.
#include <algorithm>
#include <utility>

#include "cpu/fusions.h"
#include "cpu/prepare.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Replacement;
using ir::Rewriter;
using ir::Value;

// Only the depthwise kernels multiply bytes by int16.
bool lacks_kernel(const ir::Program& program, const ir::Node& product) {
  const ir::Type& x = program[product.inputs[0]].type;
  if (x.dtype != DType::kUInt8 || program[product.inputs[1]].type.dtype != DType::kInt16) return false;
  return product.op != Op::kConv || !is_depthwise(product, x);
}

// The uint8 that `x` was cast from, if any.
Value bytes_behind(const Rewriter& b, Value x) {
  const ir::Node* cast = b.made_by(Op::kCast, x);
  const bool widens =
      cast != nullptr && cast->type.dtype == DType::kFloat32 && b.dtype(cast->inputs[0]) == DType::kUInt8;
  return widens ? cast->inputs[0] : Value();
}

Replacement pool_bytes(Rewriter& b, const ir::Node& cast) {
  const ir::Node* pool = b.made_by(Op::kPool, cast.inputs[0]);
  if (cast.type.dtype != DType::kUInt8 || pool == nullptr || !b.used_once(cast.inputs[0]))
    return std::nullopt;
  const Value bytes = bytes_behind(b, pool->inputs[0]);
  if (!bytes || pool->get<ir::Pool>().kind != ir::Pool::kMax) return std::nullopt;
  b.set_origin(pool->origin);
  return b.emit(Op::kPool, {bytes}, pool->attrs);
}

// The kernel sums columns, as over the pixels of an image.
Replacement sum_bytes(Rewriter& b, const ir::Node& reduce) {
  ir::Reduction attrs = reduce.get<ir::Reduction>();
  const Value bytes = bytes_behind(b, reduce.inputs[0]);
  if (!bytes || (attrs.kind != ir::Reduction::kSum && attrs.kind != ir::Reduction::kMean))
    return std::nullopt;
  const bool are_neighbours = attrs.axes.back() - attrs.axes.front() + 1 == std::ssize(attrs.axes);
  const int64_t columns = product(b.shape(bytes), attrs.axes.back() + 1, b.rank(bytes));
  if (!are_neighbours || columns < 2 || b.type(bytes).size() == 0) return std::nullopt;
  attrs.widens = true;
  return b.emit(Op::kReduce, {bytes}, std::move(attrs));
}

}  // namespace

ir::Program prepare_quantised(ir::Program program, const NodeFilter& is_own) {
  const auto has_bytes = [](const ir::Node& node) { return node.type.dtype == DType::kUInt8; };
  if (std::ranges::none_of(program.nodes, has_bytes)) return program;
  program = ir::expand_quantisation(std::move(program), lacks_kernel);
  return ir::rewrite(std::move(program), [&](Rewriter& b, const ir::Node& node) -> Replacement {
    if ((node.op != Op::kCast && node.op != Op::kReduce) || !is_own(b.program(), node)) return std::nullopt;
    return node.op == Op::kCast ? pool_bytes(b, node) : sum_bytes(b, node);
  });
}

}  // namespace hr::cpu
