// The ways to add the products of two words to a sum. Whatever they hold, words travel as floats.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

struct Floats {
  static constexpr bool kIsInteger = false;
  static HWY_INLINE void add(Vec& sum, Vec a, Vec b) { add_product(sum, a, b); }
};

#if HWY_TARGET <= HWY_AVX2

struct Int16Pairs {
  static constexpr bool kIsInteger = true;
  static HWY_INLINE void add(Vec& sum, Vec a, Vec b) {
    Vec products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(a.raw), "v"(b.raw));
  }
};

// The first instruction saturates its sums of two products to int16.
struct ByteQuads {
  static constexpr bool kIsInteger = true;
  alignas(64) static constexpr auto kOnes = [] {
    std::array<int16_t, 2 * kLanes> ones;
    return ones.fill(1), ones;
  }();

  static HWY_INLINE void add(Vec& sum, Vec a, Vec b) {
    Vec products;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(a.raw), "v"(b.raw), "m"(kOnes));
  }
};

#if HWY_TARGET == HWY_AVX2
// Widening takes the same units as multiplying. Nearly all weights are small enough for the products of two
// words to be added in int16 first, which saves a quarter of that work.
struct PairedByteQuads : ByteQuads {
  static constexpr int kRows = 3;

  /// Whether some bytes could make these two words' sums overflow: 255 times the positive weights, or the
  /// negative ones, must fit.
  static HWY_INLINE bool could_overflow(Vec first, Vec second) {
    const __m256i a = _mm256_castps_si256(first.raw), b = _mm256_castps_si256(second.raw),
                  ones = _mm256_set1_epi8(1);
    const __m256i size = _mm256_maddubs_epi16(_mm256_add_epi8(_mm256_abs_epi8(a), _mm256_abs_epi8(b)), ones);
    const __m256i sum = _mm256_add_epi16(_mm256_maddubs_epi16(ones, a), _mm256_maddubs_epi16(ones, b));
    const __m256i twice_larger = _mm256_add_epi16(size, _mm256_abs_epi16(sum));
    return _mm256_movemask_epi8(_mm256_cmpgt_epi16(twice_larger, _mm256_set1_epi16(256))) != 0;
  }

  static HWY_INLINE void add_pair(Vec& sum, Vec a, Vec b, Vec next_a, Vec next_b) {
    Vec products, more;
    asm("vpmaddubsw %4, %3, %1\n\tvpmaddubsw %6, %5, %2\n\tvpaddw %2, %1, %1\n\tvpmaddwd %7, %1, "
        "%1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw), "=&v"(more.raw)
        : "v"(a.raw), "v"(b.raw), "v"(next_a.raw), "v"(next_b.raw), "m"(kOnes));
  }
};
#endif

#else

// Each word has kParts integers. Those of `b` are signed.
template <int kParts, bool kIsSigned>
struct IntegerParts {
  static constexpr bool kIsInteger = true;
  template <int kPart = 0>
  static HWY_INLINE void add(Vec& sum, Vec a, Vec b) {
    constexpr int kBits = 32 / kParts;
    const hn::RebindToUnsigned<Tag> bits;
    const auto part = [&](auto tag, Vec x) HWY_ATTR {
      return hn::BitCast(bits, hn::ShiftRight<32 - kBits>(
                                   hn::BitCast(tag, hn::ShiftLeft<kPart * kBits>(hn::BitCast(bits, x)))));
    };
    const hn::RebindToSigned<Tag> words;
    sum = hn::BitCast(kTag,
                      hn::BitCast(bits, sum) + (kIsSigned ? part(words, a) : part(bits, a)) * part(words, b));
    if constexpr (kPart + 1 < kParts) add<kPart + 1>(sum, a, b);
  }
};
using Int16Pairs = IntegerParts<2, true>;
using ByteQuads = IntegerParts<4, false>;

#endif

#if HWY_TARGET == HWY_AVX3

// Highway 1.0 has none of these. Each needs an extension that `products` asks the processor about.
struct VnniPairs {
  static constexpr bool kIsInteger = true;
  static HWY_INLINE void add(Vec& sum, Vec a, Vec b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};

struct VnniQuads {
  static constexpr bool kIsInteger = true;
  static HWY_INLINE void add(Vec& sum, Vec a, Vec b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};

struct BFloat16Pairs {
  static constexpr bool kIsInteger = false;
  static HWY_INLINE void add(Vec& sum, Vec a, Vec b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};

#else

// What that instruction computes.
struct BFloat16Pairs {
  static constexpr bool kIsInteger = false;
  static HWY_INLINE void add(Vec& sum, Vec a, Vec b) {
    const hn::RebindToUnsigned<Tag> bits;
    const auto low = [&](Vec x)
                         HWY_ATTR { return hn::BitCast(kTag, hn::ShiftLeft<16>(hn::BitCast(bits, x))); };
    const auto high = [&](Vec x)
                          HWY_ATTR { return hn::And(x, hn::BitCast(kTag, hn::Set(bits, 0xFFFF0000))); };
    sum = hn::MulAdd(low(a), low(b), hn::MulAdd(high(a), high(b), sum));
  }
};

#endif

template <class Way>
concept PairsWords = requires {
  Way::add_pair;
};

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
