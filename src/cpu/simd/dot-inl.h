// The innermost step of each product kernel. A word is 32 bits of a factor: one value, or two or four that
// are neighbours in depth. In each lane, `Dot::add(sum, left, right)` adds the dot product of two words to a
// sum.
//
// The x86 steps are assembly, because g++ spills sums if it may choose their registers. So are those that
// need an Extension: Highway has them only in targets of their own, and each would be another copy of every
// loop.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

struct Float32Dot {
  using Word = float;
  using Sum = float;
  static HWY_INLINE void add(Vec& sum, Vec left, Vec right) { add_product(sum, left, right); }
};

struct BFloat16Dot {
  using Word = int32_t;
  using Sum = float;

#if HWY_TARGET == HWY_AVX3
  static HWY_INLINE void add(Vec& sum, IntVec left, IntVec right) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  }
#else
  // What that instruction computes.
  static HWY_INLINE void add(Vec& sum, IntVec left, IntVec right) {
    sum = hn::MulAdd(high_half(left), high_half(right), sum);
    sum = hn::MulAdd(low_half(left), low_half(right), sum);
  }
  static HWY_INLINE Vec low_half(IntVec words) {
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kUnsigneds, words)));
  }
  static HWY_INLINE Vec high_half(IntVec words) {
    return hn::BitCast(kFloats, hn::And(hn::BitCast(kUnsigneds, words), hn::Set(kUnsigneds, 0xFFFF0000)));
  }
#endif
};

struct IntegerDot {
  using Word = int32_t;
  using Sum = int32_t;
};

#if HWY_TARGET <= HWY_AVX2

struct Int16Dot : IntegerDot {
  static HWY_INLINE void add(IntVec& sum, IntVec left, IntVec right) {
    IntVec products;
    asm("vpmaddwd %3, %2, %1\n\t"
        "vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(left.raw), "v"(right.raw));
  }
};

#else

// Unpacks the words by shifts. The right factor is signed, and LeftLane says whether the left one is.
template <int kValues, class LeftLane>
struct PortableIntegerDot : IntegerDot {
  static constexpr int kBits = 32 / kValues;

  // It gives unsigned lanes, whose arithmetic wraps.
  template <class Lane, int kIndex>
  static HWY_INLINE VecOf<uint32_t> unpack(IntVec words) {
    const auto at_top = hn::ShiftLeft<kIndex * kBits>(hn::BitCast(kUnsigneds, words));
    return hn::BitCast(kUnsigneds, hn::ShiftRight<32 - kBits>(hn::BitCast(TagOf<Lane>(), at_top)));
  }

  template <int kIndex = 0>
  static HWY_INLINE void add(IntVec& sum, IntVec left, IntVec right) {
    const auto product = unpack<LeftLane, kIndex>(left) * unpack<int32_t, kIndex>(right);
    sum += hn::BitCast(kInts, product);
    if constexpr (kIndex + 1 < kValues) add<kIndex + 1>(sum, left, right);
  }
};

using Int16Dot = PortableIntegerDot<2, int32_t>;
using ByteDot = PortableIntegerDot<4, uint32_t>;

#endif

#if HWY_TARGET == HWY_AVX2

// AVX-VNNI has the instructions of AVX-512 VNNI, in AVX2's encoding.
struct VnniInt16Dot : IntegerDot {
  static HWY_INLINE void add(IntVec& sum, IntVec left, IntVec right) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
  }
};

struct VnniByteDot : IntegerDot {
  static HWY_INLINE void add(IntVec& sum, IntVec left, IntVec right) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
  }
};

#elif HWY_TARGET == HWY_AVX3

struct VnniInt16Dot : IntegerDot {
  static HWY_INLINE void add(IntVec& sum, IntVec left, IntVec right) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  }
};

struct VnniByteDot : IntegerDot {
  static HWY_INLINE void add(IntVec& sum, IntVec left, IntVec right) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  }
};

#elif HWY_TARGET == HWY_NEON

// sdot needs both factors signed. Flipping the top bit of the left one takes 128 off it, and the kernel makes
// up for that with 128 times each column's sum of weights.
struct ArmByteDot : IntegerDot {
  static constexpr int32_t kLeftOffset = 128;

  static HWY_INLINE void add(IntVec& sum, IntVec left, IntVec right) {
    add_signed(sum, hn::Xor(left, hn::Set(kInts, static_cast<int32_t>(0x80808080))), right);
  }
  static HWY_INLINE void add_weights(IntVec& sum, IntVec right) {
    add_signed(sum, hn::Set(kInts, 0x01010101), right);
  }
  static HWY_INLINE void add_signed(IntVec& sum, IntVec left, IntVec right) {
    asm(".arch armv8.2-a+dotprod\n\t"
        "sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(left.raw), "w"(right.raw));
  }
};

#endif

// A Dot that multiplies by the left factor less kLeftOffset.
template <class Dot>
concept OffsetsLeft = requires {
  Dot::kLeftOffset;
};

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
