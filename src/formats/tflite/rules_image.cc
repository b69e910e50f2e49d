// Pooling, resizing, moving blocks of pixels, and choosing boxes.
#include "base/element.h"
#include "base/fail.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/window.h"

namespace hr::tflite {
namespace {

Value pool(const Call& call, const std::string& type, const Value& x) {
  return channels_last(op(type, {channels_first(x)},
                          {{"auto_pad", keeps_size(call) ? "SAME_UPPER" : "VALID"},
                           {"strides", height_and_width(call, 1)},
                           {"kernel_shape", height_and_width(call, 3)}}));
}

// Pools leave the scale as it is.
Value activate_codes(const Call& call, const Value& codes) {
  if (!call.result().is_quantised() || activation_in(call, 5) == Activation::kNone)
    return activate(codes, activation_in(call, 5));
  const Grid to = Grid(call.result()).within(activation_in(call, 5));
  return clamp(codes, static_cast<double>(to.low), static_cast<double>(to.high));
}

// What was added to the codes when they were read.
double offset_of(const Call& call) { return call.tensor(0).spec.dtype == DType::kInt8 ? 128 : 0; }

Values average_pool(const Call& call) {
  if (is_float(call[0].dtype())) return {activate_codes(call, pool(call, "AveragePool", call[0]))};
  const Value mean = pool(call, "AveragePool", cast(call[0], DType::kFloat32) - offset_of(call));
  // A mean that is no tie is at least twice this far from one, so float32's error cannot decide.
  const double margin = 0.25 / static_cast<double>(std::max<int64_t>(call.integer(3) * call.integer(4), 1));
  const Value rounded = op("Round", {mean + op("Sign", {mean}) * margin});
  return {cast(activate_codes(call, rounded + offset_of(call)), call[0].dtype())};
}

Values l2_pool(const Call& call) {
  const Value x = call.real(0);
  return {activate(op("Sqrt", {pool(call, "AveragePool", x * x)}), activation_in(call, 5))};
}

Value gather(const Value& x, const Value& indices, int64_t axis) {
  return op("Gather", {x, indices}, {{"axis", axis}});
}

// The sizes of axis 1 or 2, before and after a resize.
std::pair<Value, Value> lengths(const Call& call, int64_t axis) {
  return {size_along(call[0], axis), part(flat(call.integers(1)), axis - 1, axis)};
}

// The distance between the result's pixels, as the two numbers to divide.
std::pair<Value, Value> spacing(const Value& from, const Value& to, bool aligns_corners) {
  if (!aligns_corners) return {from, at_least(to, 1)};
  const Value is_long = less(to.constant_like(1), to);
  return {where(is_long, from - 1, from), at_least(to - 1, 1)};
}

Values resize_nearest(const Call& call) {
  Value x = call[0];
  for (const int64_t axis : {2, 1}) {
    const auto [from, to] = lengths(call, axis);
    const auto [span, count] = spacing(from, to, call.flag(0));
    const Value at = (cast(count_to(to), DType::kFloat32) + (call.flag(1) ? 0.5 : 0)) *
                     (cast(span, DType::kFloat32) / cast(count, DType::kFloat32));
    x = gather(x,
               op("Min", {cast(call.flag(0) ? round_away(at) : op("Floor", {at}), DType::kInt64), from - 1}),
               axis);
  }
  return {x};
}

// For signed integers, TFLite places the pixels to 10 bits.
Value interpolate_codes(const Call& call) {
  Value x = cast(call[0], DType::kFloat32) - offset_of(call);
  for (const int64_t axis : {2, 1}) {
    const auto [from, to] = lengths(call, axis);
    const auto [span, count] = spacing(from, to, call.flag(2));
    const Value step = (span * 1024 + count / 2) / count;
    const Value at = at_least(call.flag(3) ? count_to(to) * step + step / 2 - 512 : count_to(to) * step, 0);
    const auto pixels = [&, last = from - 1](const Value& index) {
      return gather(x, op("Min", {index, last}), axis);
    };
    const Value before = pixels(at / 1024), share = cast(at - at / 1024 * 1024, DType::kFloat32) / 1024;
    x = before + (pixels((at + 1023) / 1024) - before) * unsqueeze(share, axis_range(1, 4 - axis));
  }
  return cast(round_away(x) + offset_of(call), call[0].dtype());
}

Values resize_bilinear(const Call& call) {
  if (is_signed_integer(call.tensor(0).spec.dtype)) return {interpolate_codes(call)};
  const Value x = channels_first(cast(call[0], DType::kFloat32));
  const char* mapping = call.flag(3) ? "half_pixel" : call.flag(2) ? "align_corners" : "asymmetric";
  const Value y =
      channels_last(op("Resize", {x, Value(), Value(), concat({sizes(x, 0, 2), flat(call.integers(1))})},
                       {{"mode", "linear"}, {"coordinate_transformation_mode", mapping}}));
  return {cast(is_float(call[0].dtype()) ? y : round_away(y), call[0].dtype())};
}

// Both swap the middle two of [batch * rows, a, b, rest].
Values space_to_depth(const Call& call) {
  const Value x = call[0], block = constant(x, Tensor::of(Shape{call.integer(0)})),
              width = size_along(x, 2) / block;
  const Value rows = reshape(x, concat({Shape{-1}, block, width, size_along(x, 3) * block}));
  return {reshape(transpose(rows, {0, 2, 1, 3}),
                  concat({size_along(x, 0), size_along(x, 1) / block, width, Shape{-1}}))};
}

Values depth_to_space(const Call& call) {
  const Value x = call[0], block = constant(x, Tensor::of(Shape{call.integer(0)}));
  const Value rows = reshape(x, concat({Shape{-1}, size_along(x, 2), block, size_along(x, 3) / block}));
  return {
      reshape(transpose(rows, {0, 2, 1, 3}), concat({size_along(x, 0), sizes(x, 1, 3) * block, Shape{-1}}))};
}

// From [batch, outer 1, block 1, ..., channels] to [blocks..., batch, outers..., channels].
Axes blocks_first(const Call& call) {
  const int64_t count = call.size(1, 0);
  if (count > (kMaxRank - 2) / 2) fail<ModelError>("it has too many axes of blocks");
  Axes order;
  for (int64_t i = 1; i <= count; ++i) order.push_back(2 * i);
  order.push_back(0);
  for (int64_t i = 0; i <= count; ++i) order.push_back(2 * i + 1);
  return order;
}

Value padded(const Call& call, const Value& x, const Value& margins) {
  const Value fill = call.result().is_quantised() ? constant(x, Grid(call.result()).zero_code()) : Value();
  return op("Pad", {x, flat(transpose(margins, {1, 0})), fill, axis_range(1, call.size(1, 0) + 1)});
}

Values space_to_batch(const Call& call) {
  const Axes order = blocks_first(call);
  const Value x = padded(call, call[0], call.integers(2)), blocks = call.integers(1),
              outer = sizes(x, 1, -1) / blocks;
  const Value pairs = flat(concat({unsqueeze(outer, {1}), unsqueeze(blocks, {1})}, 1));
  const Value split = reshape(x, concat({size_along(x, 0), pairs, size_along(x, -1)}));
  return {reshape(transpose(split, order), concat({Shape{-1}, outer, size_along(x, -1)}))};
}

Values batch_to_space(const Call& call) {
  const Axes order = inverse(blocks_first(call));
  const Value x = call[0], blocks = call.integers(1);
  const Value split = transpose(reshape(x, concat({blocks, Shape{-1}, sizes(x, 1)})), order);
  return {padded(call, reshape(split, concat({Shape{-1}, sizes(x, 1, -1) * blocks, size_along(x, -1)})),
                 -call.integers(2))};
}

// The results are filled up with zeros to the largest count.
template <bool kGivesScores>
Values suppress_overlaps(const Call& call) {
  if (kGivesScores) {
    const std::optional<WeightDef>& sigma = call.tensor(5).constant;
    if (!sigma || sigma->tensor.size() != 1 ||
        convert(sigma->tensor, DType::kFloat64).values<double>()[0] != 0)
      throw Unsupported("with soft suppression");
  }
  const Value most = flat(call.integers(2));
  const Value kept = pick(op("NonMaxSuppression", {unsqueeze(call[0], {0}), unsqueeze(call[1], {0, 1}), most,
                                                   flat(call[3]), flat(call[4])}),
                          2, 1);
  const auto filled_up = [&](const Value& x) {
    return op("Pad", {x, concat({Shape{0}, most - sizes(kept)})});
  };
  if (kGivesScores) return {filled_up(kept), filled_up(gather(call[1], kept, 0)), op("Size", {kept})};
  return {filled_up(kept), op("Size", {kept})};
}

}  // namespace

std::span<const Rule> image_rules() {
  static constexpr Rule kRules[] = {
      {"AVERAGE_POOL_2D", average_pool, 5},
      {"BATCH_TO_SPACE_ND", batch_to_space},
      {"DEPTH_TO_SPACE", depth_to_space, 94},
      {"L2_POOL_2D", l2_pool, 5},
      {"MAX_POOL_2D",
       [](const Call& call) { return Values{activate_codes(call, pool(call, "MaxPool", call[0]))}; }, 5},
      {"NON_MAX_SUPPRESSION_V4", suppress_overlaps<false>},
      {"NON_MAX_SUPPRESSION_V5", suppress_overlaps<true>},
      {"RESIZE_BILINEAR", resize_bilinear, 15},
      {"RESIZE_NEAREST_NEIGHBOR", resize_nearest, 74},
      {"SPACE_TO_BATCH_ND", space_to_batch},
      {"SPACE_TO_DEPTH", space_to_depth, 19},
  };
  return kRules;
}

}  // namespace hr::tflite
