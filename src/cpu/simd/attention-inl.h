// The parts of attention between and around its two products.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Replaces a row's products by its scores, and gives the largest. The last vector is filled up with
// -infinity, which gets no weight.
template <bool kHasMask>
HWY_INLINE float finish_scores(const ScoreBlock& block, int64_t row) {
  const Vec scale = splat(block.scale);
  const Vec padding = splat(-INFINITY);
  float* const x = block.scores + row * block.stride;
  const float* const bias = block.bias != nullptr ? block.bias + row * block.bias_stride : nullptr;
  const uint8_t* const mask = kHasMask ? block.mask + row * block.mask_stride : nullptr;
  const Vec maxima = Reducer<QuickMax>::over_row(block.keys, [&](int64_t i, auto lanes) HWY_ATTR {
    Vec products = AllLanes::load(x + i);
    if constexpr (kHasMask) {
      const auto is_masked = hn::Eq(hn::PromoteTo(kInts, lanes.load(mask + i)), hn::Zero(kInts));
      products = hn::IfThenZeroElse(hn::RebindMask(kFloats, is_masked), products);
    }
    const Vec score = hn::MulAdd(products, scale, load_or_zero(lanes, bias, i));
    const Vec kept =
        lanes.size() == kLanes ? score : hn::IfThenElse(hn::FirstN(kFloats, lanes.size()), score, padding);
    AllLanes::store(kept, x + i);
    return kept;
  });
  return hn::GetLane(hn::MaxOfLanes(kFloats, maxima));
}

// Each pass goes over the whole block, so that short rows do not wait for their own maximum and sum.
HR_INTERLEAVED void attention_weights(const ScoreBlock& block, float* sums) {
  const int64_t stride = block.stride;
  // Until the second pass, `sums` holds each row's maximum.
  for (int64_t row = 0; row < block.rows; ++row)
    sums[row] = block.mask != nullptr ? finish_scores<true>(block, row) : finish_scores<false>(block, row);
  const int64_t count = round_up(block.keys, kLanes);
  for (int64_t row = 0; row < block.rows; ++row) {
    float* const x = block.scores + row * stride;
    const Vec row_max = splat(sums[row]);
    Vec sum = splat(0);
    int64_t i = 0;
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
      Vec powers[4];
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v)
        powers[v] = exp_of_nonpositive(AllLanes::load(x + i + v * kLanes) - row_max);
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) AllLanes::store(powers[v], x + i + v * kLanes);
      sum += (powers[0] + powers[1]) + (powers[2] + powers[3]);
    }
    for (; i < count; i += kLanes) {
      const Vec power = exp_of_nonpositive(AllLanes::load(x + i) - row_max);
      AllLanes::store(power, x + i);
      sum += power;
    }
    sums[row] = sum_of_lanes(sum);
  }
}

void dot_products(const float* x, const float* rows, int64_t stride, int64_t count, int64_t depth,
                  float* out) {
  for (int64_t r = 0; r < count; ++r) {
    const float* const row = rows + r * stride;
    Vec sum = splat(0);
    for_each_vector(depth, [&](int64_t i, auto lanes)
                               HWY_ATTR { sum = hn::MulAdd(lanes.load(x + i), lanes.load(row + i), sum); });
    out[r] = sum_of_lanes(sum);
  }
}

bool scale_rows(float* x, int64_t rows, int64_t stride, int64_t count, const float* factors) {
  // A value times 0 is NaN unless the value is finite, so this stays 0 only while all are.
  Vec not_finite = splat(0);
  for (int64_t r = 0; r < rows; ++r) {
    float* const row = x + r * stride;
    const Vec factor = splat(factors[r]);
    for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec scaled = lanes.load(row + i) * factor;
      lanes.store(scaled, row + i);
      not_finite = hn::Or(not_finite, scaled * splat(0));
    });
  }
  return sum_of_lanes(not_finite) == 0;
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
