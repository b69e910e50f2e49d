// The post-operations that products, windows and arrays share.
namespace hr::cpu::HWY_NAMESPACE {

// These three are compiled once, in arrays.cc.

/// Applies an activation to `count` values in each of `rows` rows, which are `stride` apart in `x` and `out`.
void activate(ir::Op op, const float* x, int64_t rows, int64_t stride, int64_t count, float* out);
void rescale(const RescaleBlock& block);
/// Requantises `count` sums in place, one at a time, with factors of any size.
void requantise_scalars(int32_t* sums, const int32_t* multipliers, const int32_t* shifts, int64_t count,
                        const ir::Requantisation& how);

namespace {

#if HWY_TARGET <= HWY_AVX2

// TFLite's fixed-point step from sums to bytes, for one vector of columns whose factors are all small.
// Its two roundings come to one addition in 64 bits and a shift of the upper half, with a little less added
// to a negative product. Even and odd lanes are multiplied apart.
class Requantiser {
 public:
  Requantiser() = default;
  HWY_INLINE Requantiser(const ir::Requantisation& how, IntVec multipliers, IntVec shifts)
      : even_multiplier_(multipliers),
        odd_multiplier_(swap_neighbours(multipliers)),
        right_shift_(hn::Not(shifts)),
        low_(hn::Set(kInts, static_cast<int32_t>(how.low - how.zero_point))),
        high_(hn::Set(kInts, static_cast<int32_t>(how.high - how.zero_point))),
        even_rounding_(rounding_for(right_shift_, how)),
        odd_rounding_(rounding_for(swap_neighbours(right_shift_), how)),
        negative_correction_(hn::Set(WideTag(), how.rounds_twice ? int64_t{1} << 31 : 1)),
        zero_point_(hn::Set(kBytes, static_cast<uint8_t>(how.zero_point))),
        keeps_negatives_(how.low < how.zero_point) {}

  HWY_INLINE ByteVec operator()(IntVec sums) const {
    const IntVec odd_sums = hn::BitCast(kInts, hn::DupOdd(hn::BitCast(kFloats, sums)));
    const WideVec even_product = hn::MulEven(sums, even_multiplier_);
    const WideVec odd_product = hn::MulEven(odd_sums, odd_multiplier_);
    WideVec even = even_product + even_rounding_;
    WideVec odd = odd_product + odd_rounding_;
    if (keeps_negatives_) {
      const WideVec zero = hn::Zero(WideTag());
      even = hn::IfThenElse(hn::Lt(even_product, zero), even - negative_correction_, even);
      odd = hn::IfThenElse(hn::Lt(odd_product, zero), odd - negative_correction_, odd);
    }
    const IntVec upper_halves =
        hn::OddEven(hn::BitCast(kInts, odd), swap_neighbours(hn::BitCast(kInts, even)));
    return low_bytes(hn::Min(hn::Max(upper_halves >> right_shift_, low_), high_)) + zero_point_;
  }

 private:
  using WideTag = hn::RepartitionToWide<TagOf<int32_t>>;
  using WideVec = hn::Vec<WideTag>;

  static HWY_INLINE IntVec swap_neighbours(IntVec x) { return hn::Shuffle2301(x); }

  // What is added to the products of the even lanes.
  static HWY_INLINE WideVec rounding_for(IntVec right_shift, const ir::Requantisation& how) {
    const hn::RebindToUnsigned<WideTag> bits;
    const auto count = hn::And(hn::BitCast(bits, right_shift), hn::Set(bits, 31));
    const WideVec half = hn::BitCast(WideTag(), hn::Set(bits, uint64_t{1} << 31) << count);
    return half + hn::Set(WideTag(), how.rounds_twice ? 1 << 30 : 0);
  }

  IntVec even_multiplier_, odd_multiplier_, right_shift_, low_, high_;
  WideVec even_rounding_, odd_rounding_, negative_correction_;
  ByteVec zero_point_;
  // If not, the clamp hides how negative products are rounded.
  bool keeps_negatives_;
};

#else

// TFLite's fixed-point step from sums to bytes, for one vector of columns.
class Requantiser {
 public:
  Requantiser() = default;
  Requantiser(const ir::Requantisation& how, IntVec multipliers, IntVec shifts) : how_(&how) {
    AllLanes::store(multipliers, multipliers_);
    AllLanes::store(shifts, shifts_);
  }

  ByteVec operator()(IntVec sums) const {
    int32_t lanes[kLanes];
    AllLanes::store(sums, lanes);
    requantise_scalars(lanes, multipliers_, shifts_, kLanes, *how_);
    return low_bytes(AllLanes::load(lanes));
  }

 private:
  const ir::Requantisation* how_;
  int32_t multipliers_[kLanes];
  int32_t shifts_[kLanes];
};

#endif

// For the vector of columns that starts at `column`. The block's rescale must be in fixed point.
template <class Lanes>
HWY_INLINE Requantiser requantiser_for(const RescaleBlock& block, int64_t column, Lanes lanes) {
  return {*block.epilogue->rescale.fixed_point,
          lanes.load(static_cast<const int32_t*>(block.scales) + column),
          lanes.load(static_cast<const int32_t*>(block.shifts) + column)};
}

// Everything is copied first, since a store of bytes could change it as far as the compiler knows.
template <class Lanes>
HWY_INLINE void requantise_columns(const RescaleBlock& block, const Requantiser requantiser, int64_t column,
                                   Lanes lanes) {
  const int32_t* sums = block.sums + column;
  uint8_t* out = static_cast<uint8_t*>(block.out) + column;
  const int64_t sums_stride = block.sums_stride;
  const int64_t out_stride = block.out_stride;
  for (int64_t rows_left = block.rows; rows_left > 0; --rows_left) {
    lanes.store(requantiser(lanes.load(sums)), out);
    sums += sums_stride;
    out += out_stride;
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
