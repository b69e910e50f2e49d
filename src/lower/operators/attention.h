// What the attention operators share. Heads are [batch, heads, length, size].
#pragma once

#include "lower/lowering.h"

namespace hr::lower {

/// From [batch, length, heads * size], and back.
Value split_heads(Builder& b, Value x, int64_t heads);
Value join_heads(Builder& b, Value x);

/// Whether each query may see each key, if query i is at `offset` + i and sees `left` keys before that
/// and `right` after it. A negative bound is none. `offset` is a scalar or [batch, 1, 1, 1].
Value within_reach(Builder& b, int64_t queries, int64_t keys, Value offset, int64_t left, int64_t right);

struct Attended {
  Value result;
  /// The scores: plain, capped, with the bias, and as probabilities.
  Value scores[4];
};

/// By the attributes `scale`, `softcap` and `softmax_precision`. There may be no bias, and fewer heads
/// of keys than of queries.
Attended attend(Builder& b, const NodeContext& node, Value q, Value k, Value v, Value bias);

/// Turns pairs among the first features of each head by the angles in [batch or 1, length, pairs].
Value rotate(Builder& b, Value heads, Value cos, Value sin, bool interleaved);

}  // namespace hr::lower
