// The attention operators that ONNX Runtime's optimisers write.
#include "base/fail.h"
#include "lower/attention.h"
#include "lower/parts.h"
#include "lower/quantised.h"

namespace hr::lower {
namespace {

// The mask holds a flag for each key or each pair, or else starts with each sequence's end. Then follow
// nothing, the starts, or offsets that only a GPU's packing needs.
Value unpadded(Builder& b, Value mask, int64_t batch, int64_t keys) {
  if (b.rank(mask) == 2) return b.expand(b.expand(b.less(b.scalar_like(mask, 0), mask), 1), 1);
  if (b.rank(mask) == 3) return b.expand(b.less(b.scalar_like(mask, 0), mask), 1);
  const bool has_starts = b.shape(mask) == Shape{2 * batch};
  if (!has_starts && b.shape(mask) != Shape{batch} && b.shape(mask) != Shape{3 * batch + 2})
    fail<ShapeError>("a mask of shape ", b.shape(mask), " does not fit a batch of ", batch);
  const Value key = b.iota(b.dtype(mask), keys),
              before_end = b.less(key, along(b, b.slice(mask, 0, 0, batch), 0, 4));
  return has_starts ? b.min(before_end, b.less_equal(along(b, b.slice(mask, 0, batch, batch), 0, 4), key))
                    : before_end;
}

Attended attend_masked(Builder& b, const Call& call, Value q, Value k, Value v, Value mask, Value bias,
                       int64_t past) {
  const int64_t queries = b.shape(q)[2], keys = b.shape(k)[2];
  if (mask) {
    const Value penalty = b.select(unpadded(b, mask, b.shape(q)[0], keys), b.scalar_like(q, 0),
                                   b.scalar_like(q, call.number("mask_filter_value", -10000)));
    bias = bias ? b.add(bias, penalty) : penalty;
  }
  if (call.flag("unidirectional") && queries > 1) {
    // In ONNX Runtime the last query sees all keys, even where there are more new keys than queries.
    const Value is_last = b.equal(count_along(b, queries, 0, 2), b.integer(queries - 1));
    const Value allowed = b.max(within_reach(b, queries, keys, b.integer(past), -1, 0), is_last);
    bias = b.select(allowed, bias ? bias : b.scalar_like(q, 0), b.scalar_like(q, -INFINITY));
  }
  return attend(b, call, q, k, v, bias);
}

void check_quantised_attention(const NodeView& node) {
  node.refuse_flag("do_rotary");
  node.refuse_flag("past_present_share_buffer");
}

// `rotary_embedding_dim` only serves `do_rotary`.
void check_projected_attention(const NodeView& node) {
  check_quantised_attention(node);
  node.refuse_input(6, "past_sequence_length");
}

// `all` holds queries, keys and values side by side. The past is [2, batch, heads, length, size].
Values attend_projected(Builder& b, const Call& call, Value all, Value mask, Value past, Value bias) {
  const int64_t width = b.shape(all)[2], heads = call.count("num_heads");
  const Shape sizes = call.integers("qkv_hidden_sizes", Shape(3, width / 3));
  if (sizes.size() != 3 || checked_size(sizes) == 0 || sizes[0] + sizes[1] + sizes[2] != width)
    fail<ShapeError>("sizes ", sizes, " do not split weights of width ", width);
  const auto part = [&](int64_t first, int64_t size) {
    return split_heads(b, b.slice(all, 2, first, size), heads);
  };
  Value k = part(sizes[0], sizes[1]), v = part(width - sizes[2], sizes[2]);
  if (past) k = b.concat({b.pick(past, 0, 0), k}, 2), v = b.concat({b.pick(past, 0, 1), v}, 2);
  const Value y =
      attend_masked(b, call, part(0, sizes[0]), k, v, mask, bias, past ? b.shape(past)[3] : 0).result;
  return {join_heads(b, y), call.wants(1) ? b.concat({b.expand(k, 0), b.expand(v, 0)}, 0) : Value()};
}

Value past_in(const Call& call, size_t input) {
  return call.has(input) ? call.input(input, {2, -1, -1, -1, -1}) : Value();
}

Values lower_projected_attention(Builder& b, const Call& call) {
  const Value all = b.matmul(call.input(0, {-1, -1, -1}), call.input(1, {-1, -1}));
  return attend_projected(b, call, call.has(2) ? b.add(all, call.input(2, {-1})) : all, call.optional(3),
                          past_in(call, 4), call.optional(5));
}

Values lower_quantised_attention(Builder& b, const Call& call) {
  const Value sums = integer_matmul(b, call.input(0, {-1, -1, -1}), call.optional(6), call.input(1, {-1, -1}),
                                    call.optional(7));
  const Value all =
      b.cast(dequantise(b, sums, b.mul(call.input(3), call.input(4)), {}), b.dtype(call.input(2)));
  return attend_projected(b, call, b.add(all, call.input(2, {-1})), call.optional(5), past_in(call, 8), {});
}

void check_multi_head_attention(const NodeView& node) { node.refuse_input(9, "cache_indirection"); }

Values lower_multi_head_attention(Builder& b, const Call& call) {
  const int64_t heads = call.count("num_heads");
  Value parts[3];
  for (int64_t i = 0, first = 0; i < 3; ++i) {
    // Inputs of rank 5 are [batch, length, heads, parts, size], and also hold the parts that follow.
    const int64_t holder = call.has(i) ? i : call.has(1) ? 1 : 0;
    const Value x =
        holder == i && b.rank(call.input(i)) != 5
            ? call.input(i)
            : b.transpose(b.pick(call.input(holder, {-1, -1, heads, 3 - holder, -1}), 3, i - holder),
                          {0, 2, 1, 3});
    parts[i] = b.rank(x) == 4 ? x : split_heads(b, x, heads);
    const int64_t size = b.shape(parts[i])[3];
    // Keys and values that come as heads are a cache, and have their bias already.
    if (call.has(3) && b.rank(call.input(holder)) != 4) {
      if (b.type(call.input(3, {-1})).size() < first + heads * size)
        fail<ShapeError>("the bias is too short for queries, keys and values");
      parts[i] = b.add(parts[i], b.reshape(b.slice(call.input(3), 0, first, heads * size), {heads, 1, size}));
    }
    first += heads * size;
  }
  // With past_sequence_length the past is a longer buffer, and the rest of it may hold anything.
  const int64_t capacity = call.has(6) ? b.shape(call.input(6, {-1, -1, -1, -1}))[2] : 0;
  const bool shares_buffer = call.has(6) && call.has(8);
  const int64_t past = shares_buffer ? call.integer_in(8) : capacity, fresh = b.shape(parts[1])[2];
  if (shares_buffer && (past < 0 || past > capacity - fresh))
    fail<ShapeError>("past_sequence_length is ", past, ", but a buffer of ", capacity, " must also hold ",
                     fresh, " new keys");
  for (const size_t i : {1, 2}) {
    if (call.has(6))
      parts[i] = b.concat({b.slice(call.input(5 + i, {-1, -1, capacity, -1}), 2, 0, past), parts[i]}, 2);
  }
  const Attended made =
      attend_masked(b, call, parts[0], parts[1], parts[2], call.optional(4), call.optional(5), past);
  const auto present = [&](Value x) { return shares_buffer ? b.pad(x, 2, 0, capacity - past - fresh) : x; };
  return {join_heads(b, made.result), present(parts[1]), present(parts[2]), made.scores[2]};
}

Value rotate_by_tables(Builder& b, const Call& call, Value heads, Value positions, size_t first_table,
                       bool interleaved) {
  const auto angles = [&](size_t i) {
    const Value table = call.input(i, {-1, -1});
    const int64_t turned = call.integer("rotary_embedding_dim", 0);
    return b.gather(turned > 0 ? b.slice(table, 1, 0, std::min(turned / 2, b.shape(table)[1])) : table,
                    positions, 0);
  };
  return rotate(b, heads, angles(first_table), angles(first_table + 1), interleaved);
}

// One position stands for the first of a run.
Value positions_of(Builder& b, Value given, int64_t length) {
  if (b.type(given).size() == 1)
    return b.add(b.reshape(b.cast(given, DType::kInt64), {1, 1}), b.iota(DType::kInt64, length));
  if (b.rank(given) == 2 && b.shape(given)[1] == length) return given;
  return b.reshape(given, {b.type(given).size() / std::max<int64_t>(length, 1), length});
}

void check_fused_rotary_embedding(const NodeView& node) {
  node.refuse_flag("is_packed_batching");
  if (node.number("scale", 1) != 1) fail<ModelError>("its scale must be 1; put it into the tables");
}

Values lower_fused_rotary_embedding(Builder& b, const Call& call) {
  const Value x = call.input(0);
  const int64_t size = std::max<int64_t>(2 * b.shape(call.input(2, {-1, -1}))[1], 1);
  const Value heads =
      b.rank(x) == 4 ? x
                     : split_heads(b, x,
                                   call.flag("num_heads") ? call.count("num_heads")
                                                          : b.shape(call.input(0, {-1, -1, -1}))[2] / size);
  const Value y = rotate_by_tables(b, call, heads, positions_of(b, call.input(1), b.shape(heads)[2]), 2,
                                   call.flag("interleaved"));
  return {b.rank(x) == 4 ? y : join_heads(b, y)};
}

// GroupQueryAttention. Each row of the batch has a length of its own, and writes its new keys after its
// own past, in a cache whose other slots may hold anything.
class GroupQuery {
 public:
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastKey,
    kTotal,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSink,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryCounts,
    kInputCount
  };

  static void check(const NodeView& node) {
    node.choice("k_quant_type", {"NONE"});
    node.choice("v_quant_type", {"NONE"});
    node.refuse_flag("kv_cache_bit_width");
    node.refuse_flag("sliding_window_cache");
    node.refuse_input(kKeyScale, "k_scale");
    node.refuse_input(kValueScale, "v_scale");
    if (!node.flag("causal", true) && node.integer("local_window_size", -1) >= 0)
      fail<ModelError>("local_window_size must be -1 where causal is 0");
    if (const int64_t shown = node.integer("qk_output", 0); shown < 0 || shown > 2)
      fail<ModelError>("qk_output is ", shown, ", but must be from 0 to 2");
  }

  GroupQuery(Builder& b, const Call& call)
      : b_(b),
        call_(call),
        heads_(call.count("num_heads")),
        groups_(call.count("kv_num_heads")),
        batch_(b.shape(call.input(kQuery, {-1, -1, -1}))[0]),
        length_(b.shape(call.input(kQuery))[1]),
        total_(checked_size({call.integer_in(kTotal)})),
        is_prompt_(total_ == length_ && !call.has(kQueryCounts)),
        ends_(b.add(per_row(kLastKey), 1)) {}

  Values lower() const {
    const Value q = rotated(normalised(projection(kQuery), kQueryNorm, "q_norm_epsilon"));
    const Value k = cached(rotated(normalised(projection(kKey), kKeyNorm, "k_norm_epsilon")), kPastKey);
    const Value v = cached(projection(kValue), kPastValue);
    const Value allowed = visible_keys(), zero = b_.scalar_like(q, 0), hidden = b_.scalar_like(q, -INFINITY);
    const Value bias = b_.select(allowed, call_.has(kBias) ? call_.input(kBias) : zero, hidden);
    // A sink is one more key and value of zeros, whose score is its bias.
    const auto read = [&](Value cache) {
      const Value used = b_.slice(cache, 2, 0, total_);
      return b_.pad(is_prompt_ ? without_unused(used) : used, 2, 0, has_sink() ? 1 : 0);
    };
    const Attended made = attend(b_, call_, q, read(k), read(v), has_sink() ? with_sink(bias) : bias);
    const auto or_zero_if_blind = [&](Value x) {
      if (!call_.has(kBias) && call_.integer("local_window_size", -1) < 0) return x;
      return b_.select(b_.equal(b_.reduce(ir::Reduction::kMax, bias, {b_.rank(bias) - 1}), hidden), zero, x);
    };
    Values results = {join_heads(b_, or_zero_if_blind(made.result)), k, v};
    if (const int64_t shown = call_.integer("qk_output", 0); shown != 0) {
      const Value scores = shown == 1 ? made.scores[2] : or_zero_if_blind(made.scores[3]);
      results.push_back(b_.select(allowed, b_.slice(scores, 3, 0, total_), zero));
    }
    return results;
  }

 private:
  bool has_sink() const { return call_.has(kSink) || call_.integer("smooth_softmax", 0) == 1; }

  // ONNX Runtime has two kernels, which differ in the queries that pad a row. In the one for plain float32
  // the window slides off the row's last keys, and in the other it stays on them.
  bool does_window_stop_at_end() const {
    return has_sink() || call_.number("softcap", 0) != 0 || call_.integer("qk_output", 0) != 0 ||
           b_.dtype(call_.input(kQuery)) != DType::kFloat32;
  }

  Value per_row(Input input) const {
    return b_.reshape(b_.cast(call_.input(input), DType::kInt64), {batch_, 1});
  }

  // Without keys, the queries' input holds all three side by side.
  Value projection(Input input) const {
    const int64_t count = input == kQuery ? heads_ : groups_;
    if (call_.has(kKey)) return split_heads(b_, call_.input(input, {batch_, -1, -1}), count);
    const int64_t first = input == kQuery ? 0 : input == kKey ? heads_ : heads_ + groups_;
    return b_.slice(split_heads(b_, call_.input(kQuery), heads_ + 2 * groups_), 1, first, count);
  }

  Value normalised(Value x, Input weights, std::string_view epsilon) const {
    if (!call_.has(kQueryNorm) && !call_.has(kKeyNorm)) return x;
    return b_.mul(normalise_rms(b_, x, 3, call_.number(epsilon, call_.number("qk_norm_epsilon", 1e-6))),
                  call_.input(weights, {b_.shape(x)[3]}));
  }

  // Where the first of `count` new tokens stands in each row, as [batch, 1].
  Value first_place(int64_t count) const {
    if (is_prompt_) return b_.filled(DType::kInt64, {batch_, 1}, 0);
    const Value first = b_.sub(ends_, call_.has(kQueryCounts) ? per_row(kQueryCounts) : b_.integer(count));
    // Reading it from a table makes a length that is out of range an error. A negative one must not wrap.
    const int64_t choices = std::max<int64_t>(total_ + 1 - (call_.has(kQueryCounts) ? 0 : count), 0);
    const Value index = b_.select(b_.less(first, b_.integer(0)), b_.sub(first, b_.integer(choices)), first);
    return b_.gather(b_.iota(DType::kInt64, choices), index, 0);
  }

  Value places(int64_t count) const { return b_.add(first_place(count), b_.iota(DType::kInt64, count)); }

  Value rotated(Value x) const {
    const int64_t count = b_.shape(x)[2];
    if (!call_.flag("do_rotary") || count == 0) return x;
    Value positions = places(count);
    if (call_.has(kPositions)) {
      const Value given = call_.input(kPositions), all = b_.reshape(given, {b_.type(given).size()});
      // A prompt counts on from the first position alone.
      positions = positions_of(b_, is_prompt_ ? b_.slice(all, 0, 0, 1) : all, count);
    }
    return rotate_by_tables(b_, call_, x, positions, kCos, call_.flag("rotary_interleaved"));
  }

  // A weight of 0 would not hide a NaN.
  Value without_unused(Value cache) const {
    const Value is_used = b_.less(count_along(b_, b_.shape(cache)[2], 2, 4), along(b_, ends_, 0, 4));
    return b_.select(is_used, cache, b_.scalar_like(cache, 0));
  }

  // A layer that shares another's cache brings no new keys.
  Value cached(Value fresh, Input past) const {
    const int64_t count = b_.shape(fresh)[2];
    const Value old = call_.has(past) ? call_.input(past, {batch_, groups_, -1, b_.shape(fresh)[3]})
                                      : b_.slice(fresh, 2, 0, 0);
    const int64_t held = b_.shape(old)[2], capacity = std::max(held, total_);
    if (count > capacity || (total_ > held + count && !call_.has(kQueryCounts)))
      fail<ShapeError>("total_sequence_length is ", total_, ", but there are ", held, " past keys and ",
                       count, " new ones");
    if (is_prompt_ && count == total_) return b_.pad(fresh, 2, 0, capacity - count);
    const Value grown = b_.pad(old, 2, 0, capacity - held);
    return without_unused(count == 0 ? grown : write_at(b_, grown, fresh, 2, places(count)));
  }

  Value visible_keys() const {
    const Value key = b_.iota(DType::kInt64, total_), exists = b_.less(key, along(b_, ends_, 0, 4));
    if (!call_.flag("causal", true)) return exists;
    const int64_t window = call_.integer("local_window_size", -1);
    if (window == 0) return b_.broadcast(b_.scalar(DType::kBool, 0), b_.shape(exists));
    const Value offset = along(b_, first_place(length_), 0, 4);
    const Value is_near = within_reach(b_, length_, total_, offset, window > 0 ? window - 1 : -1, 0);
    if (window < 0 || !is_prompt_ || !does_window_stop_at_end()) return b_.min(exists, is_near);
    const Value is_among_last = b_.less_equal(b_.sub(along(b_, ends_, 0, 4), key), b_.integer(window));
    const Value is_past = within_reach(b_, length_, total_, offset, -1, 0);
    return b_.min(exists, b_.max(is_near, b_.min(is_among_last, is_past)));
  }

  Value with_sink(Value bias) const {
    const Value sink =
        call_.has(kSink) ? along(b_, call_.input(kSink, {heads_}), 1, 4) : b_.scalar_like(bias, 0);
    return b_.concat({b_.broadcast(bias, {batch_, heads_, length_, total_}),
                      b_.broadcast(b_.cast(sink, b_.dtype(bias)), {batch_, heads_, length_, 1})},
                     3);
  }

  Builder& b_;
  const Call& call_;
  const int64_t heads_, groups_, batch_, length_, total_;
  const bool is_prompt_;
  /// How many keys each row has after this step, as [batch, 1].
  const Value ends_;
};

Values lower_group_query_attention(Builder& b, const Call& call) { return GroupQuery(b, call).lower(); }

}  // namespace

std::span<const Lowering> fused_attention_lowerings() {
  static constexpr Lowering kTable[] = {
      microsoft({"Attention",
                 1,
                 lower_projected_attention,
                 {2, 7},
                 "do_rotary:i mask_filter_value:f num_heads:i past_present_share_buffer:i qkv_hidden_sizes:I "
                 "rotary_embedding_dim:i scale:f unidirectional:i",
                 0,
                 2},
                check_projected_attention),
      microsoft(
          {"GroupQueryAttention",
           1,
           lower_group_query_attention,
           {7, GroupQuery::kInputCount},
           "causal:i do_rotary:i k_norm_epsilon:f k_quant_type:s kv_cache_bit_width:i kv_num_heads:i "
           "local_window_size:i num_heads:i q_norm_epsilon:f qk_norm_epsilon:f qk_output:i "
           "rotary_interleaved:i scale:f sliding_window_cache:i smooth_softmax:i softcap:f v_quant_type:s",
           only_input(GroupQuery::kTotal),
           4},
          GroupQuery::check),
      microsoft({"MultiHeadAttention",
                 1,
                 lower_multi_head_attention,
                 {1, 10},
                 "mask_filter_value:f num_heads:i scale:f unidirectional:i",
                 only_input(8),
                 4},
                check_multi_head_attention),
      microsoft({"QAttention",
                 1,
                 lower_quantised_attention,
                 {5, 9},
                 "do_rotary:i mask_filter_value:f num_heads:i past_present_share_buffer:i qkv_hidden_sizes:I "
                 "scale:f "
                 "unidirectional:i",
                 0,
                 2},
                check_quantised_attention),
      microsoft({"RotaryEmbedding",
                 1,
                 lower_fused_rotary_embedding,
                 {4, 4},
                 "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f"},
                check_fused_rotary_embedding),
  };
  return kTable;
}

}  // namespace hr::lower
