// Attention, QAttention and MultiHeadAttention, which ONNX Runtime's optimisers write.
#include <span>

#include "base/fail.h"
#include "base/shape.h"
#include "ir/integer_products.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/attention.h"

namespace hr::lower {
namespace {

// Whether each key is real and not padding. The mask holds a flag for each key, or for each query and key.
// Or else it is a vector that starts with each sequence's end, followed by nothing, by the starts, or by
// offsets that only a GPU's packing needs.
Value key_padding_mask(Builder& b, Value mask, int64_t batch, int64_t keys) {
  if (b.rank(mask) == 2 || b.rank(mask) == 3) {
    const Value for_all_heads = b.expand(b.less(b.scalar_like(mask, 0), mask), 1);
    return b.rank(mask) == 2 ? b.expand(for_all_heads, 1) : for_all_heads;
  }
  const Shape& shape = b.shape(mask);
  const bool has_starts = shape == Shape{2 * batch};
  if (!has_starts && shape != Shape{batch} && shape != Shape{3 * batch + 2})
    fail<ShapeError>("a mask of shape ", shape, " does not fit a batch of ", batch);
  const Value key = b.iota(b.dtype(mask), keys);
  const Value ends = along(b, b.slice(mask, 0, 0, batch), 0, 4);
  const Value is_before_end = b.less(key, ends);
  if (!has_starts) return is_before_end;
  const Value starts = along(b, b.slice(mask, 0, batch, batch), 0, 4);
  return b.min(is_before_end, b.less_equal(starts, key));
}

// Works in the padding mask and causality. There may be no mask.
AttentionOperands masked(Builder& b, const NodeContext& node, AttentionOperands in, Value mask,
                         int64_t past) {
  const int64_t queries = b.shape(in.q)[2];
  const int64_t keys = b.shape(in.k)[2];
  if (mask) {
    const Value is_real = key_padding_mask(b, mask, b.shape(in.q)[0], keys);
    const Value filter = b.scalar_like(in.q, node.number("mask_filter_value", -10000));
    const Value penalty = b.select(is_real, b.scalar_like(in.q, 0), filter);
    in.bias = in.bias ? b.add(in.bias, penalty) : penalty;
  }
  if (node.flag("unidirectional") && queries > 1) {
    // In ONNX Runtime the last query sees all keys, even where there are more new keys than queries.
    const Value is_last = b.equal(count_along(b, queries, 2, 4), b.integer(queries - 1));
    in.span.end = b.select(is_last, b.integer(keys), window_span(b, queries, b.integer(past), kCausal).end);
  }
  return in;
}

// The past keys and values in one tensor, [2, batch, heads, length, head size], if they are given.
Value stacked_past(const NodeContext& node, size_t input) {
  return node.has(input) ? node.input(input, {2, -1, -1, -1, -1}) : Value();
}

// `qkv` holds queries, keys and values side by side.
Values attend_projected(Builder& b, const NodeContext& node, Value qkv, Value mask, Value past, Value bias) {
  const int64_t width = b.shape(qkv)[2];
  const int64_t heads = node.count("num_heads");
  const Shape sizes = node.integers("qkv_hidden_sizes", Shape(3, width / 3));
  if (sizes.size() != 3 || checked_size(sizes) == 0 || sizes[0] + sizes[1] + sizes[2] != width)
    fail<ShapeError>("sizes ", sizes, " do not split weights of width ", width);
  const auto heads_at = [&](int64_t first, int64_t size) {
    return split_heads(b, b.slice(qkv, 2, first, size), heads);
  };
  Value k = heads_at(sizes[0], sizes[1]);
  Value v = heads_at(sizes[0] + sizes[1], sizes[2]);
  if (past) {
    k = b.concat({b.pick(past, 0, 0), k}, 2);
    v = b.concat({b.pick(past, 0, 1), v}, 2);
  }
  const Value q = heads_at(0, sizes[0]);
  const AttentionOperands in = masked(b, node, {q, k, v, bias}, mask, past ? b.shape(past)[3] : 0);
  const Value y = join_heads(b, attend(b, node, in).result);
  if (!node.wants(1)) return {y};
  return {y, b.concat({b.expand(k, 0), b.expand(v, 0)}, 0)};
}

void check_quantised_attention(const NodeView& node) {
  node.refuse_flag("do_rotary");
  node.refuse_flag("past_present_share_buffer");
}

// `rotary_embedding_dim` needs no check, since it only serves `do_rotary`.
void check_projected_attention(const NodeView& node) {
  check_quantised_attention(node);
  node.refuse_input(6, "past_sequence_length");
}

Values lower_projected_attention(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kData, kWeights, kBias, kMask, kPast, kAttentionBias };
  Value qkv = b.matmul(node.input(kData, {-1, -1, -1}), node.input(kWeights, {-1, -1}));
  if (node.has(kBias)) qkv = b.add(qkv, node.input(kBias, {-1}));
  return attend_projected(b, node, qkv, node.optional(kMask), stacked_past(node, kPast),
                          node.optional(kAttentionBias));
}

Values lower_quantised_attention(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kData, kWeights, kBias, kScale, kWeightScale, kMask, kZero, kWeightZero, kPast };
  const ir::IntegerFactor data = {node.input(kData, {-1, -1, -1}), node.optional(kZero)};
  const ir::IntegerFactor weights = {node.input(kWeights, {-1, -1}), node.optional(kWeightZero)};
  const Value sums = integer_matmul(b, data, weights);
  const Value scale = b.mul(node.input(kScale), node.input(kWeightScale));
  const Value bias = node.input(kBias, {-1});
  const Value qkv = b.add(b.cast(b.dequantise(sums, scale), b.dtype(bias)), bias);
  return attend_projected(b, node, qkv, node.optional(kMask), stacked_past(node, kPast), /*bias=*/{});
}

class MultiHeadAttention {
 public:
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kBias,
    kMask,
    kAttentionBias,
    kPastKey,
    kPastValue,
    kPastLength,
    kCacheIndirection,
    kInputCount
  };

  static void check(const NodeView& node) { node.refuse_input(kCacheIndirection, "cache_indirection"); }

  MultiHeadAttention(Builder& b, const NodeContext& node)
      : b_(b), node_(node), heads_(node.count("num_heads")) {}

  Values lower() const {
    const Value q = operand(kQuery, /*bias_start=*/0);
    Value k = operand(kKey, width_of(q));
    Value v = operand(kValue, width_of(q) + width_of(k));

    // With past_sequence_length the past is a longer buffer, and the rest of it may hold anything.
    const bool has_past = node_.has(kPastKey);
    const bool shares_buffer = has_past && node_.has(kPastLength);
    const int64_t capacity = has_past ? b_.shape(node_.input(kPastKey, {-1, -1, -1, -1}))[2] : 0;
    const int64_t past = shares_buffer ? node_.integer_in(kPastLength) : capacity;
    const int64_t new_keys = b_.shape(k)[2];
    if (shares_buffer && (past < 0 || past > capacity - new_keys)) {
      fail<ShapeError>("past_sequence_length is ", past, ", but a buffer of ", capacity, " must also hold ",
                       new_keys, " new keys");
    }
    if (has_past) {
      k = b_.concat({b_.slice(node_.input(kPastKey), 2, 0, past), k}, 2);
      v = b_.concat({b_.slice(node_.input(kPastValue, {-1, -1, capacity, -1}), 2, 0, past), v}, 2);
    }

    const AttentionOperands in = {
        .q = q, .k = k, .v = v, .bias = node_.optional(kAttentionBias), .shows_steps = node_.wants(3)};
    const AttentionSteps steps = attend(b_, node_, masked(b_, node_, in, node_.optional(kMask), past));
    const auto present = [&](Value x) {
      return shares_buffer ? b_.pad(x, 2, 0, capacity - past - new_keys) : x;
    };
    return {join_heads(b_, steps.result), present(k), present(v), steps.biased_scores};
  }

 private:
  int64_t width_of(Value heads) const { return heads_ * b_.shape(heads)[3]; }

  // Queries, keys or values that are left out are packed into the last input before them that is given.
  Input holder_of(Input input) const {
    if (node_.has(input)) return input;
    return node_.has(kKey) ? kKey : kQuery;
  }

  // The queries, keys or values, as heads and with their part of the bias.
  Value operand(Input input, int64_t bias_start) const {
    const Input holder = holder_of(input);
    Value x = node_.input(holder);
    const int64_t given_rank = b_.rank(x);
    if (holder != input || given_rank == 5) {
      // [batch, length, heads, parts, head size], where the parts run from `holder` to the values.
      const Value packed = node_.input(holder, {-1, -1, heads_, 3 - holder, -1});
      x = b_.transpose(b_.pick(packed, 3, input - holder), {0, 2, 1, 3});
    } else if (given_rank != 4) {
      x = split_heads(b_, x, heads_);
    }
    // Keys and values that come as heads are a cache, and have their bias already.
    if (!node_.has(kBias) || given_rank == 4) return x;
    const Value all_biases = node_.input(kBias, {-1});
    if (b_.type(all_biases).size() < bias_start + width_of(x))
      fail<ShapeError>("the bias is too short for queries, keys and values");
    const Value bias = b_.slice(all_biases, 0, bias_start, width_of(x));
    return b_.add(x, b_.reshape(bias, {heads_, 1, b_.shape(x)[3]}));
  }

  Builder& b_;
  const NodeContext& node_;
  const int64_t heads_;
};

Values lower_multi_head_attention(Builder& b, const NodeContext& node) {
  return MultiHeadAttention(b, node).lower();
}

}  // namespace

std::span<const Lowering> fused_attention_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Attention",
       .since = 1,
       .code = lower_projected_attention,
       .inputs = {2, 7},
       .attributes = "do_rotary:int mask_filter_value:float num_heads:int past_present_share_buffer:int "
                     "qkv_hidden_sizes:ints rotary_embedding_dim:int scale:float unidirectional:int",
       .outputs = 2,
       .domain = kMicrosoft,
       .check = check_projected_attention},
      {.op = "MultiHeadAttention",
       .since = 1,
       .code = lower_multi_head_attention,
       .inputs = {1, MultiHeadAttention::kInputCount},
       .attributes = "mask_filter_value:float num_heads:int scale:float unidirectional:int",
       .by_value = only_input(MultiHeadAttention::kPastLength),
       .outputs = 4,
       .domain = kMicrosoft,
       .check = MultiHeadAttention::check},
      {.op = "QAttention",
       .since = 1,
       .code = lower_quantised_attention,
       .inputs = {5, 9},
       .attributes = "do_rotary:int mask_filter_value:float num_heads:int past_present_share_buffer:int "
                     "qkv_hidden_sizes:ints scale:float unidirectional:int",
       .outputs = 2,
       .domain = kMicrosoft,
       .check = check_quantised_attention},
  };
  return kTable;
}

}  // namespace hr::lower
