// What the attention operators share. Queries, keys and values are [batch, heads, length, head size].
#pragma once

#include <cstdint>

#include "lower/node_context.h"

namespace hr::lower {

/// From [batch, length, heads * head size], and back.
Value split_heads(Builder& b, Value x, int64_t heads);
Value join_heads(Builder& b, Value x);

/// How many keys a query sees before and after its own position. A negative number is no bound.
struct SlidingWindow {
  int64_t left = -1;
  int64_t right = -1;
};
inline constexpr SlidingWindow kCausal = {.left = -1, .right = 0};

/// Whether each query may see each key. Query i is at position `offset` + i, where `offset` is a scalar or
/// [batch, 1, 1, 1].
Value window_mask(Builder& b, int64_t queries, int64_t keys, Value offset, SlidingWindow window);

/// Sets the slots of a cache from each row's length on to 0. They may hold anything, and a weight of 0 would
/// not hide a NaN.
Value clear_unused_slots(Builder& b, Value cache, Value lengths);

/// The queries whose bias is -infinity for every key. Their softmax is NaN, where the operators give 0.
class FullyMaskedRows {
 public:
  /// With no bias there are none, and `fill` changes nothing.
  FullyMaskedRows(Builder& b, Value bias);
  /// `x`, with `number` in those rows.
  Value fill(Value x, double number) const;

 private:
  Builder& b_;
  Value is_masked_;
};

/// The steps of attention, any of which an operator may give as an output.
struct AttentionSteps {
  Value scores;
  Value capped_scores;
  Value biased_scores;
  Value probabilities;
  Value result;
};

/// Follows the attributes `scale`, `softcap` and `softmax_precision`. There may be no bias, and fewer heads
/// of keys than of queries.
AttentionSteps attend(Builder& b, const NodeContext& node, Value q, Value k, Value v, Value bias);

}  // namespace hr::lower
