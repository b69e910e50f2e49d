// The vector types, access to whole and partial vectors, and arithmetic that is the same on every target.

#define HR_INLINE_LAMBDA __attribute__((always_inline))

namespace hr::cpu::HWY_NAMESPACE {

/// Applies an activation to `count` values in each of `rows` rows, which are `stride` apart in `x` and `out`.
/// All groups of loops call it, and it is compiled once, in arrays.cc.
void activate(ir::Op op, const float* x, int64_t rows, int64_t stride, int64_t count, float* out);

namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Every vector here has as many lanes as a register has floats.
using FloatTag = hn::ScalableTag<float>;
template <class T>
using TagOf = hn::Rebind<T, FloatTag>;
template <class T>
using VecOf = hn::Vec<TagOf<T>>;

using Vec = VecOf<float>;
using IntVec = VecOf<int32_t>;
using ByteVec = VecOf<uint8_t>;

constexpr FloatTag kFloats;
constexpr TagOf<int32_t> kInts;
constexpr TagOf<uint32_t> kUnsigneds;
constexpr TagOf<uint8_t> kBytes;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// Adding this to a small float rounds it to a whole number, and leaves that number in the low bits.
constexpr float kRoundingBias = 0x1.8p23F;

HWY_INLINE Vec splat(float value) { return hn::Set(kFloats, value); }

#if HWY_TARGET == HWY_EMU128
// Newer Highway's own gives 0 where the divisor is 0.
HWY_INLINE Vec operator/(Vec a, Vec b) {
  for (int64_t i = 0; i < kLanes; ++i) a.raw[i] /= b.raw[i];
  return a;
}
#endif

// AllLanes and FirstLanes load and store a whole vector, or only its start. They have one interface, so that
// the body of a loop is written once and serves its tail too.
struct AllLanes {
  static constexpr int64_t size() { return kLanes; }

  template <class T>
  static HWY_INLINE VecOf<T> load(const T* at) {
    return hn::LoadU(TagOf<T>(), at);
  }
  template <class T>
  static HWY_INLINE void store(VecOf<T> value, T* at) {
    hn::StoreU(value, TagOf<T>(), at);
  }
  static HWY_INLINE Vec load_or(const float* at, Vec) { return load(at); }
  static HWY_INLINE Vec zero_rest(Vec value) { return value; }
};

struct FirstLanes {
  // Elsewhere Highway's masked access may touch the whole vector.
  template <class T>
  static constexpr bool kCanMask = HWY_TARGET <= HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(T) == 4);

  int64_t count;

  int64_t size() const { return count; }

  template <class T>
  HWY_INLINE VecOf<T> load(const T* at) const {
    if constexpr (kCanMask<T>) {
      return hn::MaskedLoad(hn::FirstN(TagOf<T>(), count), TagOf<T>(), at);
    } else {
      T lanes[kLanes] = {};
      std::memcpy(lanes, at, count * sizeof(T));
      return AllLanes::load(lanes);
    }
  }
  template <class T>
  HWY_INLINE void store(VecOf<T> value, T* at) const {
    if constexpr (kCanMask<T>) {
      hn::BlendedStore(value, hn::FirstN(TagOf<T>(), count), TagOf<T>(), at);
    } else {
      T lanes[kLanes];
      AllLanes::store(value, lanes);
      std::memcpy(at, lanes, count * sizeof(T));
    }
  }
  HWY_INLINE Vec load_or(const float* at, Vec rest) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), load(at), rest);
  }
  HWY_INLINE Vec zero_rest(Vec value) const { return hn::IfThenElseZero(hn::FirstN(kFloats, count), value); }
};

// Calls `body(index, lanes)` for each vector of `count` elements.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, AllLanes());
  if (i < count) body(i, FirstLanes{count - i});
}

// Calls `body(index)` for whole vectors that cover `count` elements, of which there must be enough for one. A
// partial vector can be slow, so the last overlaps the one before.
template <class Body>
HWY_INLINE void for_each_whole_vector(int64_t count, const Body& body) {
  for (int64_t i = 0; i < count; i += kLanes) body(std::min(i, count - kLanes));
}

// The vector at `data + index`, or zeros if `data` is null.
template <class Lanes, class T>
HWY_INLINE VecOf<T> load_or_zero(Lanes lanes, const T* data, int64_t index) {
  return data != nullptr ? lanes.load(data + index) : hn::Zero(TagOf<T>());
}

HWY_INLINE void prefetch_to_l1(const void* at) { __builtin_prefetch(at); }
HWY_INLINE void prefetch_to_l2(const void* at) { __builtin_prefetch(at, /*write=*/0, /*locality=*/2); }
HWY_INLINE void prefetch_to_write(const void* at) { __builtin_prefetch(at, /*write=*/1); }

// These give `b` if either is NaN, as x86's instructions do.
#if HWY_TARGET <= HWY_AVX2
HWY_INLINE Vec larger(Vec a, Vec b) { return hn::Max(a, b); }
HWY_INLINE Vec smaller(Vec a, Vec b) { return hn::Min(a, b); }
#else
HWY_INLINE Vec larger(Vec a, Vec b) { return hn::IfThenElse(hn::Gt(a, b), a, b); }
HWY_INLINE Vec smaller(Vec a, Vec b) { return hn::IfThenElse(hn::Lt(a, b), a, b); }
#endif

// NaN becomes `low`.
HWY_INLINE Vec saturate(Vec x, Vec low, Vec high) { return smaller(high, larger(x, low)); }

// In these a NaN always survives.
HWY_INLINE Vec clamp(Vec x, Vec low, Vec high) { return smaller(high, larger(low, x)); }
HWY_INLINE Vec maximum(Vec a, Vec b) { return hn::IfThenElse(hn::Eq(a, a), larger(a, b), a); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return hn::IfThenElse(hn::Eq(a, a), smaller(a, b), a); }

// Ties go to even. The scalar target's own rounding goes through a 32-bit integer.
HWY_INLINE Vec round_to_nearest(Vec x) {
#if HWY_TARGET == HWY_SCALAR
  return splat(std::nearbyint(x.raw));
#else
  return hn::Round(x);
#endif
}

// sum += a * b. Given MulAdd, g++ moves sums between registers in an unrolled loop, and spills some.
HWY_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if HWY_TARGET <= HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

HWY_INLINE float sum_of_lanes(Vec value) { return hn::GetLane(hn::SumOfLanes(kFloats, value)); }

HWY_INLINE Vec to_floats(ByteVec bytes) { return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, bytes)); }

// The low byte of each lane.
HWY_INLINE ByteVec low_bytes(IntVec x) {
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_maskz_cvtepi32_epi8(0xFFFF, x.raw)};
#else
  return hn::TruncateTo(kBytes, hn::BitCast(kUnsigneds, x));
#endif
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
