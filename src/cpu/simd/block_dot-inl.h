// The innermost step of a product of codes and int8. A lane has four unsigned codes and four signed values.
//   Codes prepare(codes)            does what all rows share.
//   IntVec first(codes, values)     starts the exact sum of a group, in any form,
//   void add(sum, codes, values)    adds to it,
//   IntVec total(sum)               and this gives it as int32.
// The step multiplies by the codes less kCentre, and has registers for kRows rows of sums.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// The usual parts of a step. `Dot` need only have `add`.
template <class Dot>
struct CodeDot {
  static constexpr int kCentre = 0;
  static constexpr int kRows = 6;
  using Codes = IntVec;

  static HWY_INLINE IntVec prepare(IntVec codes) { return codes; }
  template <class Prepared>
  static HWY_INLINE IntVec first(const Prepared& codes, IntVec values) {
    IntVec sum = hn::Zero(kInts);
    Dot::add(sum, codes, values);
    return sum;
  }
  static HWY_INLINE IntVec total(IntVec sum) { return sum; }
};

// The codes less 128, as signed bytes.
[[maybe_unused]] HWY_INLINE IntVec centred(IntVec codes) {
  return hn::Xor(codes, hn::Set(kInts, static_cast<int32_t>(0x80808080)));
}

#if HWY_TARGET <= HWY_AVX2

HWY_INLINE IntVec add_int16_pairs(IntVec pairs) {
  IntVec sum;
  asm("vpmaddwd %2, %1, %0" : "=v"(sum.raw) : "v"(pairs.raw), "vm"(hn::Set(kInts, 0x00010001).raw));
  return sum;
}

HWY_INLINE IntVec multiply_byte_pairs(IntVec unsigned_bytes, IntVec signed_bytes) {
  IntVec pairs;
  asm("vpmaddubsw %2, %1, %0" : "=v"(pairs.raw) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
  return pairs;
}

// For codes of up to 4 bits, a whole group adds up in int16: each half of a lane gets at most 16 * 15 * 127.
struct NibbleCodeDot : CodeDot<NibbleCodeDot> {
  static HWY_INLINE IntVec first(IntVec codes, IntVec values) { return multiply_byte_pairs(codes, values); }
  static HWY_INLINE void add(IntVec& sum, IntVec codes, IntVec values) {
    IntVec pairs;
    asm("vpmaddubsw %3, %2, %1\n\t"
        "vpaddw %1, %0, %0"
        : "+v"(sum.raw), "=&v"(pairs.raw)
        : "v"(codes.raw), "v"(values.raw));
  }
  static HWY_INLINE IntVec total(IntVec sum) { return add_int16_pairs(sum); }
};

// For codes of up to 7 bits, a pair of products fits int16.
struct PairCodeDot : CodeDot<PairCodeDot> {
  static HWY_INLINE IntVec first(IntVec codes, IntVec values) {
    return add_int16_pairs(multiply_byte_pairs(codes, values));
  }
  static HWY_INLINE void add(IntVec& sum, IntVec codes, IntVec values) {
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(first(codes, values).raw));
  }
};

// vpmaddubsw would saturate on whole bytes. So it gets the magnitudes of the centred codes, and their signs
// go to the values. A pair then comes to at most 2 * 128 * 127.
struct ByteCodeDot : CodeDot<ByteCodeDot> {
  static constexpr int kCentre = 128;
  static constexpr int kRows = 4;
  struct Codes {
    IntVec signs, magnitudes;
  };

  static HWY_INLINE Codes prepare(IntVec codes) {
    const IntVec signs = centred(codes);
    return {signs, hn::BitCast(kInts, hn::Abs(hn::BitCast(hn::ScalableTag<int8_t>(), signs)))};
  }
  static HWY_INLINE IntVec first(const Codes& codes, IntVec values) {
#if HWY_TARGET == HWY_AVX2
    const IntVec flipped = {_mm256_sign_epi8(values.raw, codes.signs.raw)};
#else
    const IntVec flipped = {_mm512_mask_sub_epi8(values.raw, _mm512_movepi8_mask(codes.signs.raw),
                                                 _mm512_setzero_si512(), values.raw)};
#endif
    return add_int16_pairs(multiply_byte_pairs(codes.magnitudes, flipped));
  }
  static HWY_INLINE void add(IntVec& sum, const Codes& codes, IntVec values) {
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(first(codes, values).raw));
  }
};

struct VnniCodeDot : CodeDot<VnniCodeDot> {
  static HWY_INLINE void add(IntVec& sum, IntVec codes, IntVec values) {
    VnniByteDot::add(sum, codes, values);
  }
};

#else

struct ByteCodeDot : CodeDot<ByteCodeDot> {
  static constexpr int kRows = 4;

  static HWY_INLINE void add(IntVec& sum, IntVec codes, IntVec values) { ByteDot::add(sum, codes, values); }
};

using NibbleCodeDot = ByteCodeDot;
using PairCodeDot = ByteCodeDot;

#endif

#if HWY_TARGET == HWY_NEON

// sdot needs both factors signed, so codes of 8 bits must be centred.
template <int kCodeCentre>
struct ArmCodeDot : CodeDot<ArmCodeDot<kCodeCentre>> {
  static constexpr int kCentre = kCodeCentre;

  static HWY_INLINE IntVec prepare(IntVec codes) { return kCentre == 0 ? codes : centred(codes); }
  static HWY_INLINE void add(IntVec& sum, IntVec codes, IntVec values) {
    ArmByteDot::add_signed(sum, codes, values);
  }
};

#endif

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
