// Operators that combine the values along axes.
#include <algorithm>
#include <set>
#include <span>
#include <string>

#include "base/dtype_traits.h"
#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"

namespace hr::tflite {
namespace {

// TFLite lets an axis be named twice, and ONNX does not.
Argument reduced_axes(const OperatorContext& ctx) {
  if (!ctx.tensor(1).constant) return flatten(ctx.as_int64(1));
  const int64_t rank = ctx.declared_rank(0);
  std::set<int64_t> seen;
  Shape axes;
  for (const int64_t axis : ctx.constant_integers(1)) {
    const bool is_new = seen.insert(axis < 0 && axis >= -rank ? axis + rank : axis).second;
    // It keeps its sign, because a SQUEEZE leaves more axes at a larger batch than the file declares.
    if (is_new) axes.push_back(axis);
  }
  return axes;
}

// `kind` is "Sum", "Mean" and so on.
Value reduced(const OperatorContext& ctx, const std::string& kind, const Value& x) {
  const Attributes attributes = {{"keepdims", ctx.flag(ReducerOptions::kKeepDims) ? 1 : 0},
                                 {"noop_with_empty_axes", 1}};
  return op("Reduce" + kind, {x, reduced_axes(ctx)}, attributes);
}

// Of the quantised integers less their zero point, as int32.
Value quantised_sum(const OperatorContext& ctx) {
  const Value x = ctx.input(0);
  // Floats have the fast kernels, and hold the sum of 65,000 bytes exactly.
  const DType working = size_of(x.dtype()) == 1 ? DType::kFloat32 : DType::kInt32;
  return cast(reduced(ctx, "Sum", QuantisedType(ctx.tensor(0)).centred(x, working)), DType::kInt32);
}

double scale_ratio(const OperatorContext& ctx) {
  return double{QuantisedType(ctx.tensor(0)).scale} / QuantisedType(ctx.result()).scale;
}

// At least 1, as a list of one.
Value terms_per_sum(const OperatorContext& ctx, const Value& sums) {
  return flatten(at_least(op("Size", {ctx.input(0)}) / at_least(op("Size", {sums}), 1), 1));
}

Values reduce_sum(const OperatorContext& ctx) {
  if (!ctx.is_quantised(0)) return {reduced(ctx, "Sum", ctx.stored(0))};
  return {requantise(quantised_sum(ctx), {scale_ratio(ctx)}, QuantisedType(ctx.result()))};
}

// The division goes into the multiplier, which is first shifted left by as much of log2(count) as there is
// room for.
Value quantised_mean(const OperatorContext& ctx) {
  const FixedPoint factor(scale_ratio(ctx));
  Shape powers_of_two;
  for (int bit = 0; bit <= std::min(32, 31 + factor.shift); ++bit) powers_of_two.push_back(int64_t{1} << bit);
  const Value sums = quantised_sum(ctx);
  const Value count = terms_per_sum(ctx, sums);
  const Value bits = reduce("Sum", cast(op("LessOrEqual", {powers_of_two, count}), DType::kInt64), {0}) - 1;
  const Value multiplier = cast(gather(powers_of_two, bits) * factor.multiplier / count, DType::kInt32);
  const Value shift = cast(factor.shift - bits, DType::kInt32);
  return reshape(requantise(flatten(sums), multiplier, shift, QuantisedType(ctx.result())), shape_of(sums));
}

Values reduce_mean(const OperatorContext& ctx) {
  if (ctx.is_quantised(0)) return {quantised_mean(ctx)};
  if (is_float(ctx.input(0).dtype())) return {reduced(ctx, "Mean", ctx.input(0))};
  const Value sums = reduced(ctx, "Sum", ctx.as_int64(0));
  return {sums / pick(terms_per_sum(ctx, sums), 0)};
}

Values reduce_max(const OperatorContext& ctx) { return {reduced(ctx, "Max", ctx.input(0))}; }
Values reduce_min(const OperatorContext& ctx) { return {reduced(ctx, "Min", ctx.input(0))}; }
Values reduce_product(const OperatorContext& ctx) { return {reduced(ctx, "Prod", ctx.real(0))}; }

Values index_of_extreme(const OperatorContext& ctx, const std::string& type) {
  Value x = ctx.input(0);
  if (x.dtype() == DType::kBool) x = cast(x, DType::kUInt8);
  return {op(type, {x}, {{"axis", ctx.constant_integer(1)}, {"keepdims", 0}})};
}

Values arg_max(const OperatorContext& ctx) { return index_of_extreme(ctx, "ArgMax"); }
Values arg_min(const OperatorContext& ctx) { return index_of_extreme(ctx, "ArgMin"); }

Values cumulative_sum(const OperatorContext& ctx) {
  const Attributes attributes = {{"exclusive", ctx.choice(CumsumOptions::kExclusive)},
                                 {"reverse", ctx.choice(CumsumOptions::kReverse)}};
  return {op("CumSum", {ctx.real(0), as_scalar(ctx.input(1))}, attributes)};
}

// The result is complex, so it has one more axis, of pairs.
Values real_fft_2d(const OperatorContext& ctx) {
  const Value lengths = ctx.as_int64(1);
  const Value x = unsqueeze(ctx.input(0), {-1});
  const Value of_rows = op("DFT", {x, pick(lengths, 1), Tensor::scalar<int64_t>(-2)}, {{"onesided", 1}});
  return {op("DFT", {of_rows, pick(lengths, 0), Tensor::scalar<int64_t>(-3)})};
}

}  // namespace

std::span<const Rule> reduction_rules() {
  static constexpr Rule kRules[] = {
      {"ARG_MAX", arg_max},
      {"ARG_MIN", arg_min},
      {"CUMSUM", cumulative_sum, CumsumOptions::kTag},
      {"MEAN", reduce_mean, ReducerOptions::kTag},
      {"REDUCE_ALL", reduce_min, ReducerOptions::kTag},
      {"REDUCE_ANY", reduce_max, ReducerOptions::kTag},
      {"REDUCE_MAX", reduce_max, ReducerOptions::kTag},
      {"REDUCE_MIN", reduce_min, ReducerOptions::kTag},
      {"REDUCE_PROD", reduce_product, ReducerOptions::kTag},
      {"RFFT2D", real_fft_2d},
      {"SUM", reduce_sum, ReducerOptions::kTag},
  };
  return kRules;
}

}  // namespace hr::tflite
