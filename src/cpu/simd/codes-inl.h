// TFLite's integer arithmetic: from sums to codes, and from codes to codes.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

// The low byte of each word.
HWY_INLINE hn::Vec<Bytes> low_bytes(hn::Vec<Words> words) {
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_maskz_cvtepi32_epi8(0xFFFF, words.raw)};
#else
  return hn::TruncateTo(Bytes(), hn::BitCast(hn::RebindToUnsigned<Tag>(), words));
#endif
}

#if HWY_TARGET <= HWY_AVX2

// For one vector of columns, whose factors are all small. Both roundings come to one addition in 64 bits, and
// a shift of the upper half. A negative product needs a little less added.
class Requantiser {
 public:
  Requantiser() = default;
  HWY_INLINE Requantiser(const ir::Requantising& how, Vec multipliers, Vec shifts)
      : multiplier_(hn::BitCast(Words(), multipliers)),
        odd_multiplier_(swapped(multiplier_)),
        right_(hn::Not(hn::BitCast(Words(), shifts))),
        low_(hn::Set(Words(), static_cast<int32_t>(how.low - how.zero))),
        high_(hn::Set(Words(), static_cast<int32_t>(how.high - how.zero))),
        half_(half_for(right_, how)),
        odd_half_(half_for(swapped(right_), how)),
        less_(hn::Set(Pairs(), how.rounds_twice ? int64_t{1} << 31 : 1)),
        zero_(hn::Set(Bytes(), static_cast<uint8_t>(how.zero))),
        goes_negative_(how.low < how.zero) {}

  HWY_INLINE hn::Vec<Bytes> operator()(Vec sums) const {
    const auto words = hn::BitCast(Words(), sums);
    const auto even = hn::MulEven(words, multiplier_),
               odd = hn::MulEven(hn::BitCast(Words(), hn::DupOdd(sums)), odd_multiplier_);
    auto even_sum = even + half_, odd_sum = odd + odd_half_;
    if (goes_negative_) {
      even_sum = hn::IfThenElse(hn::Lt(even, hn::Zero(Pairs())), even_sum - less_, even_sum);
      odd_sum = hn::IfThenElse(hn::Lt(odd, hn::Zero(Pairs())), odd_sum - less_, odd_sum);
    }
    const auto upper = hn::OddEven(hn::BitCast(Words(), odd_sum), swapped(hn::BitCast(Words(), even_sum)));
    return low_bytes(hn::Min(hn::Max(upper >> right_, low_), high_)) + zero_;
  }

 private:
  using Pairs = hn::RepartitionToWide<Words>;

  static HWY_INLINE hn::Vec<Words> swapped(hn::Vec<Words> x) { return hn::Shuffle2301(x); }
  static HWY_INLINE hn::Vec<Pairs> half_for(hn::Vec<Words> right, const ir::Requantising& how) {
    const hn::RebindToUnsigned<Pairs> bits;
    const auto count = hn::And(hn::BitCast(bits, right), hn::Set(bits, 31));
    return hn::BitCast(Pairs(), hn::Set(bits, uint64_t{1} << 31) << count) +
           hn::Set(Pairs(), how.rounds_twice ? 1 << 30 : 0);
  }

  hn::Vec<Words> multiplier_, odd_multiplier_, right_, low_, high_;
  hn::Vec<Pairs> half_, odd_half_, less_;
  hn::Vec<Bytes> zero_;
  bool goes_negative_;
};

#else

class Requantiser {
 public:
  Requantiser() = default;
  Requantiser(const ir::Requantising& how, Vec multipliers, Vec shifts)
      : how_(&how), multipliers_(multipliers), shifts_(shifts) {}

  hn::Vec<Bytes> operator()(Vec sums) const {
    int32_t words[3][kLanes];
    for (int i = 0; const Vec each : {sums, multipliers_, shifts_})
      hn::StoreU(hn::BitCast(Words(), each), Words(), words[i++]);
    for (int64_t i = 0; i < kLanes; ++i)
      words[0][i] = ir::reference::requantised(words[0][i], words[1][i], words[2][i], *how_);
    return low_bytes(hn::LoadU(Words(), words[0]));
  }

 private:
  const ir::Requantising* how_;
  Vec multipliers_, shifts_;
};

#endif

template <class Lanes>
HWY_INLINE void requantise_columns(const RescaledBlock& block, const Requantiser requantiser, int64_t column,
                                   Lanes lanes) {
  const auto* sums = reinterpret_cast<const float*>(block.sums) + column;
  auto* out = static_cast<uint8_t*>(block.out) + column;
  const int64_t sums_stride = block.sums_stride, out_stride = block.out_stride;
  for (int64_t rows = block.rows; rows > 0; --rows, sums += sums_stride, out += out_stride)
    lanes.store(requantiser(lanes.load(sums)), out);
}

void requantise(const RescaledBlock& block, const ir::Requantising& how) {
  const auto *multipliers = reinterpret_cast<const int32_t*>(block.scale),
             *shifts = reinterpret_cast<const int32_t*>(block.shift);
  for_each_vector(block.columns, [&](int64_t first, auto lanes) HWY_ATTR {
    if (are_small_factors(multipliers + first, shifts + first, lanes.size()))
      return requantise_columns(
          block, {how, lanes.load(block.scale + first), lanes.load(block.shift + first)}, first, lanes);
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t i = first; i < first + lanes.size(); ++i) {
        static_cast<uint8_t*>(block.out)[row * block.out_stride + i] = ir::reference::requantised(
            block.sums[row * block.sums_stride + i], multipliers[i], shifts[i], how);
      }
    }
  });
}

// A shuffle reads 16 entries, and gives 0 for an index that saturates past them.
void look_up(const uint8_t* table, const uint8_t* codes, int64_t count, uint8_t* out) {
  int64_t i = 0;
#if HWY_TARGET <= HWY_AVX2
  const hn::ScalableTag<uint8_t> bytes;
  constexpr int64_t kBytes = 4 * kLanes;
  for (; i + kBytes <= count; i += kBytes) {
    auto index = hn::LoadU(bytes, codes + i), found = hn::Zero(bytes);
#pragma GCC unroll 16
    for (int first = 0; first < 256; first += 16, index -= hn::Set(bytes, 16))
      found |= hn::TableLookupBytesOr0(hn::LoadDup128(bytes, table + first),
                                       hn::SaturatedAdd(index, hn::Set(bytes, 0x70)));
    hn::StoreU(found, bytes, out + i);
  }
#endif
  for (; i < count; ++i) out[i] = table[codes[i]];
}

// The indices are made by vectors, which leaves a load and a store for each byte.
void look_up_pairs(const uint8_t* table, const uint8_t* a, const uint8_t* b, int64_t count, uint8_t* out) {
  constexpr int64_t kStretch = 256;
  int32_t indices[kStretch];
  int64_t first = 0;
  for (; first + kStretch <= count; first += kStretch) {
    const auto widened = [](const uint8_t* at) HWY_ATTR { return hn::PromoteTo(Words(), Whole::load(at)); };
    for (int64_t i = 0; i < kStretch; i += kLanes)
      hn::StoreU(hn::ShiftLeft<8>(widened(a + first + i)) + widened(b + first + i), Words(), indices + i);
#pragma GCC unroll 8
    for (int64_t i = 0; i < kStretch; ++i) out[first + i] = table[indices[i]];
  }
  for (; first < count; ++first) out[first] = table[256 * a[first] + b[first]];
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
