// An optimizer's step, in one pass over a weight and its moments.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

template <int kMoments>
bool update_with(const UpdateBlock block, const ir::Coefficients& c) {
  const auto all = [](double number) HWY_ATTR { return splat(static_cast<float>(number)); };
  const Vec scale = splat(block.scale), rate = all(c.rate), keep = all(c.keep), penalty = all(c.penalty),
            first_decay = all(c.first_decay), first_share = all(c.first_share),
            second_decay = all(c.second_decay), second_share = all(c.second_share),
            correction = all(c.correction), epsilon = all(c.epsilon), zero = splat(0);
  Vec faults = zero;
  for_each_vector(block.count, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec weight = lanes.load(block.weights + i),
              old_first = kMoments > 0 ? lanes.load(block.first + i) : zero,
              old_second = kMoments > 1 ? lanes.load(block.second + i) : zero;
    const Vec g = hn::MulAdd(lanes.load(block.gradient + i), scale, penalty * weight);
    const Vec first = kMoments > 0 ? hn::MulAdd(first_decay, old_first, first_share * g) : g;
    const Vec second = kMoments > 1 ? hn::MulAdd(second_decay, old_second, second_share * g * g) : zero;
    const Vec step = kMoments > 1 ? first / hn::MulAdd(hn::Sqrt(second), correction, epsilon) : first;
    const Vec fresh = hn::NegMulAdd(rate, step, keep * weight);
    // 0, unless one of them is not finite.
    const Vec fault = lanes.zero_rest(hn::MulAdd(fresh, zero, second * zero));
    const auto is_finite = hn::Eq(fault, zero);
    faults += fault;
    lanes.store(hn::IfThenElse(is_finite, fresh, weight), block.weights + i);
    if (kMoments > 0) lanes.store(hn::IfThenElse(is_finite, first, old_first), block.first + i);
    if (kMoments > 1) lanes.store(hn::IfThenElse(is_finite, second, old_second), block.second + i);
  });
  return sum_of_lanes(faults) == 0;
}

bool update(const UpdateBlock& block, const ir::Coefficients& coefficients) {
  return (block.second != nullptr  ? update_with<2>
          : block.first != nullptr ? update_with<1>
                                   : update_with<0>)(block, coefficients);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
