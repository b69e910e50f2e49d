// TFLite's integer arithmetic: from sums to codes, and from codes to codes.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET <= HWY_AVX2

// Both roundings and the shift come to one addition in 64 bits, whose upper half is then shifted. A negative
// product needs a little less added, which does not show where the result cannot fall below its zero point.
template <bool kGoesNegative, class Lanes>
HWY_INLINE bool requantise_columns(const RescaledBlock block, const ir::Requantising& how, int64_t column,
                                   Lanes lanes) {
  const Words words;
  const hn::RepartitionToWide<Words> pairs;
  const hn::RebindToUnsigned<decltype(pairs)> unsigned_pairs;
  const auto load = [&](const void* row) HWY_ATTR {
    return hn::BitCast(words, lanes.load(static_cast<const float*>(row) + column));
  };
  const auto multiplier = load(block.scale), right = hn::Not(load(block.shift));
  const auto is_unusual =
      hn::Or(hn::Lt(hn::Or(right, multiplier), hn::Zero(words)), hn::Gt(right, hn::Set(words, 30)));
  if (!hn::AllFalse(words, hn::And(is_unusual, hn::FirstN(words, lanes.size())))) return false;
  const auto odd = [](auto x) HWY_ATTR { return hn::Shuffle2301(x); };
  const auto half_for = [&](auto bits) HWY_ATTR {
    const auto count = hn::And(hn::BitCast(unsigned_pairs, bits), hn::Set(unsigned_pairs, 31));
    return hn::BitCast(pairs, hn::Set(unsigned_pairs, uint64_t{1} << 31) << count) +
           hn::Set(pairs, how.rounds_twice ? 1 << 30 : 0);
  };
  const auto even_half = half_for(right), odd_half = half_for(odd(right)),
             less = hn::Set(pairs, how.rounds_twice ? int64_t{1} << 31 : 1);
  const auto odd_multiplier = odd(multiplier), zero = hn::Set(words, static_cast<int32_t>(how.zero)),
             low = hn::Set(words, static_cast<int32_t>(how.low)),
             high = hn::Set(words, static_cast<int32_t>(how.high));
  const auto rounded = [&](auto product, auto half) HWY_ATTR {
    if constexpr (kGoesNegative) half = half - hn::IfThenElseZero(hn::Lt(product, hn::Zero(pairs)), less);
    return hn::BitCast(words, product + half);
  };
  for (int64_t row = 0; row < block.rows; ++row) {
    const auto sums = load(block.sums + row * block.sums_stride);
    const auto upper = hn::OddEven(rounded(hn::MulEven(odd(sums), odd_multiplier), odd_half),
                                   odd(rounded(hn::MulEven(sums, multiplier), even_half)));
    const auto codes = hn::Min(hn::Max((upper >> right) + zero, low), high);
    lanes.store(hn::TruncateTo(Bytes(), hn::BitCast(hn::RebindToUnsigned<Tag>(), codes)),
                static_cast<uint8_t*>(block.out) + row * block.out_stride + column);
  }
  return true;
}

#else

template <bool kGoesNegative, class Lanes>
bool requantise_columns(const RescaledBlock&, const ir::Requantising&, int64_t, Lanes) {
  return false;
}

#endif

void requantise(const RescaledBlock& block, const ir::Requantising& how) {
  for_each_vector(block.columns, [&](int64_t first, auto lanes) HWY_ATTR {
    if (how.low < how.zero ? requantise_columns<true>(block, how, first, lanes)
                           : requantise_columns<false>(block, how, first, lanes))
      return;
    const auto *multipliers = reinterpret_cast<const int32_t*>(block.scale),
               *shifts = reinterpret_cast<const int32_t*>(block.shift);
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

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
