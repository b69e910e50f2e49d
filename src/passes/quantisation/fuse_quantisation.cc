#include <algorithm>
#include <utility>

#include "passes/passes.h"
#include "passes/quantisation/steps.h"
#include "passes/rewrite.h"

namespace hr::ir {

static bool involves_quantised_values(const Node& node) {
  const bool gives_integer_sums = node.epilogue() != nullptr && node.type.dtype == DType::kInt32;
  return gives_integer_sums || node.op == Op::kQuantise || node.op == Op::kDequantise;
}

static bool quantises_to_int8(const Node& node) {
  return node.op == Op::kQuantise && node.type.dtype == DType::kInt8;
}

// Each step is a sweep of its own, because it changes who reads what, and the next one asks.
Program fuse_quantisation(Program program) {
  if (std::ranges::none_of(program.nodes, involves_quantised_values)) return program;
  if (std::ranges::any_of(program.nodes, quantises_to_int8))
    program = merge_common_subexpressions(rewrite(std::move(program), quantisation::prefer_unsigned));
  program = rewrite(std::move(program), quantisation::skip_dequantising);
  program = rewrite(std::move(program), quantisation::multiply_integers);
  // Products with the same input have each converted it.
  program = merge_common_subexpressions(std::move(program));
  program = rewrite(std::move(program), quantisation::fuse_rescale);
  program = rewrite(std::move(program), quantisation::tabulate);
  program = rewrite(std::move(program), quantisation::fuse_table);
  const auto no_product = [](const Program&, const Node&) { return false; };
  program = expand_quantisation(std::move(program), no_product);
  return merge_common_subexpressions(std::move(program));
}

}  // namespace hr::ir
