// The parts of attention between and around its two products.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Replaces a row's products by its scores, and gives the largest. The first and the last vector are filled up
// with -infinity, which gets no weight.
template <bool kHasMask, bool kIsCapped>
float finish_scores(const ScoreBlock& block, const ScoreRow& row, float* x) {
  const Vec scale = splat(block.scale);
  const Vec factor = kIsCapped ? splat(block.cap) : scale;
  const Vec unseen = splat(-INFINITY);
  const float* const bias = row.bias;
  const uint8_t* const mask = row.mask;
  const auto scores_at = [&](int64_t i, auto lanes) HWY_ATTR HR_INLINE_LAMBDA {
    Vec products = AllLanes::load(x + i);
    if constexpr (kIsCapped) products = vector_tanh(products * scale);
    const Vec added = load_or_zero(lanes, bias, i);
    Vec scores = hn::MulAdd(products, factor, added);
    if constexpr (kHasMask) {
      const auto is_masked = hn::Eq(hn::PromoteTo(kInts, lanes.load(mask + i)), hn::Zero(kInts));
      scores = hn::IfThenElse(hn::RebindMask(kFloats, is_masked), bias != nullptr ? added : unseen, scores);
    }
    return lanes.size() == kLanes ? scores
                                  : hn::IfThenElse(hn::FirstN(kFloats, lanes.size()), scores, unseen);
  };

  int64_t start = row.first / kLanes * kLanes;
  Vec maxima = unseen;
  if (start < row.first) {
    const Vec scores = scores_at(start, FirstLanes{std::min(kLanes, row.end - start)});
    maxima = hn::IfThenElse(hn::FirstN(kFloats, row.first - start), unseen, scores);
    AllLanes::store(maxima, x + start);
    start = std::min(start + kLanes, row.end);
  }
  const Vec others =
      Reducer<QuickMax>::over_row(row.end - start, [&](int64_t i, auto lanes) HWY_ATTR HR_INLINE_LAMBDA {
        const Vec scores = scores_at(start + i, lanes);
        AllLanes::store(scores, x + start + i);
        return scores;
      });
  return hn::GetLane(hn::MaxOfLanes(kFloats, hn::Max(maxima, others)));
}

// Each pass goes over the whole block, so that short rows do not wait for their own maximum and sum. A key
// always has the same lane, and a lane adds its keys in order, so zeros around them cannot change a sum.
HR_INTERLEAVED void attention_weights(const ScoreBlock& block, float* maxima, float* sums) {
  const bool has_mask = block.rows[0].mask != nullptr;
  const auto capped = has_mask ? finish_scores<true, true> : finish_scores<false, true>;
  const auto plain = has_mask ? finish_scores<true, false> : finish_scores<false, false>;
  const auto finish = block.cap != 0 ? capped : plain;
  for (int64_t r = 0; r < block.row_count; ++r)
    maxima[r] = finish(block, block.rows[r], block.scores + r * block.stride);

  for (int64_t r = 0; r < block.row_count; ++r) {
    float* const x = block.scores + r * block.stride;
    const int64_t end = round_up(block.rows[r].end, kLanes);
    // While every key is masked, there is nothing to subtract.
    const Vec base = splat(maxima[r] == -INFINITY ? 0 : maxima[r]);
    Vec sum = splat(0);
    int64_t i = block.first / kLanes * kLanes;
    for (; i + kLanes <= block.rows[r].first; i += kLanes) AllLanes::store(splat(0), x + i);
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      Vec powers[4];
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) powers[v] = exp_of_nonpositive(AllLanes::load(x + i + v * kLanes) - base);
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) {
        AllLanes::store(powers[v], x + i + v * kLanes);
        sum += powers[v];
      }
    }
    for (; i < end; i += kLanes) {
      const Vec power = exp_of_nonpositive(AllLanes::load(x + i) - base);
      AllLanes::store(power, x + i);
      sum += power;
    }
    for (; i < block.end; i += kLanes) AllLanes::store(splat(0), x + i);
    sums[r] = sum_of_lanes(sum);
  }
}

bool scale_row(const float* x, int64_t count, float factor, float* out) {
  // A value times 0 is NaN unless the value is finite, so this stays 0 only while all are.
  Vec not_finite = splat(0);
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec scaled = lanes.load(x + i) * splat(factor);
    lanes.store(scaled, out + i);
    not_finite = hn::Or(not_finite, scaled * splat(0));
  });
  return hn::AllTrue(kFloats, hn::Eq(not_finite, splat(0)));
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
