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

/// The keys that each query sees, from `first` up to `end`. Each is int64 and broadcasts to
/// [batch, 1, queries, 1], or is no value where there is no bound.
struct KeySpan {
  Value first = {};
  Value end = {};

  explicit operator bool() const { return first || end; }
  void end_by(Builder& b, Value limit) { end = end ? b.min(end, limit) : limit; }
  /// Whether each of `keys` is in it.
  Value as_mask(Builder& b, int64_t keys) const;
};

/// Query i is at position `offset` + i, where `offset` is a scalar or [batch, 1, 1, 1].
KeySpan window_span(Builder& b, int64_t queries, Value offset, SlidingWindow window);

/// Sets the slots of a cache from each row's length on to 0. They may hold anything, and a weight of 0 would
/// not hide a NaN.
Value clear_unused_slots(Builder& b, Value cache, Value lengths);

/// There may be fewer heads of keys than of queries. All but q, k and v are optional.
struct AttentionOperands {
  Value q, k, v;
  /// It is added to the scores. A key whose bias is -infinity may hold anything.
  Value bias = {};
  /// Of bool: the keys that a query may see. It does not come with a bias.
  Value mask = {};
  KeySpan span = {};
  /// For each row of the batch, the slot from which the values may hold anything. The span must end by it.
  Value lengths = {};
  /// [1, heads, 1, 1] or a scalar: the score of one more key, whose value is 0.
  Value sink = {};
  /// Whether a query that sees no key gives 0, and not NaN.
  bool zeroes_masked_rows = false;
  /// Whether an output shows a step before the result.
  bool shows_steps = false;
};

/// The steps of attention, any of which an operator may give as an output.
struct AttentionSteps {
  Value scores;
  Value capped_scores;
  Value biased_scores;
  Value probabilities;
  Value result;
};

/// Follows the attributes `scale`, `softcap` and `softmax_precision`. Where it can, it makes the result in
/// one operation, which holds no scores and no mask in memory.
AttentionSteps attend(Builder& b, const NodeContext& node, const AttentionOperands& in);

}  // namespace hr::lower
