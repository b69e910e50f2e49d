// The vector type, and the ways around what Highway 1.0 lacks.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
// As many integers and bytes as there are floats.
using Words = hn::RebindToSigned<Tag>;
using Bytes = hn::Rebind<uint8_t, Tag>;
constexpr Tag kTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);

HWY_INLINE Vec splat(float value) { return hn::Set(kTag, value); }

#if HWY_TARGET == HWY_EMU128
// Newer Highway's own gives 0 where the divisor is 0.
HWY_INLINE Vec operator/(Vec a, Vec b) {
  for (int64_t i = 0; i < kLanes; ++i) a.raw[i] /= b.raw[i];
  return a;
}
#endif

// Memory access to a whole vector, or to its first lanes. Loops are written once, for both.
struct Whole {
  static constexpr int64_t size() { return kLanes; }
  static HWY_INLINE Vec load(const float* at) { return hn::LoadU(kTag, at); }
  static HWY_INLINE Vec load_or(const float* at, Vec) { return load(at); }
  static HWY_INLINE void store(Vec value, float* at) { hn::StoreU(value, kTag, at); }
  static HWY_INLINE Vec zero_rest(Vec value) { return value; }
  static HWY_INLINE hn::Vec<Bytes> load(const uint8_t* at) { return hn::LoadU(Bytes(), at); }
  static HWY_INLINE void store(hn::Vec<Bytes> value, uint8_t* at) { hn::StoreU(value, Bytes(), at); }
};

struct Part {
  int64_t count;
  int64_t size() const { return count; }

  HWY_INLINE Vec load(const float* at) const {
#if HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(kTag, count), kTag, at);
#else
    float lanes[kLanes] = {};
    std::memcpy(lanes, at, count * sizeof(float));
    return hn::LoadU(kTag, lanes);
#endif
  }
  HWY_INLINE Vec load_or(const float* at, Vec rest) const {
    return hn::IfThenElse(hn::FirstN(kTag, count), load(at), rest);
  }
  HWY_INLINE void store(Vec value, float* at) const {
#if HWY_TARGET <= HWY_AVX2
    hn::BlendedStore(value, hn::FirstN(kTag, count), kTag, at);
#else
    float lanes[kLanes];
    hn::StoreU(value, kTag, lanes);
    std::memcpy(at, lanes, count * sizeof(float));
#endif
  }
  HWY_INLINE Vec zero_rest(Vec value) const { return hn::IfThenElseZero(hn::FirstN(kTag, count), value); }
  HWY_INLINE hn::Vec<Bytes> load(const uint8_t* at) const {
#if HWY_TARGET <= HWY_AVX3
    return hn::MaskedLoad(hn::FirstN(Bytes(), count), Bytes(), at);
#else
    uint8_t lanes[kLanes] = {};
    std::memcpy(lanes, at, count);
    return Whole::load(lanes);
#endif
  }
  HWY_INLINE void store(hn::Vec<Bytes> value, uint8_t* at) const {
#if HWY_TARGET <= HWY_AVX3
    hn::BlendedStore(value, hn::FirstN(Bytes(), count), Bytes(), at);
#else
    uint8_t lanes[kLanes];
    Whole::store(value, lanes);
    std::memcpy(at, lanes, count);
#endif
  }
};

// Calls `body(index, lanes)` for each vector of `count` elements.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole());
  if (i < count) body(i, Part{count - i});
}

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

// sum += a * b. Given MulAdd, g++ moves sums between registers in an unrolled loop, and spills some.
HWY_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if HWY_TARGET <= HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

HWY_INLINE Vec add_words(Vec a, Vec b) {
  const hn::RebindToUnsigned<Tag> bits;
  return hn::BitCast(kTag, hn::BitCast(bits, a) + hn::BitCast(bits, b));
}

HWY_INLINE float sum_of_lanes(Vec value) { return hn::GetLane(hn::SumOfLanes(kTag, value)); }

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
