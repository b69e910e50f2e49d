// The attention operators that ONNX Runtime's optimisers write.
#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/attention.h"
#include "lower/operators/normalisations.h"
#include "lower/operators/scatter.h"
#include "lower/quantisation/quantised.h"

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

Attended attend_masked(Builder& b, const NodeContext& node, Value q, Value k, Value v, Value mask, Value bias,
                       int64_t past) {
  const int64_t queries = b.shape(q)[2], keys = b.shape(k)[2];
  if (mask) {
    const Value penalty = b.select(unpadded(b, mask, b.shape(q)[0], keys), b.scalar_like(q, 0),
                                   b.scalar_like(q, node.number("mask_filter_value", -10000)));
    bias = bias ? b.add(bias, penalty) : penalty;
  }
  if (node.flag("unidirectional") && queries > 1) {
    // In ONNX Runtime the last query sees all keys, even where there are more new keys than queries.
    const Value is_last = b.equal(count_along(b, queries, 0, 2), b.integer(queries - 1));
    const Value allowed = b.max(within_reach(b, queries, keys, b.integer(past), -1, 0), is_last);
    bias = b.select(allowed, bias ? bias : b.scalar_like(q, 0), b.scalar_like(q, -INFINITY));
  }
  return attend(b, node, q, k, v, bias);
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
Values attend_projected(Builder& b, const NodeContext& node, Value all, Value mask, Value past, Value bias) {
  const int64_t width = b.shape(all)[2], heads = node.count("num_heads");
  const Shape sizes = node.integers("qkv_hidden_sizes", Shape(3, width / 3));
  if (sizes.size() != 3 || checked_size(sizes) == 0 || sizes[0] + sizes[1] + sizes[2] != width)
    fail<ShapeError>("sizes ", sizes, " do not split weights of width ", width);
  const auto part = [&](int64_t first, int64_t size) {
    return split_heads(b, b.slice(all, 2, first, size), heads);
  };
  Value k = part(sizes[0], sizes[1]), v = part(width - sizes[2], sizes[2]);
  if (past) k = b.concat({b.pick(past, 0, 0), k}, 2), v = b.concat({b.pick(past, 0, 1), v}, 2);
  const Value y =
      attend_masked(b, node, part(0, sizes[0]), k, v, mask, bias, past ? b.shape(past)[3] : 0).result;
  return {join_heads(b, y), node.wants(1) ? b.concat({b.expand(k, 0), b.expand(v, 0)}, 0) : Value()};
}

Value past_in(const NodeContext& node, size_t input) {
  return node.has(input) ? node.input(input, {2, -1, -1, -1, -1}) : Value();
}

Values lower_projected_attention(Builder& b, const NodeContext& node) {
  const Value all = b.matmul(node.input(0, {-1, -1, -1}), node.input(1, {-1, -1}));
  return attend_projected(b, node, node.has(2) ? b.add(all, node.input(2, {-1})) : all, node.optional(3),
                          past_in(node, 4), node.optional(5));
}

Values lower_quantised_attention(Builder& b, const NodeContext& node) {
  const Value sums = integer_matmul(b, node.input(0, {-1, -1, -1}), node.optional(6), node.input(1, {-1, -1}),
                                    node.optional(7));
  const Value all =
      b.cast(dequantise(b, sums, b.mul(node.input(3), node.input(4)), {}), b.dtype(node.input(2)));
  return attend_projected(b, node, b.add(all, node.input(2, {-1})), node.optional(5), past_in(node, 8), {});
}

void check_multi_head_attention(const NodeView& node) { node.refuse_input(9, "cache_indirection"); }

Values lower_multi_head_attention(Builder& b, const NodeContext& node) {
  const int64_t heads = node.count("num_heads");
  Value parts[3];
  for (int64_t i = 0, first = 0; i < 3; ++i) {
    // Inputs of rank 5 are [batch, length, heads, parts, size], and also hold the parts that follow.
    const int64_t holder = node.has(i) ? i : node.has(1) ? 1 : 0;
    const Value x =
        holder == i && b.rank(node.input(i)) != 5
            ? node.input(i)
            : b.transpose(b.pick(node.input(holder, {-1, -1, heads, 3 - holder, -1}), 3, i - holder),
                          {0, 2, 1, 3});
    parts[i] = b.rank(x) == 4 ? x : split_heads(b, x, heads);
    const int64_t size = b.shape(parts[i])[3];
    // Keys and values that come as heads are a cache, and have their bias already.
    if (node.has(3) && b.rank(node.input(holder)) != 4) {
      if (b.type(node.input(3, {-1})).size() < first + heads * size)
        fail<ShapeError>("the bias is too short for queries, keys and values");
      parts[i] = b.add(parts[i], b.reshape(b.slice(node.input(3), 0, first, heads * size), {heads, 1, size}));
    }
    first += heads * size;
  }
  // With past_sequence_length the past is a longer buffer, and the rest of it may hold anything.
  const int64_t capacity = node.has(6) ? b.shape(node.input(6, {-1, -1, -1, -1}))[2] : 0;
  const bool shares_buffer = node.has(6) && node.has(8);
  const int64_t past = shares_buffer ? node.integer_in(8) : capacity, fresh = b.shape(parts[1])[2];
  if (shares_buffer && (past < 0 || past > capacity - fresh))
    fail<ShapeError>("past_sequence_length is ", past, ", but a buffer of ", capacity, " must also hold ",
                     fresh, " new keys");
  for (const size_t i : {1, 2}) {
    if (node.has(6))
      parts[i] = b.concat({b.slice(node.input(5 + i, {-1, -1, capacity, -1}), 2, 0, past), parts[i]}, 2);
  }
  const Attended made =
      attend_masked(b, node, parts[0], parts[1], parts[2], node.optional(4), node.optional(5), past);
  const auto present = [&](Value x) { return shares_buffer ? b.pad(x, 2, 0, capacity - past - fresh) : x; };
  return {join_heads(b, made.result), present(parts[1]), present(parts[2]), made.scores[2]};
}

Value rotate_by_tables(Builder& b, const NodeContext& node, Value heads, Value positions, size_t first_table,
                       bool interleaved) {
  const auto angles = [&](size_t i) {
    const Value table = node.input(i, {-1, -1});
    const int64_t turned = node.integer("rotary_embedding_dim", 0);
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

Values lower_fused_rotary_embedding(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t size = std::max<int64_t>(2 * b.shape(node.input(2, {-1, -1}))[1], 1);
  const Value heads =
      b.rank(x) == 4 ? x
                     : split_heads(b, x,
                                   node.flag("num_heads") ? node.count("num_heads")
                                                          : b.shape(node.input(0, {-1, -1, -1}))[2] / size);
  const Value y = rotate_by_tables(b, node, heads, positions_of(b, node.input(1), b.shape(heads)[2]), 2,
                                   node.flag("interleaved"));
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

  GroupQuery(Builder& b, const NodeContext& node)
      : b_(b),
        call_(node),
        heads_(node.count("num_heads")),
        groups_(node.count("kv_num_heads")),
        batch_(b.shape(node.input(kQuery, {-1, -1, -1}))[0]),
        length_(b.shape(node.input(kQuery))[1]),
        total_(checked_size({node.integer_in(kTotal)})),
        is_prompt_(total_ == length_ && !node.has(kQueryCounts)),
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
  const NodeContext& call_;
  const int64_t heads_, groups_, batch_, length_, total_;
  const bool is_prompt_;
  /// How many keys each row has after this step, as [batch, 1].
  const Value ends_;
};

Values lower_group_query_attention(Builder& b, const NodeContext& node) {
  return GroupQuery(b, node).lower();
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
      {.op = "GroupQueryAttention",
       .since = 1,
       .code = lower_group_query_attention,
       .inputs = {7, GroupQuery::kInputCount},
       .attributes =
           "causal:int do_rotary:int k_norm_epsilon:float k_quant_type:string kv_cache_bit_width:int "
           "kv_num_heads:int local_window_size:int num_heads:int q_norm_epsilon:float qk_norm_epsilon:float "
           "qk_output:int rotary_interleaved:int scale:float sliding_window_cache:int smooth_softmax:int "
           "softcap:float v_quant_type:string",
       .by_value = only_input(GroupQuery::kTotal),
       .outputs = 4,
       .domain = kMicrosoft,
       .check = GroupQuery::check},
      {.op = "MultiHeadAttention",
       .since = 1,
       .code = lower_multi_head_attention,
       .inputs = {1, 10},
       .attributes = "mask_filter_value:float num_heads:int scale:float unidirectional:int",
       .by_value = only_input(8),
       .outputs = 4,
       .domain = kMicrosoft,
       .check = check_multi_head_attention},
      {.op = "QAttention",
       .since = 1,
       .code = lower_quantised_attention,
       .inputs = {5, 9},
       .attributes = "do_rotary:int mask_filter_value:float num_heads:int past_present_share_buffer:int "
                     "qkv_hidden_sizes:ints scale:float unidirectional:int",
       .outputs = 2,
       .domain = kMicrosoft,
       .check = check_quantised_attention},
      {.op = "RotaryEmbedding",
       .since = 1,
       .code = lower_fused_rotary_embedding,
       .inputs = {4, 4},
       .attributes =
           "interleaved:int is_packed_batching:int num_heads:int rotary_embedding_dim:int scale:float",
       .domain = kMicrosoft,
       .check = check_fused_rotary_embedding},
  };
  return kTable;
}

}  // namespace hr::lower
