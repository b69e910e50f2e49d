// Operators that combine the values along axes.
#include <algorithm>
#include <set>

#include "base/element.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {
namespace {

// TFLite lets an axis be named twice.
Argument axes_of(const Call& call) {
  if (!call.tensor(1).constant) return flat(call.integers(1));
  // Each keeps its sign, because a SQUEEZE leaves more axes at a larger batch than the file declares.
  std::set<int64_t> seen;
  Shape axes;
  for (const int64_t axis : call.known(1)) {
    if (seen.insert(axis < 0 && axis >= -call.rank(0) ? axis + call.rank(0) : axis).second)
      axes.push_back(axis);
  }
  return axes;
}

Value reduced(const Call& call, const std::string& kind, const Value& x) {
  return op("Reduce" + kind, {x, axes_of(call)},
            {{"keepdims", call.flag(0) ? 1 : 0}, {"noop_with_empty_axes", 1}});
}

// As floats, which have the fast kernels, and hold the sum of 65,000 bytes exactly.
Value sum_of_codes(const Call& call) {
  const DType working = size_of(call[0].dtype()) == 1 ? DType::kFloat32 : DType::kInt32;
  return cast(reduced(call, "Sum", Grid(call.tensor(0)).centred(call[0], working)), DType::kInt32);
}

double rescaling(const Call& call) { return double{Grid(call.tensor(0)).scale} / Grid(call.result()).scale; }

Value count_behind(const Call& call, const Value& sums) {
  return flat(at_least(op("Size", {call[0]}) / at_least(op("Size", {sums}), 1), 1));
}

Values sum(const Call& call) {
  if (!call.tensor(0).is_quantised()) return {reduced(call, "Sum", call.stored(0))};
  return {requantise(sum_of_codes(call), {rescaling(call)}, Grid(call.result()))};
}

// The division goes into the multiplier, after a shift by as much of log2(count) as there is room for.
Value mean_of_codes(const Call& call) {
  const FixedPoint factor(rescaling(call));
  Shape powers;
  for (int bit = 0; bit <= std::min(32, 31 + factor.shift); ++bit) powers.push_back(int64_t{1} << bit);
  const Value sums = sum_of_codes(call), count = count_behind(call, sums);
  const Value bits = reduce("Sum", cast(op("LessOrEqual", {powers, count}), DType::kInt64), {0}) - 1;
  const Value multiplier = op("Gather", {powers, bits}) * factor.multiplier / count;
  return reshape(requantise(flat(sums), cast(multiplier, DType::kInt32),
                            cast(factor.shift - bits, DType::kInt32), Grid(call.result())),
                 sizes(sums));
}

Values mean(const Call& call) {
  if (call.tensor(0).is_quantised()) return {mean_of_codes(call)};
  if (is_float(call[0].dtype())) return {reduced(call, "Mean", call[0])};
  const Value sums = reduced(call, "Sum", call.integers(0));
  return {sums / pick(count_behind(call, sums), 0)};
}

Values largest(const Call& call) { return {reduced(call, "Max", call[0])}; }
Values smallest(const Call& call) { return {reduced(call, "Min", call[0])}; }

Values search(const Call& call, const std::string& type) {
  const Value x = call[0].dtype() == DType::kBool ? cast(call[0], DType::kUInt8) : call[0];
  return {op(type, {x}, {{"axis", call.known_number(1)}, {"keepdims", 0}})};
}

Values running_sum(const Call& call) {
  return {op("CumSum", {call.real(0), reshape(call[1], Shape())},
             {{"exclusive", call.choice(0)}, {"reverse", call.choice(1)}})};
}

// The result is complex: see CAST.
Values fourier(const Call& call) {
  const Value lengths = call.integers(1);
  const Value rows =
      op("DFT", {unsqueeze(call[0], {-1}), pick(lengths, 1), Tensor::scalar<int64_t>(-2)}, {{"onesided", 1}});
  return {op("DFT", {rows, pick(lengths, 0), Tensor::scalar<int64_t>(-3)})};
}

}  // namespace

std::span<const Rule> reduction_rules() {
  static constexpr Rule kRules[] = {
      {"ARG_MAX", [](const Call& call) { return search(call, "ArgMax"); }},
      {"ARG_MIN", [](const Call& call) { return search(call, "ArgMin"); }},
      {"CUMSUM", running_sum, 102},
      {"MEAN", mean, 27},
      {"REDUCE_ALL", smallest, 27},
      {"REDUCE_ANY", largest, 27},
      {"REDUCE_MAX", largest, 27},
      {"REDUCE_MIN", smallest, 27},
      {"REDUCE_PROD", [](const Call& call) { return Values{reduced(call, "Prod", call.real(0))}; }, 27},
      {"RFFT2D", fourier},
      {"SUM", sum, 27},
  };
  return kRules;
}

}  // namespace hr::tflite
