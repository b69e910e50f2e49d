// The rewrites that serve every back end. Each is a function from program to program.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "ir/program.h"

namespace hr::ir {

struct Pass {
  std::string_view name;
  Program (*run)(Program);
};

/// In the order in which they should run. A back end's own follow, and then `fuse_elementwise`.
std::span<const Pass> standard_passes();
/// Those of them, after `widen_halves`, whose results have gradient rules.
std::span<const Pass> differentiable_passes();

/// Names the pass in any error. The result is verified; with `verify_each`, so is every stage.
Program run_passes(Program program, std::span<const Pass> passes, bool verify_each = false);

Program remove_dead_code(Program program);
/// Computes float16 and bfloat16 in float32, which has the fast kernels.
Program widen_halves(Program program);
/// Makes a kDequantiseBlocks of the dequantised weights that a float product or a gather reads.
Program recognise_block_weights(Program program);
/// Points the readers of equal nodes at the first of them, which leaves the others dead.
Program merge_common_subexpressions(Program program);
/// Finds softmax, layer norm, GELU, SiLU and hard swish where exporters have spelled them out.
Program recognise_composites(Program program);
/// Finds softmax(q k + mask) v, and reads its heads by stride instead of transposing them.
Program fuse_attention(Program program);
/// Lowering wraps each convolution and pool in transposes to and from channels-last. This pushes
/// transposes downstream until they meet and cancel.
Program sink_transposes(Program program);
/// Turns transposes that move no data into reshapes, drops broadcasts that operands imply, and makes zeros
/// around an image the padding of the convolution that reads it.
Program simplify_movement(Program program);
/// Replaces every kQuantise and kDequantise. Data stays quantised while it is only moved. Products of
/// quantised factors become integer products, with the rescaling after them in their epilogue. A function of
/// one byte becomes a table. The rest is expanded.
Program fuse_quantisation(Program program);
/// Folds a per-channel scale and shift, such as a batch norm, into the product before it.
Program fold_batch_norm(Program program);
/// Moves residuals, clamps and activations into the product before them.
Program fuse_epilogues(Program program);
/// Joins element-wise operations into formulas that make one pass over memory.
Program fuse_elementwise(Program program);

// Back ends call the rest as they need.

using ProductFilter = std::function<bool(const Program& program, const Node& product)>;
/// Writes out as element-wise arithmetic every kQuantise and kDequantise. The integer products that
/// `expands_product` picks lose their Rescale and their padding value, and get factors of one size.
Program expand_quantisation(Program program, const ProductFilter& expands_product);

/// The gathers from a kDequantiseBlocks that `expands` picks then dequantise only the rows that they take.
Program expand_block_gathers(Program program, const ProductFilter& expands);

/// Makes one product of those that give an attention its queries, keys and values from the same input.
Program merge_projections(Program program);

/// Whether a Formula can hold `node`.
bool fits_formula(const Program& program, const Node& node);

}  // namespace hr::ir
