// The loops over arrays that only training needs: batch statistics, dropout's noise and the optimizer's step.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

void column_sums(const ColumnSumsBlock& block, float* out) {
  const float* const a = block.a;
  const float* const b = block.b;
  const int64_t columns = block.columns;
  const int64_t size = block.rows * columns;
  // The block is read down its columns, which the processor does not foresee. So the next one is fetched.
  int64_t ahead = size;
  for_each_vector(columns, [&](int64_t column, auto lanes) HWY_ATTR {
    const Vec a_centre = lanes.load(block.a_centre + column);
    const Vec b_centre = lanes.load(block.b_centre + column);
    Vec sum = splat(0);
    Vec sum_of_products = splat(0);
    for (int64_t at = column; at < size; at += columns) {
      prefetch_to_l1(a + ahead);
      prefetch_to_l1(b + ahead);
      ahead += kLanes;
      const Vec centred = lanes.load(a + at) - a_centre;
      sum += centred;
      sum_of_products = hn::MulAdd(centred, lanes.load(b + at) - b_centre, sum_of_products);
    }
    lanes.store(lanes.load(out + column) + sum, out + column);
    lanes.store(lanes.load(out + columns + column) + sum_of_products, out + columns + column);
  });
}

// Hashes each element's position, and makes the top 24 bits of that a fraction.
void noise(const std::array<uint32_t, 2>& keys, int64_t first, int64_t count, float* out) {
  const auto broadcast = [](uint32_t value) HWY_ATTR { return hn::Set(kUnsigneds, value); };
  const auto first_positions = hn::Iota(kUnsigneds, static_cast<uint32_t>(first));
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const auto positions = first_positions + broadcast(static_cast<uint32_t>(i));
    auto bits = positions * broadcast(ir::kNoiseFactors[0]) + broadcast(keys[0]);
    bits = (bits ^ hn::ShiftRight<16>(bits)) * broadcast(ir::kNoiseFactors[1]) + broadcast(keys[1]);
    bits = (bits ^ hn::ShiftRight<15>(bits)) * broadcast(ir::kNoiseFactors[2]);
    const Vec top_bits = hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRight<8>(bits)));
    lanes.store(top_bits * splat(0x1p-24F), out + i);
  });
}

// One pass over a weight and its moments. ir::UpdateOperand gives the formulas.
template <int kMoments>
bool update_with_moments(const UpdateBlock block, const ir::Coefficients& coefficients) {
  const auto broadcast = [](double value) HWY_ATTR { return splat(static_cast<float>(value)); };
  const Vec scale = splat(block.scale);
  const Vec rate = broadcast(coefficients.rate);
  const Vec keep = broadcast(coefficients.keep);
  const Vec penalty = broadcast(coefficients.penalty);
  const Vec first_decay = broadcast(coefficients.first_decay);
  const Vec first_share = broadcast(coefficients.first_share);
  const Vec second_decay = broadcast(coefficients.second_decay);
  const Vec second_share = broadcast(coefficients.second_share);
  const Vec correction = broadcast(coefficients.correction);
  const Vec epsilon = broadcast(coefficients.epsilon);
  const Vec zero = splat(0);
  constexpr bool kHasFirst = kMoments >= 1;
  constexpr bool kHasSecond = kMoments >= 2;

  Vec any_not_finite = zero;
  for_each_vector(block.count, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec old_weight = lanes.load(block.weights + i);
    const Vec old_first = kHasFirst ? lanes.load(block.first_moment + i) : zero;
    const Vec old_second = kHasSecond ? lanes.load(block.second_moment + i) : zero;
    const Vec gradient = hn::MulAdd(lanes.load(block.gradient + i), scale, penalty * old_weight);

    const Vec first = kHasFirst ? hn::MulAdd(first_decay, old_first, first_share * gradient) : gradient;
    const Vec second =
        kHasSecond ? hn::MulAdd(second_decay, old_second, second_share * gradient * gradient) : zero;
    const Vec step = kHasSecond ? first / hn::MulAdd(hn::Sqrt(second), correction, epsilon) : first;
    const Vec weight = hn::NegMulAdd(rate, step, keep * old_weight);

    // A value times 0 is NaN unless the value is finite.
    const Vec not_finite = lanes.zero_rest(hn::MulAdd(weight, zero, second * zero));
    const auto is_finite = hn::Eq(not_finite, zero);
    any_not_finite += not_finite;
    lanes.store(hn::IfThenElse(is_finite, weight, old_weight), block.weights + i);
    if (kHasFirst) lanes.store(hn::IfThenElse(is_finite, first, old_first), block.first_moment + i);
    if (kHasSecond) lanes.store(hn::IfThenElse(is_finite, second, old_second), block.second_moment + i);
  });
  return sum_of_lanes(any_not_finite) == 0;
}

bool update(const UpdateBlock& block, const ir::Coefficients& coefficients) {
  if (block.second_moment != nullptr) return update_with_moments<2>(block, coefficients);
  if (block.first_moment != nullptr) return update_with_moments<1>(block, coefficients);
  return update_with_moments<0>(block, coefficients);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
