// Reading the operands of an attention in place, instead of moving them first.
#pragma once

#include <optional>

#include "passes/rewrite.h"

namespace hr::ir {

struct ScaledValue {
  Value value;
  double factor;
};

/// Takes apart a product or a quotient with a number.
std::optional<ScaledValue> split_factor(const Rewriter& b, Value x);

/// The first three `operands` are the queries, keys and values, in the shapes of their views. This replaces
/// each by what it is moved, repeated or scaled from, and sets the views and the scale to match.
void read_in_place(const Rewriter& b, Values& operands, Attention& attrs);

}  // namespace hr::ir
