// From vectors of int32 to bytes in memory.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// round(min(x, high)), with ties going to even. A NaN, or a number that is far too low, gives a very low one.
HWY_INLINE IntVec round_to_ints(Vec x, Vec high) {
#if HWY_TARGET == HWY_AVX2
  return {_mm256_cvtps_epi32(smaller(high, x).raw)};
#elif HWY_TARGET == HWY_AVX3
  return {_mm512_maskz_cvtps_epi32(0xFFFF, smaller(high, x).raw)};
#else
  const Vec bias = splat(kRoundingBias);
  return hn::BitCast(kInts, saturate(x, splat(-0x1p20F), high) + bias) - hn::BitCast(kInts, bias);
#endif
}

// Stores clamp(x, low, high) + zero_point, which must fit in one kind of byte.
class Narrower {
 public:
#if HWY_TARGET == HWY_AVX2
  // The packing instructions saturate, which clamps for nothing once `low` has become 0.
  HWY_INLINE Narrower(int low, int high, int zero_point)
      : low_(_mm256_set1_epi16(static_cast<int16_t>(low))),
        span_(_mm_set1_epi8(static_cast<char>(high - low))),
        least_(_mm_set1_epi8(static_cast<char>(low + zero_point))) {}

  HWY_INLINE void store_pair(IntVec first, IntVec second, uint8_t* out) const {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), narrow(first, second));
  }
  template <class Lanes>
  HWY_INLINE void store(Lanes lanes, IntVec x, uint8_t* out) const {
    lanes.store(ByteVec{narrow(x, x)}, out);
  }

 private:
  HWY_INLINE __m128i narrow(IntVec first, IntVec second) const {
    const __m256i halves = _mm256_subs_epi16(_mm256_packs_epi32(first.raw, second.raw), low_);
    const __m128i bytes =
        _mm_packus_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    const __m128i in_order = _mm_shuffle_epi32(bytes, _MM_SHUFFLE(3, 1, 2, 0));
    return _mm_add_epi8(_mm_min_epu8(in_order, span_), least_);
  }

  __m256i low_;
  __m128i span_, least_;
#elif HWY_TARGET == HWY_AVX3
  // The same, with wider vectors.
  HWY_INLINE Narrower(int low, int high, int zero_point)
      : low_(_mm512_set1_epi16(static_cast<int16_t>(low))),
        span_(_mm256_set1_epi8(static_cast<char>(high - low))),
        least_(_mm256_set1_epi8(static_cast<char>(low + zero_point))) {}

  HWY_INLINE void store_pair(IntVec first, IntVec second, uint8_t* out) const {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), narrow(first, second));
  }
  template <class Lanes>
  HWY_INLINE void store(Lanes lanes, IntVec x, uint8_t* out) const {
    lanes.store(ByteVec{_mm256_castsi256_si128(narrow(x, x))}, out);
  }

 private:
  HWY_INLINE __m256i narrow(IntVec first, IntVec second) const {
    const __m512i halves = _mm512_subs_epi16(_mm512_packs_epi32(first.raw, second.raw), low_);
    // Each quarter starts with a word from `first` and one from `second`.
    const __m512i bytes = _mm512_packus_epi16(halves, halves);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
    const __m512i in_order = _mm512_maskz_permutexvar_epi32(0xFFFF, order, bytes);
    const __m256i used = _mm512_maskz_extracti64x4_epi64(0xF, in_order, 0);
    return _mm256_add_epi8(_mm256_min_epu8(used, span_), least_);
  }

  __m512i low_;
  __m256i span_, least_;
#else
  HWY_INLINE Narrower(int low, int high, int zero_point)
      : low_(hn::Set(kInts, low)),
        high_(hn::Set(kInts, high)),
        zero_point_(hn::Set(kBytes, static_cast<uint8_t>(zero_point))) {}

  HWY_INLINE void store_pair(IntVec first, IntVec second, uint8_t* out) const {
    store(AllLanes(), first, out);
    store(AllLanes(), second, out + kLanes);
  }
  template <class Lanes>
  HWY_INLINE void store(Lanes lanes, IntVec x, uint8_t* out) const {
    lanes.store(low_bytes(hn::Min(hn::Max(x, low_), high_)) + zero_point_, out);
  }

 private:
  IntVec low_, high_;
  ByteVec zero_point_;
#endif
};

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
