// Masks that a graph computes from positions. A comparison of a key's position with a query's, such as
// `key <= query + past`, is true on one side of a border. So whatever is computed from a few such comparisons
// needs one row for each combination of their results, instead of one for each query.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace hr::ir {

/// Takes an attention's bias and maybe its mask. Gives them with a row for each region, followed by the
/// borders, as Attention::kRegions describes. Nothing if they depend on the query in any other way, or not at
/// all.
std::optional<Values> by_regions(Builder& b, const Values& bias_and_mask);

}  // namespace hr::ir
