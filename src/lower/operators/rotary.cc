// Rotary position embeddings.
#include "lower/operators/rotary.h"

#include <algorithm>
#include <span>

#include "base/fail.h"
#include "lower/lowering.h"
#include "lower/operators/attention.h"

namespace hr::lower {
namespace {

// Rotates pairs among the first features of each head. `cos` and `sin` are [batch or 1, length, pairs]. A
// pair is two neighbours if `interleaved`, and otherwise a feature from each half.
Value rotate_pairs(Builder& b, Value heads, Value cos, Value sin, bool interleaved) {
  const Shape& shape = b.shape(heads);
  const int64_t head_size = shape[3];
  const int64_t pairs = b.shape(cos).back();
  if (2 * pairs > head_size)
    fail<ShapeError>("heads of size ", head_size, " do not have ", pairs, " pairs to turn");
  const int64_t step = interleaved ? 2 : 1;
  const Value x = b.slice(heads, 3, 0, pairs, step);
  const Value y = b.slice(heads, 3, interleaved ? 1 : pairs, pairs, step);
  cos = b.expand(cos, 1);
  sin = b.expand(sin, 1);

  const int64_t pair_axis = interleaved ? 4 : 3;
  const Value new_x = b.expand(b.sub(b.mul(x, cos), b.mul(y, sin)), pair_axis);
  const Value new_y = b.expand(b.add(b.mul(x, sin), b.mul(y, cos)), pair_axis);
  const Value rotated =
      b.reshape(b.concat({new_x, new_y}, pair_axis), {shape[0], shape[1], shape[2], 2 * pairs});
  if (2 * pairs == head_size) return rotated;
  return b.concat({rotated, b.slice(heads, 3, 2 * pairs, head_size - 2 * pairs)}, 3);
}

Values lower_rotary_embedding(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kData, kCos, kSin, kPositions };
  const Value x = node.input(kData);
  const bool is_split = b.rank(x) == 4;
  const Value heads = is_split ? x : split_heads(b, x, node.count("num_heads"));
  const int64_t rotated_features = node.integer("rotary_embedding_dim", 0);
  const int64_t pairs = (rotated_features > 0 ? rotated_features : b.shape(heads)[3]) / 2;
  const auto per_token = [&](Input table) {
    if (!node.has(kPositions)) return node.input(table, {-1, -1, pairs});
    return b.gather(node.input(table, {-1, pairs}), node.input(kPositions, {-1, -1}), 0);
  };
  const Value cos = per_token(kCos);
  const Value sin = per_token(kSin);
  const Value y = rotate_pairs(b, heads, cos, sin, node.flag("interleaved"));
  return {is_split ? y : join_heads(b, y)};
}

void check_microsoft_rotary_embedding(const NodeView& node) {
  node.refuse_flag("is_packed_batching");
  if (node.number("scale", 1) != 1) fail<ModelError>("its scale must be 1; put it into the tables");
}

Values lower_microsoft_rotary_embedding(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kData, kPositions, kCos, kSin };
  const int64_t pairs = b.shape(node.input(kCos, {-1, -1}))[1];
  const bool is_split = b.rank(node.input(kData)) == 4;
  Value heads = node.input(kData);
  if (!is_split && node.flag("num_heads")) {
    heads = split_heads(b, heads, node.count("num_heads"));
  } else if (!is_split) {
    // Then the tables cover a whole head.
    const int64_t features = b.shape(node.input(kData, {-1, -1, -1}))[2];
    heads = split_heads(b, heads, features / std::max<int64_t>(2 * pairs, 1));
  }
  const Value positions = positions_of(b, node.input(kPositions), b.shape(heads)[2]);
  const Value y = rotate_by_tables(b, node, heads, positions, kCos, node.flag("interleaved"));
  return {is_split ? y : join_heads(b, y)};
}

}  // namespace

Value positions_of(Builder& b, Value given, int64_t length) {
  const int64_t count = b.type(given).size();
  if (count == 1) {
    const Value first = b.reshape(b.cast(given, DType::kInt64), {1, 1});
    return b.add(first, b.iota(DType::kInt64, length));
  }
  if (b.rank(given) == 2 && b.shape(given)[1] == length) return given;
  return b.reshape(given, {count / std::max<int64_t>(length, 1), length});
}

Value rotate_by_tables(Builder& b, const NodeContext& node, Value heads, Value positions, size_t cos_input,
                       bool interleaved) {
  const int64_t rotated_features = node.integer("rotary_embedding_dim", 0);
  const auto per_token = [&](size_t input) {
    Value table = node.input(input, {-1, -1});
    if (rotated_features > 0) table = b.slice(table, 1, 0, std::min(rotated_features / 2, b.shape(table)[1]));
    return b.gather(table, positions, 0);
  };
  const Value cos = per_token(cos_input);
  const Value sin = per_token(cos_input + 1);
  return rotate_pairs(b, heads, cos, sin, interleaved);
}

std::span<const Lowering> rotary_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "RotaryEmbedding",
       .since = 23,
       .code = lower_rotary_embedding,
       .inputs = {3, 4},
       .attributes = "interleaved:int num_heads:int rotary_embedding_dim:int"},
      {.op = "RotaryEmbedding",
       .since = 1,
       .code = lower_microsoft_rotary_embedding,
       .inputs = {4, 4},
       .attributes =
           "interleaved:int is_packed_batching:int num_heads:int rotary_embedding_dim:int scale:float",
       .domain = kMicrosoft,
       .check = check_microsoft_rotary_embedding},
  };
  return kTable;
}

}  // namespace hr::lower
