// The standard's Attention and LinearAttention, and what ONNX Runtime's forms share with them.
#include "lower/operators/attention.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <utility>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

double scale_of(const NodeContext& node, int64_t head_size) {
  const double given = node.number("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(static_cast<double>(head_size));
}

// The heads of `x` that share a head of `shared` are the rows of one product.
Value grouped_matmul(Builder& b, Value x, Value shared, int64_t groups) {
  const Shape& shape = b.shape(x);
  const Value rows = b.reshape(x, {shape[0], groups, shape[1] / groups * shape[2], shape[3]});
  const Value y = b.matmul(rows, b.cast(shared, b.dtype(x)));
  return b.reshape(y, {shape[0], shape[1], shape[2], b.shape(y)[3]});
}

// A key that is masked may hold anything, so its score is dropped rather than added to.
Value add_attention_bias(Builder& b, Value scores, Value bias) {
  const Value is_seen = b.less(b.scalar_like(bias, -INFINITY), bias);
  return b.select(is_seen, b.add(scores, b.broadcast(bias, b.shape(scores))), bias);
}

// The queries whose bias is -infinity for every key. Their softmax is NaN.
class FullyMaskedRows {
 public:
  // With no bias there are none, and `fill` changes nothing.
  FullyMaskedRows(Builder& b, Value bias) : b_(b) {
    if (!bias) return;
    const Value largest = b.rank(bias) > 0 ? b.reduce(ir::Reduction::kMax, bias, {b.rank(bias) - 1}) : bias;
    is_masked_ = b.equal(largest, b.scalar_like(bias, -INFINITY));
  }

  // `x`, with `number` in those rows.
  Value fill(Value x, double number) const {
    return is_masked_ ? b_.select(is_masked_, b_.scalar_like(x, number), x) : x;
  }

 private:
  Builder& b_;
  Value is_masked_;
};

// The bias, with -infinity for the keys that are ruled out, and then a column for the sink. No value if
// there is nothing to add to the scores.
Value dense_bias(Builder& b, const AttentionOperands& in) {
  if (!in.bias && !in.mask && !in.span && !in.sink) return {};
  const int64_t keys = b.shape(in.k)[2];
  const Value masked = b.scalar_like(in.q, -INFINITY);
  Value bias = in.bias ? in.bias : b.scalar_like(in.q, 0);
  if (in.mask) bias = b.select(in.mask, bias, masked);
  if (in.span) bias = b.select(in.span.as_mask(b, keys), bias, masked);
  if (!in.sink) return bias;
  const Shape rows = part_of(b.shape(in.q), 0, 3);
  const Value sink = b.cast(in.sink, b.dtype(bias));
  return b.concat({b.broadcast(bias, joined(rows, {keys})), b.broadcast(sink, joined(rows, {1}))}, 3);
}

// In operations that have gradients.
AttentionSteps spell_out(Builder& b, const NodeContext& node, const AttentionOperands& in) {
  const DType dtype = b.dtype(in.q);
  const int64_t groups = b.shape(in.k)[1];
  const int64_t sinks = in.sink ? 1 : 0;
  const Value k = b.pad(in.k, 2, 0, sinks);
  const Value v = b.pad(in.lengths ? clear_unused_slots(b, in.v, in.lengths) : in.v, 2, 0, sinks);
  Value bias = dense_bias(b, in);
  // The NaNs of a fully masked row would reach the gradient of the values, even though its result is
  // replaced. So training lets such a row see every key.
  const FullyMaskedRows masked_rows(b, in.zeroes_masked_rows ? bias : Value());
  if (node.trains()) bias = masked_rows.fill(bias, 0);

  AttentionSteps steps;
  const Value scaled_q = b.mul(in.q, scale_of(node, b.shape(in.q)[3]));
  steps.scores = grouped_matmul(b, scaled_q, transpose_matrices(b, k), groups);
  const double cap = node.number("softcap", 0);
  steps.capped_scores = cap > 0 ? b.mul(b.unary(Op::kTanh, b.div(steps.scores, cap)), cap) : steps.scores;
  steps.biased_scores = bias ? add_attention_bias(b, steps.capped_scores, bias) : steps.capped_scores;
  const Value logits = b.cast(steps.biased_scores, node.dtype("softmax_precision", dtype));
  const Value weights = b.cast(b.emit(Op::kSoftmax, {logits}, ir::Softmax{}), dtype);
  steps.result = masked_rows.fill(grouped_matmul(b, weights, v, groups), 0);
  steps.probabilities = masked_rows.fill(weights, 0);
  if (node.trains()) steps.biased_scores = masked_rows.fill(steps.biased_scores, -INFINITY);
  return steps;
}

// The operation computes in float32, and has no gradient.
bool can_be_one_operation(const Builder& b, const NodeContext& node, const AttentionOperands& in) {
  const DType dtype = b.dtype(in.q);
  const DType precision = node.dtype("softmax_precision", dtype);
  const bool is_float32_enough =
      (dtype == DType::kFloat32 || is_half(dtype)) && (precision == dtype || precision == DType::kFloat32);
  const bool is_empty = b.type(in.q).size() == 0 || b.type(in.k).size() == 0 || b.type(in.v).size() == 0;
  return node.only_runs() && !in.shows_steps && is_float32_enough && !is_empty;
}

// The two ends side by side.
Value span_operand(Builder& b, const KeySpan& span, int64_t keys) {
  const Value first = span.first ? span.first : b.integer(0);
  const Value end = span.end ? span.end : b.integer(keys);
  const Shape shape = ir::with_rank(broadcast_shapes(b.shape(first), b.shape(end)), 4);
  return b.concat({b.broadcast(first, shape), b.broadcast(end, shape)}, 3);
}

// `fuse_attention` later reads the heads by stride.
Value attend_in_one_operation(Builder& b, const NodeContext& node, const AttentionOperands& in) {
  const auto widened = [&](Value x) { return b.cast(x, DType::kFloat32); };
  const auto for_each_group = [&](Value x) {
    return b.broadcast(widened(x), joined({b.shape(in.q)[0], b.shape(in.k)[1]}, part_of(b.shape(x), 2)));
  };
  const auto dense = [&](Value x) { return ir::Attention::View{b.shape(x), dense_strides(b.shape(x)), 0}; };
  const int64_t keys = b.shape(in.k)[2];
  const auto for_each_key = [&](Value x) { return b.broadcast(x, broadcast_shapes(b.shape(x), {keys})); };

  Values operands = {widened(in.q), transpose_matrices(b, for_each_group(in.k)), for_each_group(in.v)};
  // A larger cap changes no score that matters, and dividing by it would underflow.
  constexpr double kMaxCap = 0x1p60;
  const double given_cap = node.number("softcap", 0);
  const double cap = given_cap > 0 && given_cap <= kMaxCap ? given_cap : 0;
  const double scale = scale_of(node, b.shape(in.q)[3]);
  ir::Attention attrs = {
      .q = dense(operands[0]),
      .k = dense(operands[1]),
      .v = dense(operands[2]),
      .scale = static_cast<float>(cap > 0 ? scale / cap : scale),
      .cap = static_cast<float>(cap),
      .has_bias = static_cast<bool>(in.bias),
      .has_mask = in.bias || in.mask,
      .borders = in.span ? ir::Attention::kSpan : ir::Attention::kNoBorders,
      .has_sink = static_cast<bool>(in.sink),
      .zeroes = in.zeroes_masked_rows ? ir::Attention::kMaskedRows : ir::Attention::kNothing,
      .order = axis_range(0, 4)};
  if (in.bias) {
    const Value bias = for_each_key(widened(in.bias));
    operands.push_back(bias);
    operands.push_back(b.less(b.scalar_like(bias, -INFINITY), bias));
  }
  if (in.mask) operands.push_back(for_each_key(in.mask));
  if (in.span) operands.push_back(span_operand(b, in.span, keys));
  if (in.sink) operands.push_back(b.reshape(widened(in.sink), ir::with_rank(b.shape(in.sink), 4)));
  return b.cast(b.emit(Op::kAttention, std::move(operands), std::move(attrs)), b.dtype(in.q));
}

struct AttentionInput {
  enum : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyLengths };
};

Value input_as_heads(Builder& b, const NodeContext& node, size_t input, std::string_view head_count) {
  const Value x = node.input(input);
  return b.rank(x) == 4 ? x : split_heads(b, x, node.count(head_count));
}

// A mask that is too short rules out the keys that it lacks.
void read_attention_mask(Builder& b, Value mask, AttentionOperands& in) {
  const int64_t last = wrap_axis(-1, b.rank(mask));
  const int64_t uncovered_keys = std::max<int64_t>(b.shape(in.k)[2] - b.shape(mask)[last], 0);
  if (b.dtype(mask) == DType::kBool) {
    in.mask = b.pad(mask, last, 0, uncovered_keys);
  } else {
    in.bias = b.pad(b.cast(mask, b.dtype(in.q)), last, 0, uncovered_keys, -INFINITY);
  }
}

// The keys that causality, the window and the padding leave.
KeySpan attention_span(Builder& b, const NodeContext& node, const AttentionOperands& in, int64_t past) {
  const int64_t queries = b.shape(in.q)[2];
  const Value lengths = in.lengths ? along(b, in.lengths, 0, 4) : Value();
  const Value offset = lengths ? b.sub(lengths, b.integer(queries)) : b.integer(past);
  const SlidingWindow window = {.left = node.integer("left_window_size", -1),
                                .right = node.flag("is_causal") ? 0 : node.integer("right_window_size", -1)};
  KeySpan span = window_span(b, queries, offset, window);
  if (lengths) span.end_by(b, lengths);
  return span;
}

Value qk_matmul_output(const NodeContext& node, const AttentionSteps& steps) {
  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  switch (mode) {
    case 0: return steps.scores;
    case 1: return steps.capped_scores;
    case 2: return steps.biased_scores;
    case 3: return steps.probabilities;
    default: fail<ModelError>("qk_matmul_output_mode is ", mode, ", but must be from 0 to 3");
  }
}

Values lower_attention(Builder& b, const NodeContext& node) {
  const Value q = input_as_heads(b, node, AttentionInput::kQuery, "q_num_heads");
  Value k = input_as_heads(b, node, AttentionInput::kKey, "kv_num_heads");
  Value v = input_as_heads(b, node, AttentionInput::kValue, "kv_num_heads");
  const int64_t new_keys = b.shape(k)[2];
  if (node.has(AttentionInput::kPastKey) || node.has(AttentionInput::kPastValue)) {
    k = b.concat({node.input(AttentionInput::kPastKey, {-1, -1, -1, -1}), k}, 2);
    v = b.concat({node.input(AttentionInput::kPastValue, {-1, -1, -1, -1}), v}, 2);
  }
  AttentionOperands in = {.q = q, .k = k, .v = v, .zeroes_masked_rows = true, .shows_steps = node.wants(3)};
  if (node.has(AttentionInput::kMask)) read_attention_mask(b, node.input(AttentionInput::kMask), in);
  if (node.has(AttentionInput::kKeyLengths))
    in.lengths = node.input(AttentionInput::kKeyLengths, {b.shape(q)[0]});
  in.span = attention_span(b, node, in, /*past=*/b.shape(k)[2] - new_keys);
  const AttentionSteps steps = attend(b, node, in);

  const bool has_joined_heads = b.rank(node.input(AttentionInput::kQuery)) == 3;
  return {has_joined_heads ? join_heads(b, steps.result) : steps.result, k, v, qk_matmul_output(node, steps)};
}

// The operands of LinearAttention, as float32 heads. There may be no decay and no beta.
struct LinearAttention {
  enum Input : uint8_t { kQuery, kKey, kValue, kPastState, kDecay, kBeta };

  Value q, k, v, decay, beta;
};

LinearAttention read_linear_attention(Builder& b, const NodeContext& node) {
  using enum LinearAttention::Input;
  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated") != node.has(kDecay) || rule.ends_with("delta") != node.has(kBeta))
    fail<ModelError>("its decay and beta inputs do not fit update_rule ", quote(rule));
  const int64_t key_heads = node.count("kv_num_heads");
  const int64_t heads = node.flag("v_num_heads") ? node.count("v_num_heads") : key_heads;
  const auto float_heads = [&](Value x, int64_t count) {
    return split_heads(b, b.cast(x, DType::kFloat32), count);
  };

  LinearAttention in;
  in.q = b.repeat(float_heads(node.input(kQuery), node.count("q_num_heads")), 1, heads / key_heads);
  const Shape per_token = {b.shape(in.q)[0], b.shape(in.q)[2], -1};
  in.k = b.repeat(float_heads(node.input(kKey, per_token), key_heads), 1, heads / key_heads);
  in.v = float_heads(node.input(kValue, per_token), heads);
  if (node.has(kDecay)) in.decay = b.unary(Op::kExp, float_heads(node.input(kDecay, per_token), heads));
  if (node.has(kBeta)) {
    const Value beta = node.input(kBeta, per_token);
    in.beta = float_heads(beta, b.shape(beta)[2] == 1 ? 1 : heads);
  }
  return in;
}

// The state after `token`. It is [batch, heads, key size, value size].
Value next_linear_state(Builder& b, const LinearAttention& in, Value state, int64_t token) {
  const auto row = [&](Value x) { return b.slice(x, 2, token, 1); };
  if (in.decay) state = b.mul(state, transpose_matrices(b, row(in.decay)));
  const Value key = row(in.k);
  Value update = row(in.v);
  // The delta rule writes only what the state does not already recall for this key.
  if (in.beta) update = b.mul(row(in.beta), b.sub(update, b.matmul(key, state)));
  return b.add(state, b.mul(transpose_matrices(b, key), update));
}

// Unrolled token by token.
Values lower_linear_attention(Builder& b, const NodeContext& node) {
  using enum LinearAttention::Input;
  const LinearAttention in = read_linear_attention(b, node);
  const int64_t batch = b.shape(in.q)[0];
  const int64_t query_heads = b.shape(in.q)[1];
  const int64_t length = b.shape(in.q)[2];
  const int64_t key_size = b.shape(in.q)[3];
  const int64_t heads = b.shape(in.v)[1];
  const int64_t value_size = b.shape(in.v)[3];
  const Shape state_shape = {batch, heads, key_size, value_size};
  Value state = node.has(kPastState) ? b.cast(node.input(kPastState, state_shape), DType::kFloat32)
                                     : b.filled(DType::kFloat32, state_shape, 0);

  // Both lists start with an empty part, which gives the result its shape if there is no token.
  Values outputs = {b.filled(DType::kFloat32, {batch, query_heads, 0, value_size}, 0)};
  Values states = {b.slice(b.expand(state, 1), 1, 0, 0)};
  for (int64_t token = 0; token < length; ++token) {
    state = next_linear_state(b, in, state, token);
    const Value query = b.reshape(b.slice(in.q, 2, token, 1), {batch, heads, query_heads / heads, key_size});
    outputs.push_back(b.reshape(b.matmul(query, state), {batch, query_heads, 1, value_size}));
    states.push_back(b.expand(state, 1));
  }
  const Value y = join_heads(b, b.mul(b.concat(outputs, 2), scale_of(node, key_size)));
  const DType dtype = b.dtype(node.input(kQuery));
  const DType state_dtype = node.has(kPastState) ? b.dtype(node.input(kPastState)) : dtype;
  return {b.cast(y, dtype), b.cast(state, state_dtype), b.cast(b.concat(states, 1), state_dtype)};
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

Value KeySpan::as_mask(Builder& b, int64_t keys) const {
  const Value key = b.iota(DType::kInt64, keys);
  if (!first) return b.less(key, end);
  const Value is_from_first = b.less_equal(first, key);
  return end ? b.min(is_from_first, b.less(key, end)) : is_from_first;
}

KeySpan window_span(Builder& b, int64_t queries, Value offset, SlidingWindow window) {
  const Value query = b.add(count_along(b, queries, 2, 4), offset);
  KeySpan span;
  // The caps keep the sums from overflowing.
  if (window.left >= 0) span.first = b.sub(query, b.integer(std::min(window.left, kMaxElements)));
  if (window.right >= 0) span.end = b.add(query, b.integer(std::min(window.right, kMaxElements) + 1));
  return span;
}

Value clear_unused_slots(Builder& b, Value cache, Value lengths) {
  const Value slot = count_along(b, b.shape(cache)[2], 2, 4);
  const Value is_used = b.less(slot, along(b, lengths, 0, 4));
  return b.select(is_used, cache, b.scalar_like(cache, 0));
}

AttentionSteps attend(Builder& b, const NodeContext& node, const AttentionOperands& in) {
  const int64_t heads = b.shape(in.q)[1];
  const int64_t groups = b.shape(in.k)[1];
  if (groups == 0 || heads % groups != 0)
    fail<ShapeError>(heads, " heads of queries cannot share ", groups, " heads of keys");
  // The steps check the operands' shapes, even if nothing reads them.
  AttentionSteps steps = spell_out(b, node, in);
  if (can_be_one_operation(b, node, in)) steps.result = attend_in_one_operation(b, node, in);
  return steps;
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
  };
  return kTable;
}

}  // namespace hr::lower
