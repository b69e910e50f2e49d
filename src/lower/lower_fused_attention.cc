// The attention operators that ONNX Runtime's optimisers write.
#include "base/fail.h"
#include "lower/attention.h"
#include "lower/parts.h"
#include "lower/quantised.h"

namespace hr::lower {
namespace {

void refuse_flags(const Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (call.flag(name))
      fail<ModelError>(name, " is set, which is not supported; export the model without it");
  }
}

// The mask holds a flag for each key or each pair, or each sequence's end, or the ends and then the starts.
Value unpadded(Builder& b, Value mask, int64_t batch, int64_t keys) {
  if (b.rank(mask) == 2) return b.expand(b.expand(b.less(b.scalar_like(mask, 0), mask), 1), 1);
  if (b.rank(mask) == 3) return b.expand(b.less(b.scalar_like(mask, 0), mask), 1);
  if (b.shape(mask) != Shape{batch} && b.shape(mask) != Shape{2 * batch})
    fail<ShapeError>("a mask of shape ", b.shape(mask), " does not fit a batch of ", batch);
  const Value key = b.iota(b.dtype(mask), keys),
              before_end = b.less(key, along(b, b.slice(mask, 0, 0, batch), 0, 4));
  return b.shape(mask)[0] == batch
             ? before_end
             : b.min(before_end, b.less_equal(along(b, b.slice(mask, 0, batch, batch), 0, 4), key));
}

Attended attend_masked(Builder& b, const Call& call, Value q, Value k, Value v, Value mask, Value bias,
                       int64_t past) {
  const int64_t queries = b.shape(q)[2], keys = b.shape(k)[2];
  if (mask) {
    const Value penalty = b.select(unpadded(b, mask, b.shape(q)[0], keys), b.scalar_like(q, 0),
                                   b.scalar_like(q, call.number("mask_filter_value", -10000)));
    bias = bias ? b.add(bias, penalty) : penalty;
  }
  if (call.flag("unidirectional") && queries > 1)
    bias = b.select(within_reach(b, queries, keys, b.integer(past), -1, 0), bias ? bias : b.scalar_like(q, 0),
                    b.scalar_like(q, -INFINITY));
  return attend(b, call, q, k, v, bias);
}

// `all` holds queries, keys and values side by side. The past is [2, batch, heads, length, size].
Values attend_projected(Builder& b, const Call& call, Value all, Value mask, Value past, Value bias) {
  refuse_flags(call, {"do_rotary", "past_present_share_buffer"});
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
  for (const size_t i : {1, 2}) {
    if (call.has(6)) parts[i] = b.concat({call.input(5 + i, {-1, -1, -1, -1}), parts[i]}, 2);
  }
  const Attended made = attend_masked(b, call, parts[0], parts[1], parts[2], call.optional(4),
                                      call.optional(5), call.has(6) ? b.shape(call.input(6))[2] : 0);
  return {join_heads(b, made.result), parts[1], parts[2], made.scores[2]};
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
  return b.reshape(given, {b.type(given).size() / std::max<int64_t>(length, 1), length});
}

Values lower_fused_rotary_embedding(Builder& b, const Call& call) {
  refuse_flags(call, {"is_packed_batching"});
  if (call.number("scale", 1) != 1) fail<ModelError>("its scale must be 1; put it into the tables");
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

// Each row of the batch writes its new keys after its own past, in a cache of the greatest length.
Values lower_group_query_attention(Builder& b, const Call& call) {
  refuse_flags(call, {"qk_output"});
  if (call.integer("smooth_softmax", 0) == 1) refuse_flags(call, {"smooth_softmax"});
  const int64_t heads = call.count("num_heads"), groups = call.count("kv_num_heads");
  const Value first = split_heads(b, call.input(0), call.has(1) ? heads : heads + 2 * groups);
  Value q = b.slice(first, 1, 0, heads);
  Value k = call.has(1) ? split_heads(b, call.input(1), groups) : b.slice(first, 1, heads, groups);
  Value v = call.has(1) ? split_heads(b, call.input(2), groups) : b.slice(first, 1, heads + groups, groups);
  const int64_t batch = b.shape(q)[0], length = b.shape(q)[2], total = checked_size({call.integer_in(6)});
  const Value ends = b.add(b.reshape(b.cast(call.input(5), DType::kInt64), {batch, 1}), 1);
  const Value past =
      total == length ? b.filled(DType::kInt64, {batch, 1}, 0) : b.sub(ends, b.integer(length));
  const Value places = b.add(past, b.iota(DType::kInt64, length));
  for (Value* x : {&q, &k}) {
    if (call.flag("do_rotary"))
      *x = rotate_by_tables(b, call, *x, call.has(9) ? positions_of(b, call.input(9), length) : places, 7,
                            call.flag("rotary_interleaved"));
  }
  const auto cached = [&](Value fresh, size_t input) {
    const Value old =
        call.has(input) ? call.input(input, {batch, groups, -1, b.shape(fresh)[3]}) : b.slice(fresh, 2, 0, 0);
    return write_at(b, b.pad(old, 2, 0, std::max<int64_t>(total - b.shape(old)[2], 0)), fresh, 2, places);
  };
  k = cached(k, 3), v = cached(v, 4);
  const int64_t window = call.integer("local_window_size", -1);
  const Value allowed = within_reach(b, length, total, along(b, past, 0, 4), window > 0 ? window - 1 : -1, 0);
  const Value bias =
      b.select(allowed, call.has(10) ? call.input(10) : b.scalar_like(q, 0), b.scalar_like(q, -INFINITY));
  return {join_heads(b, attend(b, call, q, b.slice(k, 2, 0, total), b.slice(v, 2, 0, total), bias).result), k,
          v};
}

}  // namespace

std::span<const Lowering> fused_attention_lowerings() {
  constexpr std::string_view kProjected =
      "do_rotary:i mask_filter_value:f num_heads:i past_present_share_buffer:i qkv_hidden_sizes:I scale:f "
      "unidirectional:i";
  static constexpr Lowering kTable[] = {
      microsoft({"Attention", 1, lower_projected_attention, {2, 6}, kProjected, 0, 2}),
      microsoft({"GroupQueryAttention",
                 1,
                 lower_group_query_attention,
                 {7, 11},
                 "do_rotary:i kv_num_heads:i local_window_size:i num_heads:i qk_output:i "
                 "rotary_interleaved:i scale:f smooth_softmax:i softcap:f",
                 only_input(6),
                 3}),
      microsoft({"MultiHeadAttention",
                 1,
                 lower_multi_head_attention,
                 {1, 8},
                 "mask_filter_value:f num_heads:i scale:f unidirectional:i",
                 0,
                 4}),
      microsoft({"QAttention", 1, lower_quantised_attention, {5, 9}, kProjected, 0, 2}),
      microsoft({"RotaryEmbedding",
                 1,
                 lower_fused_rotary_embedding,
                 {4, 4},
                 "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f"}),
  };
  return kTable;
}

}  // namespace hr::lower
