// The parts of attention between and around its two products.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Replaces a row's products by its scores, and gives the largest. The last vector is filled up with scores
// that count for nothing.
template <bool kHasMask>
HWY_INLINE float finish_scores(const ScoreBlock& block, int64_t row) {
  const Vec scale = splat(block.scale), nothing = splat(-INFINITY);
  float* const x = block.scores + row * block.stride;
  const float* const bias = block.bias != nullptr ? block.bias + row * block.bias_stride : nullptr;
  const uint8_t* const mask = kHasMask ? block.mask + row * block.mask_stride : nullptr;
  const Vec tops = Combiner<Kind::kMax, true>::along(block.keys, [&](int64_t i, auto lanes) HWY_ATTR {
    Vec products = Whole::load(x + i);
    if constexpr (kHasMask) {
      const auto is_masked = hn::Eq(hn::PromoteTo(Words(), lanes.load(mask + i)), hn::Zero(Words()));
      products = hn::IfThenZeroElse(hn::RebindMask(kTag, is_masked), products);
    }
    const Vec score = hn::MulAdd(products, scale, bias != nullptr ? lanes.load(bias + i) : splat(0));
    const Vec kept =
        lanes.size() == kLanes ? score : hn::IfThenElse(hn::FirstN(kTag, lanes.size()), score, nothing);
    Whole::store(kept, x + i);
    return kept;
  });
  return hn::GetLane(hn::MaxOfLanes(kTag, tops));
}

// Each pass goes over the whole block, so that short rows do not wait for their own maximum and sum.
HR_INTERLEAVED void attention_weights(const ScoreBlock& block, float* sums) {
  const int64_t stride = block.stride;
  for (int64_t row = 0; row < block.rows; ++row)
    sums[row] = block.mask != nullptr ? finish_scores<true>(block, row) : finish_scores<false>(block, row);
  const int64_t count = round_up(block.keys, kLanes);
  for (int64_t row = 0; row < block.rows; ++row) {
    float* const x = block.scores + row * stride;
    const Vec top = splat(sums[row]);
    Vec sum = splat(0);
    int64_t i = 0;
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
      Vec powers[4];
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) powers[v] = exp_of_nonpositive(Whole::load(x + i + v * kLanes) - top);
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) Whole::store(powers[v], x + i + v * kLanes);
      sum += (powers[0] + powers[1]) + (powers[2] + powers[3]);
    }
    for (; i < count; i += kLanes) {
      const Vec power = exp_of_nonpositive(Whole::load(x + i) - top);
      Whole::store(power, x + i);
      sum += power;
    }
    sums[row] = sum_of_lanes(sum);
  }
}

void dots(const float* x, const float* rows, int64_t stride, int64_t count, int64_t depth, float* out) {
  for (int64_t row = 0; row < count; ++row, rows += stride) {
    Vec sum = splat(0);
    for_each_vector(depth, [&](int64_t i, auto lanes)
                               HWY_ATTR { sum = hn::MulAdd(lanes.load(x + i), lanes.load(rows + i), sum); });
    out[row] = sum_of_lanes(sum);
  }
}

bool scale_rows(float* x, int64_t rows, int64_t stride, int64_t count, const float* factors) {
  // Not 0 once a value was not finite.
  Vec faults = splat(0);
  for (int64_t row = 0; row < rows; ++row, x += stride) {
    const Vec factor = splat(factors[row]);
    for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec scaled = lanes.load(x + i) * factor;
      lanes.store(scaled, x + i);
      faults = hn::Or(faults, scaled * splat(0));
    });
  }
  return sum_of_lanes(faults) == 0;
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
