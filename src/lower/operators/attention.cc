// The standard's attention operators.
#include <cmath>

#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/attention.h"

namespace hr::lower {
namespace {

Value as_heads(Builder& b, const NodeContext& node, size_t input, std::string_view count) {
  return b.rank(node.input(input)) == 4 ? node.input(input)
                                        : split_heads(b, node.input(input), node.count(count));
}

// The sum of the mask and of what causality, the window and the padding rule out. No value if nothing does.
Value attention_bias(Builder& b, const NodeContext& node, Value q, int64_t keys, int64_t past) {
  const int64_t queries = b.shape(q)[2];
  Value bias = b.scalar_like(q, 0);
  const Value open = bias;
  const auto allow = [&](Value allowed) { bias = b.select(allowed, bias, b.scalar_like(q, -INFINITY)); };
  if (node.has(3)) {
    const Value mask = node.input(3);
    const int64_t last = wrap_axis(-1, b.rank(mask));
    b.dtype(mask) == DType::kBool ? allow(mask) : void(bias = b.cast(mask, b.dtype(q)));
    bias = b.pad(bias, last, 0, std::max<int64_t>(keys - b.shape(mask)[last], 0), -INFINITY);
  }
  Value offset = b.integer(past);
  if (node.has(6)) {
    const Value lengths = along(b, node.input(6, {b.shape(q)[0]}), 0, 4);
    allow(b.less(b.iota(DType::kInt64, keys), lengths));
    offset = b.sub(lengths, b.integer(queries));
  }
  const int64_t left = node.integer("left_window_size", -1),
                right = node.flag("is_causal") ? 0 : node.integer("right_window_size", -1);
  if (left >= 0 || right >= 0) allow(within_reach(b, queries, keys, offset, left, right));
  return bias == open ? Value() : bias;
}

// A key that is ruled out may hold anything, so its score is dropped rather than added to.
Value with_bias(Builder& b, Value scores, Value bias) {
  const Value is_seen = b.less(b.scalar_like(bias, -INFINITY), bias);
  return b.select(is_seen, b.add(scores, b.broadcast(bias, b.shape(scores))), bias);
}

// The part of a cache past each row's length may hold anything too, and a weight of 0 would not hide a NaN.
Value without_padding(Builder& b, const NodeContext& node, Value v) {
  if (!node.has(6)) return v;
  const Value lengths = along(b, node.input(6, {b.shape(v)[0]}), 0, 4);
  return b.select(b.less(count_along(b, b.shape(v)[2], 2, 4), lengths), v, b.scalar_like(v, 0));
}

Values lower_attention(Builder& b, const NodeContext& node) {
  const Value q = as_heads(b, node, 0, "q_num_heads");
  Value k = as_heads(b, node, 1, "kv_num_heads"), v = as_heads(b, node, 2, "kv_num_heads");
  const int64_t fresh = b.shape(k)[2];
  if (node.has(4) || node.has(5))
    k = b.concat({node.input(4, {-1, -1, -1, -1}), k}, 2),
    v = b.concat({node.input(5, {-1, -1, -1, -1}), v}, 2);
  const Value bias = attention_bias(b, node, q, b.shape(k)[2], b.shape(k)[2] - fresh);
  const int64_t shown = node.integer("qk_matmul_output_mode", 0);
  const Value zero = b.scalar_like(q, 0);
  const Value sees_nothing =
      bias ? b.equal(b.reduce(ir::Reduction::kMax, bias, {b.rank(bias) - 1}), b.scalar_like(q, -INFINITY))
           : Value();
  // Such a row's weights would be NaN. Its result is dropped, but they would reach the gradient of the
  // values.
  const bool unmasks = bias && node.trains();
  Attended made =
      attend(b, node, q, k, without_padding(b, node, v), unmasks ? b.select(sees_nothing, zero, bias) : bias);
  if (unmasks) made.scores[2] = b.select(sees_nothing, b.scalar_like(q, -INFINITY), made.scores[2]);
  if (bias) {
    for (Value* x : {&made.result, &made.scores[3]}) *x = b.select(sees_nothing, zero, *x);
  }
  if (shown < 0 || shown > 3)
    fail<ModelError>("qk_matmul_output_mode is ", shown, ", but must be from 0 to 3");
  return {b.rank(node.input(0)) == 3 ? join_heads(b, made.result) : made.result, k, v, made.scores[shown]};
}

Values lower_rotary_embedding(Builder& b, const NodeContext& node) {
  const Value heads = as_heads(b, node, 0, "num_heads");
  const int64_t turned = node.integer("rotary_embedding_dim", 0),
                pairs = (turned > 0 ? turned : b.shape(heads)[3]) / 2;
  const auto angles = [&](size_t i) {
    return node.has(3) ? b.gather(node.input(i, {-1, pairs}), node.input(3, {-1, -1}), 0)
                       : node.input(i, {-1, -1, pairs});
  };
  const Value y = rotate(b, heads, angles(1), angles(2), node.flag("interleaved"));
  return {b.rank(node.input(0)) == 3 ? join_heads(b, y) : y};
}

// Written out token by token, in float32. The state is [batch, heads, key size, value size].
Values lower_linear_attention(Builder& b, const NodeContext& node) {
  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated") != node.has(4) || rule.ends_with("delta") != node.has(5))
    fail<ModelError>("its decay and beta inputs do not fit update_rule ", quote(rule));
  const int64_t key_heads = node.count("kv_num_heads"),
                heads = node.flag("v_num_heads") ? node.count("v_num_heads") : key_heads;
  const auto split = [&](size_t i, int64_t count) {
    return split_heads(b, b.cast(node.input(i), DType::kFloat32), count);
  };
  const Value q = b.repeat(split(0, node.count("q_num_heads")), 1, heads / key_heads),
              k = b.repeat(split(1, key_heads), 1, heads / key_heads), v = split(2, heads);
  const int64_t batch = b.shape(q)[0], length = b.shape(q)[2], size = b.shape(q)[3];
  const Shape shape = {batch, heads, size, b.shape(v)[3]};
  const auto per_token = [&](size_t i) { return node.input(i, {batch, length, -1}); };
  per_token(1), per_token(2);
  const Value decay = node.has(4) ? (per_token(4), b.unary(Op::kExp, split(4, heads))) : Value();
  const Value rate = node.has(5) ? split(5, b.shape(per_token(5))[2] == 1 ? 1 : heads) : Value();
  Value state =
      node.has(3) ? b.cast(node.input(3, shape), DType::kFloat32) : b.filled(DType::kFloat32, shape, 0);
  Values outputs = {b.filled(DType::kFloat32, {batch, b.shape(q)[1], 0, shape[3]}, 0)},
         states = {b.slice(b.expand(state, 1), 1, 0, 0)};
  for (int64_t t = 0; t < length; ++t) {
    const auto row = [&](Value x) { return b.slice(x, 2, t, 1); };
    const auto column = [&](Value x) { return b.transpose(row(x), {0, 1, 3, 2}); };
    if (decay) state = b.mul(state, column(decay));
    state = b.add(state,
                  b.mul(column(k), rate ? b.mul(row(rate), b.sub(row(v), b.matmul(row(k), state))) : row(v)));
    const Value read = b.matmul(b.reshape(row(q), {batch, heads, b.shape(q)[1] / heads, size}), state);
    outputs.push_back(b.reshape(read, {batch, b.shape(q)[1], 1, shape[3]}));
    states.push_back(b.expand(state, 1));
  }
  const double scale =
      node.number("scale", 0) != 0 ? node.number("scale", 0) : 1 / std::sqrt(static_cast<double>(size));
  const DType of_state = b.dtype(node.input(node.has(3) ? 3 : 0));
  return {b.cast(join_heads(b, b.mul(b.concat(outputs, 2), scale)), b.dtype(node.input(0))),
          b.cast(state, of_state), b.cast(b.concat(states, 1), of_state)};
}

}  // namespace

Value split_heads(Builder& b, Value x, int64_t heads) {
  const Shape& shape = b.shape(x);
  if (shape.size() != 3 || heads < 1 || shape[2] % heads != 0)
    fail<ShapeError>("shape ", shape, " is not [batch, length, size] with ", heads, " heads in the size");
  return b.transpose(b.reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
}

Value join_heads(Builder& b, Value x) {
  const Shape& shape = b.shape(x);
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

Value within_reach(Builder& b, int64_t queries, int64_t keys, Value offset, int64_t left, int64_t right) {
  const Value place = b.add(count_along(b, queries, 0, 2), offset), key = b.iota(DType::kInt64, keys);
  const Value not_late =
      b.less_equal(key, b.add(place, b.integer(right < 0 ? kMaxElements : std::min(right, kMaxElements))));
  return left < 0 ? not_late
                  : b.min(not_late, b.less_equal(b.sub(place, b.integer(std::min(left, kMaxElements))), key));
}

Attended attend(Builder& b, const NodeContext& node, Value q, Value k, Value v, Value bias) {
  const Shape& shape = b.shape(q);
  const int64_t groups = b.shape(k)[1];
  if (groups == 0 || shape[1] % groups != 0)
    fail<ShapeError>(shape[1], " heads of queries cannot share ", groups, " heads of keys");
  // The heads that share their keys are the rows of one product.
  const auto multiply = [&](Value x, Value by) {
    const Value y = b.matmul(b.reshape(x, {shape[0], groups, shape[1] / groups * shape[2], b.shape(x)[3]}),
                             b.cast(by, b.dtype(q)));
    return b.reshape(y, {shape[0], shape[1], shape[2], b.shape(y)[3]});
  };
  const double scale = node.number("scale", 0) != 0 ? node.number("scale", 0)
                                                    : 1 / std::sqrt(static_cast<double>(shape[3])),
               cap = node.number("softcap", 0);
  Attended made;
  Value* scores = made.scores;
  scores[0] = multiply(b.mul(q, scale), b.transpose(k, {0, 1, 3, 2}));
  scores[1] = cap > 0 ? b.mul(b.unary(Op::kTanh, b.div(scores[0], cap)), cap) : scores[0];
  scores[2] = bias ? with_bias(b, scores[1], bias) : scores[1];
  scores[3] = b.cast(
      b.emit(Op::kSoftmax, {b.cast(scores[2], node.dtype("softmax_precision", b.dtype(q)))}, ir::Softmax{}),
      b.dtype(q));
  made.result = multiply(scores[3], v);
  return made;
}

Value rotate(Builder& b, Value heads, Value cos, Value sin, bool interleaved) {
  const Shape& shape = b.shape(heads);
  const int64_t pairs = b.shape(cos).back();
  if (2 * pairs > shape[3])
    fail<ShapeError>("heads of size ", shape[3], " do not have ", pairs, " pairs to turn");
  const Value x = b.slice(heads, 3, 0, pairs, interleaved ? 2 : 1),
              y = b.slice(heads, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  const Value c = b.expand(cos, 1), s = b.expand(sin, 1);
  const int64_t axis = interleaved ? 4 : 3;
  const Value turned = b.concat(
      {b.expand(b.sub(b.mul(x, c), b.mul(y, s)), axis), b.expand(b.add(b.mul(x, s), b.mul(y, c)), axis)},
      axis);
  const Value front = b.reshape(turned, {shape[0], shape[1], shape[2], 2 * pairs});
  return 2 * pairs == shape[3] ? front
                               : b.concat({front, b.slice(heads, 3, 2 * pairs, shape[3] - 2 * pairs)}, 3);
}

std::span<const Lowering> attention_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Attention",
       .since = 23,
       .code = lower_attention,
       .inputs = {3, 7},
       .attributes =
           "is_causal:int kv_num_heads:int left_window_size:int q_num_heads:int qk_matmul_output_mode:int "
           "right_window_size:int scale:float softcap:float softmax_precision:dtype",
       .outputs = 4},
      // `chunk_size` is only a hint.
      {.op = "LinearAttention",
       .since = 27,
       .code = lower_linear_attention,
       .inputs = {3, 6},
       .attributes =
           "chunk_size:int kv_num_heads:int q_num_heads:int scale:float update_rule:string v_num_heads:int",
       .outputs = 3},
      {.op = "RotaryEmbedding",
       .since = 23,
       .code = lower_rotary_embedding,
       .inputs = {3, 4},
       .attributes = "interleaved:int num_heads:int rotary_embedding_dim:int"},
  };
  return kTable;
}

}  // namespace hr::lower
