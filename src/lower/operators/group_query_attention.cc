// ONNX Runtime's GroupQueryAttention. Each row of the batch has a length of its own, and writes its new keys
// and values after its own past, in a cache whose other slots may hold anything.
#include <algorithm>
#include <span>
#include <string_view>

#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/attention.h"
#include "lower/operators/normalisations.h"
#include "lower/operators/rotary.h"
#include "lower/operators/scatter.h"

namespace hr::lower {
namespace {

class GroupQueryAttention {
 public:
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastKeyPositions,
    kTotalLength,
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
    if (const int64_t mode = node.integer("qk_output", kNoScores); mode < kNoScores || mode > kAfterSoftmax)
      fail<ModelError>("qk_output is ", mode, ", but must be from 0 to 2");
  }

  GroupQueryAttention(Builder& b, const NodeContext& node)
      : b_(b),
        node_(node),
        heads_(node.count("num_heads")),
        kv_heads_(node.count("kv_num_heads")),
        batch_(b.shape(node.input(kQuery, {-1, -1, -1}))[0]),
        queries_(b.shape(node.input(kQuery))[1]),
        total_length_(checked_size({node.integer_in(kTotalLength)})),
        window_size_(node.integer("local_window_size", -1)),
        qk_output_(node.integer("qk_output", kNoScores)),
        is_prompt_(total_length_ == queries_ && !node.has(kQueryCounts)),
        lengths_(b.add(per_row(kLastKeyPositions), 1)) {}

  Values lower() const {
    const Value q = rotated(normalised(heads_of(kQuery), kQueryNorm, "q_norm_epsilon"));
    const Value new_keys = rotated(normalised(heads_of(kKey), kKeyNorm, "k_norm_epsilon"));
    const Value key_cache = updated_cache(kPastKey, new_keys);
    const Value value_cache = updated_cache(kPastValue, heads_of(kValue));

    const KeySpan span = visible_keys();
    const AttentionOperands in = {.q = q,
                                  .k = b_.slice(key_cache, 2, 0, total_length_),
                                  .v = b_.slice(value_cache, 2, 0, total_length_),
                                  .bias = node_.optional(kBias),
                                  .span = span,
                                  // After a prompt, the cache keeps the values of the padding too.
                                  .lengths = is_prompt_ ? lengths_ : Value(),
                                  .sink = sink(),
                                  .zeroes_masked_rows = node_.has(kBias) || window_size_ >= 0,
                                  .shows_steps = qk_output_ != kNoScores};
    const AttentionSteps steps = attend(b_, node_, in);

    Values results = {join_heads(b_, steps.result), key_cache, value_cache};
    if (qk_output_ != kNoScores) {
      const Value scores = qk_output_ == kBeforeSoftmax ? steps.biased_scores : steps.probabilities;
      const Value of_keys = b_.slice(scores, 3, 0, total_length_);
      results.push_back(b_.select(span.as_mask(b_, total_length_), of_keys, b_.scalar_like(q, 0)));
    }
    return results;
  }

 private:
  // The values of the attribute qk_output.
  enum Scores : uint8_t { kNoScores, kBeforeSoftmax, kAfterSoftmax };

  // As [batch, 1].
  Value per_row(Input input) const {
    return b_.reshape(b_.cast(node_.input(input), DType::kInt64), {batch_, 1});
  }

  Value heads_of(Input input) const {
    const int64_t count = input == kQuery ? heads_ : kv_heads_;
    if (node_.has(kKey)) return split_heads(b_, node_.input(input, {batch_, -1, -1}), count);
    // The first input holds queries, keys and values side by side.
    int64_t first = 0;
    if (input == kKey) first = heads_;
    if (input == kValue) first = heads_ + kv_heads_;
    return b_.slice(split_heads(b_, node_.input(kQuery), heads_ + 2 * kv_heads_), 1, first, count);
  }

  Value normalised(Value x, Input weights, std::string_view epsilon_name) const {
    if (!node_.has(kQueryNorm) && !node_.has(kKeyNorm)) return x;
    const double epsilon = node_.number(epsilon_name, node_.number("qk_norm_epsilon", 1e-6));
    return b_.mul(normalise_rms(b_, x, 3, epsilon), node_.input(weights, {b_.shape(x)[3]}));
  }

  // The position of the first of `count` new tokens in each row, as [batch, 1].
  Value first_position(int64_t count) const {
    if (is_prompt_) return b_.filled(DType::kInt64, {batch_, 1}, 0);
    const bool has_counts = node_.has(kQueryCounts);
    const Value first = b_.sub(lengths_, has_counts ? per_row(kQueryCounts) : b_.integer(count));
    // Looking it up among the valid positions makes a bad length an error of the run. A gather counts a
    // negative index from the end, so such a one is moved out of range first.
    const int64_t valid = std::max<int64_t>(total_length_ + 1 - (has_counts ? 0 : count), 0);
    const Value is_negative = b_.less(first, b_.integer(0));
    const Value index = b_.select(is_negative, b_.sub(first, b_.integer(valid)), first);
    return b_.gather(b_.iota(DType::kInt64, valid), index, 0);
  }

  Value new_positions(int64_t count) const {
    return b_.add(first_position(count), b_.iota(DType::kInt64, count));
  }

  Value rotated(Value x) const {
    const int64_t count = b_.shape(x)[2];
    if (!node_.flag("do_rotary") || count == 0) return x;
    Value positions = new_positions(count);
    if (node_.has(kPositions)) {
      const Value given = node_.input(kPositions);
      const Value flat = b_.reshape(given, {b_.type(given).size()});
      // A prompt counts on from the first position alone.
      positions = positions_of(b_, is_prompt_ ? b_.slice(flat, 0, 0, 1) : flat, count);
    }
    return rotate_by_tables(b_, node_, x, positions, kCos, node_.flag("rotary_interleaved"));
  }

  Value updated_cache(Input past, Value added) const {
    const int64_t count = b_.shape(added)[2];
    const int64_t head_size = b_.shape(added)[3];
    const Value old =
        node_.has(past) ? node_.input(past, {batch_, kv_heads_, -1, head_size}) : b_.slice(added, 2, 0, 0);
    const int64_t held = b_.shape(old)[2];
    const int64_t capacity = std::max(held, total_length_);
    if (count > capacity || (total_length_ > held + count && !node_.has(kQueryCounts))) {
      fail<ShapeError>("total_sequence_length is ", total_length_, ", but there are ", held,
                       " past keys and ", count, " new ones");
    }
    if (is_prompt_ && count == total_length_) return b_.pad(added, 2, 0, capacity - count);
    Value cache = b_.pad(old, 2, 0, capacity - held);
    // A layer that shares another's cache adds nothing to it.
    if (count > 0) cache = write_at(b_, cache, added, 2, new_positions(count));
    return clear_unused_slots(b_, cache, lengths_);
  }

  bool has_sink() const { return node_.has(kSink) || node_.integer("smooth_softmax", 0) == 1; }

  // No value if there is none.
  Value sink() const {
    if (node_.has(kSink)) return along(b_, node_.input(kSink, {heads_}), 1, 4);
    return has_sink() ? b_.scalar_like(node_.input(kQuery), 0) : Value();
  }

  // ONNX Runtime has two kernels, which differ in the queries that pad a row. In the one for plain float32
  // the window slides off the row's last keys, and in the other it stays on them.
  bool does_window_stop_at_end() const {
    return has_sink() || node_.number("softcap", 0) != 0 || qk_output_ != kNoScores ||
           b_.dtype(node_.input(kQuery)) != DType::kFloat32;
  }

  KeySpan visible_keys() const {
    const Value lengths = along(b_, lengths_, 0, 4);
    if (!node_.flag("causal", true)) return {.end = lengths};
    if (window_size_ == 0) return {.first = lengths, .end = lengths};

    const Value offset = along(b_, first_position(queries_), 0, 4);
    const SlidingWindow window = {.left = window_size_ > 0 ? window_size_ - 1 : -1, .right = 0};
    KeySpan span = window_span(b_, queries_, offset, window);
    span.end_by(b_, lengths);
    if (window_size_ > 0 && is_prompt_ && does_window_stop_at_end())
      span.first = b_.sub(span.end, b_.integer(std::min(window_size_, kMaxElements)));
    return span;
  }

  Builder& b_;
  const NodeContext& node_;
  const int64_t heads_, kv_heads_, batch_, queries_, total_length_, window_size_, qk_output_;
  // There is no past: the queries are the whole sequence.
  const bool is_prompt_;
  // How many keys each row has after this step, as [batch, 1].
  const Value lengths_;
};

Values lower_group_query_attention(Builder& b, const NodeContext& node) {
  return GroupQueryAttention(b, node).lower();
}

}  // namespace

std::span<const Lowering> group_query_attention_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "GroupQueryAttention",
       .since = 1,
       .code = lower_group_query_attention,
       .inputs = {7, GroupQueryAttention::kInputCount},
       .attributes =
           "causal:int do_rotary:int k_norm_epsilon:float k_quant_type:string kv_cache_bit_width:int "
           "kv_num_heads:int local_window_size:int num_heads:int q_norm_epsilon:float qk_norm_epsilon:float "
           "qk_output:int rotary_interleaved:int scale:float sliding_window_cache:int smooth_softmax:int "
           "softcap:float v_quant_type:string",
       .by_value = only_input(GroupQueryAttention::kTotalLength),
       .outputs = 4,
       .domain = kMicrosoft,
       .check = GroupQueryAttention::check},
  };
  return kTable;
}

}  // namespace hr::lower
