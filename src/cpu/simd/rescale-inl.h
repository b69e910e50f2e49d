// The end of an integer product: from its sums to floats or bytes. ir::Rescale gives the formulas.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Each of these steps holds the factors of one vector of columns. It is called with those columns' sums and
// their place in the result, and gives what remains to be clamped and to get its zero point.

template <class Lanes>
struct ScaleStep {
  HWY_INLINE ScaleStep(const RescaleBlock& block, int64_t column, Lanes lanes)
      : scale(lanes.load(static_cast<const float*>(block.scales) + column)),
        shift(lanes.load(static_cast<const float*>(block.shifts) + column)),
        high(splat(block.epilogue->bounds.high)) {}

  HWY_INLINE Vec scaled(IntVec sums) const { return hn::MulAdd(hn::ConvertTo(kFloats, sums), scale, shift); }
  HWY_INLINE IntVec operator()(IntVec sums, int64_t) const { return round_to_ints(scaled(sums), high); }

  Vec scale, shift, high;
};

template <class Lanes>
class ResidualStep {
 public:
  HWY_INLINE ResidualStep(const RescaleBlock& block, int64_t column, Lanes lanes)
      : ResidualStep(block, block.epilogue->rescale, column, lanes) {}

  HWY_INLINE IntVec operator()(IntVec sums, int64_t at) const {
    const Vec product = round_to_nearest(saturate(product_.scaled(sums), product_low_, product_high_));
    const Vec addend = to_floats(hn::Xor(lanes_.load(residual_ + at), flip_));
    const Vec sum = hn::MulAdd(product, product_scale_, hn::MulAdd(addend, residual_scale_, offset_));
    return round_to_ints(sum, product_.high);
  }

 private:
  // Flipping the top bit of a signed byte adds 128 and makes it unsigned, so one loop serves both kinds.
  HWY_INLINE ResidualStep(const RescaleBlock& block, const ir::Rescale& how, int64_t column, Lanes lanes)
      : product_(block, column, lanes),
        product_low_(splat(how.product_bounds.low)),
        product_high_(splat(how.product_bounds.high)),
        product_scale_(splat(how.product_scale)),
        residual_scale_(splat(how.residual_scale)),
        offset_(splat(block.is_residual_signed ? how.offset - 128 * how.residual_scale : how.offset)),
        flip_(hn::Set(kBytes, block.is_residual_signed ? 128 : 0)),
        residual_(static_cast<const uint8_t*>(block.residual)),
        lanes_(lanes) {}

  ScaleStep<Lanes> product_;
  Vec product_low_, product_high_, product_scale_, residual_scale_, offset_;
  ByteVec flip_;
  const uint8_t* residual_;
  Lanes lanes_;
};

// Its "sums" are the bits of the activation's results.
template <class Lanes>
struct ActivatedStep {
  HWY_INLINE ActivatedStep(const RescaleBlock& block, int64_t, Lanes)
      : scale(splat(block.epilogue->rescale.activation_scale)), high(splat(block.epilogue->bounds.high)) {}

  HWY_INLINE IntVec operator()(IntVec bits, int64_t) const {
    return round_to_ints(hn::BitCast(kFloats, bits) * scale, high);
  }

  Vec scale, high;
};

#if HWY_TARGET <= HWY_AVX2

// TFLite's fixed-point step, for factors that are all small. Its two roundings come to one addition in 64
// bits and a shift of the upper half, with a little less added to a negative product. Even and odd lanes are
// multiplied apart. Without kKeepsNegatives, the clamp hides how negative products are rounded.
template <class Lanes, bool kKeepsNegatives>
class FixedPointStep {
 public:
  HWY_INLINE FixedPointStep(const RescaleBlock& block, int64_t column, Lanes lanes)
      : FixedPointStep(block.epilogue->rescale.fixed_point->rounds_twice,
                       lanes.load(static_cast<const int32_t*>(block.scales) + column),
                       lanes.load(static_cast<const int32_t*>(block.shifts) + column)) {}

  HWY_INLINE IntVec operator()(IntVec sums, int64_t) const {
    const WideVec even = hn::MulEven(sums, even_multiplier_) + even_rounding_;
    const WideVec odd = hn::MulEven(swap_neighbours(sums), odd_multiplier_) + odd_rounding_;
    if constexpr (kKeepsNegatives) {
      // A product has the sign of its sum, which fills both halves of a lane here.
      const Vec signs = hn::BitCast(kFloats, hn::ShiftRight<31>(sums));
      const WideVec even_correction =
          hn::And(hn::BitCast(WideTag(), hn::DupEven(signs)), negative_correction_);
      const WideVec odd_correction = hn::And(hn::BitCast(WideTag(), hn::DupOdd(signs)), negative_correction_);
      return shifted_upper_halves(even - even_correction, odd - odd_correction);
    }
    return shifted_upper_halves(even, odd);
  }

 private:
  using WideTag = hn::RepartitionToWide<TagOf<int32_t>>;
  using WideVec = hn::Vec<WideTag>;

  HWY_INLINE FixedPointStep(bool rounds_twice, IntVec multipliers, IntVec shifts)
      : even_multiplier_(multipliers),
        odd_multiplier_(swap_neighbours(multipliers)),
        right_shift_(hn::Not(shifts)),
        even_rounding_(rounding_for(right_shift_, rounds_twice)),
        odd_rounding_(rounding_for(swap_neighbours(right_shift_), rounds_twice)),
        negative_correction_(hn::Set(WideTag(), rounds_twice ? int64_t{1} << 31 : 1)) {}

  static HWY_INLINE IntVec swap_neighbours(IntVec x) { return hn::Shuffle2301(x); }

  // What is added to the products of the even lanes.
  static HWY_INLINE WideVec rounding_for(IntVec right_shift, bool rounds_twice) {
    const hn::RebindToUnsigned<WideTag> bits;
    const auto count = hn::And(hn::BitCast(bits, right_shift), hn::Set(bits, 31));
    const WideVec half = hn::BitCast(WideTag(), hn::Set(bits, uint64_t{1} << 31) << count);
    return half + hn::Set(WideTag(), rounds_twice ? 1 << 30 : 0);
  }

  HWY_INLINE IntVec shifted_upper_halves(WideVec even, WideVec odd) const {
    return hn::OddEven(hn::BitCast(kInts, odd), swap_neighbours(hn::BitCast(kInts, even))) >> right_shift_;
  }

  IntVec even_multiplier_, odd_multiplier_, right_shift_;
  WideVec even_rounding_, odd_rounding_, negative_correction_;
};

template <class Lanes>
using SignedFixedPointStep = FixedPointStep<Lanes, true>;
template <class Lanes>
using PositiveFixedPointStep = FixedPointStep<Lanes, false>;

#endif

// Goes down strips of columns, whose factors stay in registers. The block and the narrower are copies, since
// a store of bytes could change them as far as the compiler knows.
template <template <class> class Step>
HR_INTERLEAVED void narrow_strips(const RescaleBlock block, const Narrower narrower) {
  // Few enough that their lines stay in L1 from strip to strip, however the rows' stride maps to its sets.
  constexpr int64_t kRowsAtOnce = 24;
  auto* const out = static_cast<uint8_t*>(block.out);
  for (int64_t first_row = 0; first_row < block.rows; first_row += kRowsAtOnce) {
    const int64_t end_row = std::min(first_row + kRowsAtOnce, block.rows);
    int64_t column = 0;
    for (; column + 2 * kLanes <= block.columns; column += 2 * kLanes) {
      const Step<AllLanes> first(block, column, AllLanes());
      const Step<AllLanes> second(block, column + kLanes, AllLanes());
      for (int64_t row = first_row; row < end_row; ++row) {
        const int32_t* const sums = block.sums + row * block.sums_stride + column;
        const int64_t at = row * block.out_stride + column;
        narrower.store_pair(first(AllLanes::load(sums), at),
                            second(AllLanes::load(sums + kLanes), at + kLanes), out + at);
      }
    }
    for_each_vector(block.columns - column, [&](int64_t i, auto lanes) HWY_ATTR {
      const Step<decltype(lanes)> step(block, column + i, lanes);
      for (int64_t row = first_row; row < end_row; ++row) {
        const int64_t at = row * block.out_stride + column + i;
        narrower.store(lanes, step(lanes.load(block.sums + row * block.sums_stride + column + i), at),
                       out + at);
      }
    });
  }
}

// The block is a copy, so that no store can change it.
void rescale_to_floats(const RescaleBlock block, ir::Bounds bounds) {
  // The result's rows may all map to a few sets of L1, which then holds only so many.
  constexpr int64_t kRowsAtOnce = 6;
  const auto* const residual = static_cast<const float*>(block.residual);
  auto* const out = static_cast<float*>(block.out);
  const Vec low = splat(bounds.low);
  const Vec high = splat(bounds.high);
  const ir::Op activation = block.epilogue->activation;
  for (int64_t first_row = 0; first_row < block.rows; first_row += kRowsAtOnce) {
    const int64_t end_row = std::min(first_row + kRowsAtOnce, block.rows);
    for_each_vector(block.columns, [&](int64_t column, auto lanes) HWY_ATTR {
      const ScaleStep<decltype(lanes)> step(block, column, lanes);
      for (int64_t row = first_row; row < end_row; ++row) {
        const int64_t at = row * block.out_stride + column;
        Vec value = step.scaled(lanes.load(block.sums + row * block.sums_stride + column));
        if (residual != nullptr) value += lanes.load(residual + at);
        lanes.store(clamp(value, low, high), out + at);
      }
    });
    float* const rows = out + first_row * block.out_stride;
    if (activation != ir::Op::kCast)
      activate(activation, rows, end_row - first_row, block.out_stride, block.columns, rows);
  }
}

// The part of `block` that starts at this row and column, and has at most so many of each. It must give
// bytes, and have no residual.
RescaleBlock part_of(RescaleBlock block, int64_t row, int64_t column, int64_t rows, int64_t columns) {
  block.sums += row * block.sums_stride + column;
  block.rows = std::min(rows, block.rows - row);
  block.columns = std::min(columns, block.columns - column);
  block.scales = static_cast<const float*>(block.scales) + column;
  block.shifts = static_cast<const float*>(block.shifts) + column;
  block.out = static_cast<uint8_t*>(block.out) + row * block.out_stride + column;
  return block;
}

void activate_to_bytes(const RescaleBlock& block, const Narrower& narrower) {
  constexpr int64_t kRows = 16;
  constexpr int64_t kColumns = 64;
  float activated[kRows * kColumns];
  for (int64_t row = 0; row < block.rows; row += kRows) {
    for (int64_t column = 0; column < block.columns; column += kColumns) {
      RescaleBlock to_bytes = part_of(block, row, column, kRows, kColumns);
      RescaleBlock to_floats = to_bytes;
      to_floats.out = activated;
      to_floats.out_stride = kColumns;
      rescale_to_floats(to_floats, ir::Bounds());
      to_bytes.sums = reinterpret_cast<const int32_t*>(activated);
      to_bytes.sums_stride = kColumns;
      narrow_strips<ActivatedStep>(to_bytes, narrower);
    }
  }
}

void rescale_to_bytes(const RescaleBlock& block) {
  const ir::Epilogue& epilogue = *block.epilogue;
  const auto whole = [](float bound) { return static_cast<int>(std::nearbyint(bound)); };
  const Narrower narrower(whole(epilogue.bounds.low), whole(epilogue.bounds.high),
                          whole(epilogue.rescale.zero_point));
  if (epilogue.activation != ir::Op::kCast) return activate_to_bytes(block, narrower);
  if (block.residual != nullptr) return narrow_strips<ResidualStep>(block, narrower);
  narrow_strips<ScaleStep>(block, narrower);
}

#if HWY_TARGET <= HWY_AVX2
// Whether these fixed-point factors are all below 1/2, as nearly all are.
HWY_INLINE bool are_small_factors(const int32_t* multipliers, const int32_t* shifts, int64_t count) {
  // It gathers the sign bits of what must not be negative.
  IntVec signs = hn::Zero(kInts);
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const IntVec shift = lanes.load(shifts + i);
    const IntVec multiplier = lanes.load(multipliers + i);
    const IntVec bits = hn::Or(hn::Or(multiplier, hn::Not(shift)), shift + hn::Set(kInts, 31));
    // A multiplier of 0 gives 0 with any shift. The lanes past the end have one too.
    signs = hn::Or(signs, hn::IfThenZeroElse(hn::Eq(multiplier, hn::Zero(kInts)), bits));
  });
  return hn::AllFalse(kInts, hn::Lt(signs, hn::Zero(kInts)));
}
#endif

void rescale_in_fixed_point(const RescaleBlock& block) {
  const ir::Requantisation& how = *block.epilogue->rescale.fixed_point;
  const auto* const multipliers = static_cast<const int32_t*>(block.scales);
  const auto* const shifts = static_cast<const int32_t*>(block.shifts);
#if HWY_TARGET <= HWY_AVX2
  if (are_small_factors(multipliers, shifts, block.columns)) {
    const auto zero_point = static_cast<int>(how.zero_point);
    const Narrower narrower(static_cast<int>(how.low) - zero_point, static_cast<int>(how.high) - zero_point,
                            zero_point);
    if (how.low < how.zero_point) return narrow_strips<SignedFixedPointStep>(block, narrower);
    return narrow_strips<PositiveFixedPointStep>(block, narrower);
  }
  // Only the vectors that hold a large factor are left to the scalar loop.
  if (block.columns > kLanes) {
    for (int64_t column = 0; column < block.columns; column += kLanes)
      rescale_in_fixed_point(part_of(block, 0, column, block.rows, kLanes));
    return;
  }
#endif
  for (int64_t row = 0; row < block.rows; ++row) {
    const int32_t* const sums = block.sums + row * block.sums_stride;
    uint8_t* const out = static_cast<uint8_t*>(block.out) + row * block.out_stride;
    for (int64_t i = 0; i < block.columns; ++i)
      out[i] = ir::reference::requantise_sum(sums[i], multipliers[i], shifts[i], how);
  }
}

void rescale(const RescaleBlock& block) {
  const ir::Epilogue& epilogue = *block.epilogue;
  if (epilogue.rescale.fixed_point) return rescale_in_fixed_point(block);
  if (epilogue.rescale.to == DType::kFloat32) return rescale_to_floats(block, epilogue.bounds);
  rescale_to_bytes(block);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
