// Conversions between floats and the types of half precision and of quantised products.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void widen(const void* source, int64_t count, float* out) {
  const auto* x = static_cast<const T*>(source);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const VecOf<T> values = AllLanes::load(x + i);
    if constexpr (sizeof(T) == sizeof(int32_t)) {
      AllLanes::store(hn::ConvertTo(kFloats, values), out + i);
    } else {
      AllLanes::store(hn::ConvertTo(kFloats, hn::PromoteTo(kInts, values)), out + i);
    }
  }
  for (; i < count; ++i) out[i] = static_cast<float>(x[i]);
}

// The processor's own conversions, which round ties to even and keep denormals. Highway 1.0's portable ones
// know no infinity, so the other targets leave float16 to `convert`.
#if HWY_TARGET <= HWY_AVX3
HWY_INLINE Vec from_float16(VecOf<uint16_t> bits) { return {_mm512_maskz_cvtph_ps(0xFFFF, bits.raw)}; }
HWY_INLINE VecOf<uint16_t> to_float16(Vec x) {
  return {_mm512_maskz_cvtps_ph(0xFFFF, x.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
}
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE Vec from_float16(VecOf<uint16_t> bits) { return {_mm256_cvtph_ps(bits.raw)}; }
HWY_INLINE VecOf<uint16_t> to_float16(Vec x) { return {_mm256_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT)}; }
#elif HWY_TARGET == HWY_NEON
HWY_INLINE Vec from_float16(VecOf<uint16_t> bits) {
  return Vec(vcvt_f32_f16(vreinterpret_f16_u16(bits.raw)));
}
HWY_INLINE VecOf<uint16_t> to_float16(Vec x) {
  return VecOf<uint16_t>(vreinterpret_u16_f16(vcvt_f16_f32(x.raw)));
}
#else
Vec from_float16(VecOf<uint16_t> bits) {
  uint16_t halves[kLanes];
  float floats[kLanes];
  AllLanes::store(bits, halves);
  hr::convert(DType::kFloat16, halves, DType::kFloat32, floats, kLanes);
  return AllLanes::load(floats);
}
#endif

#if HWY_TARGET <= HWY_AVX2 || HWY_TARGET == HWY_NEON
bool widen_float16(const void* x, int64_t count, float* out) {
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.store(from_float16(lanes.load(static_cast<const uint16_t*>(x) + i)), out + i);
  });
  return true;
}

bool narrow_to_float16(const float* x, int64_t count, void* out) {
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.store(to_float16(lanes.load(x + i)), static_cast<uint16_t*>(out) + i);
  });
  return true;
}
#else
bool widen_float16(const void*, int64_t, float*) { return false; }
bool narrow_to_float16(const float*, int64_t, void*) { return false; }
#endif

bool convert_to_floats(DType from, const void* x, int64_t count, float* out) {
  switch (from) {
    case DType::kFloat16: return widen_float16(x, count, out);
    case DType::kInt32: widen<int32_t>(x, count, out); return true;
    case DType::kUInt8: widen<uint8_t>(x, count, out); return true;
    case DType::kInt8: widen<int8_t>(x, count, out); return true;
    default: return false;
  }
}

// NaN becomes 0.
HWY_INLINE IntVec truncate_to_ints(Vec x) {
  const Vec number = hn::IfThenElseZero(hn::Eq(x, x), x);
#if HWY_TARGET == HWY_AVX2
  // Highway's own also saturates, which values that are in range do not need.
  return {_mm256_cvttps_epi32(number.raw)};
#else
  return hn::ConvertTo(kInts, number);
#endif
}

// Ties go to even. Highway 1.0's own conversion truncates.
HWY_INLINE IntVec bfloat16_bits(Vec x) {
  const IntVec bits = hn::BitCast(kInts, hn::IfThenElse(hn::Eq(x, x), x, splat(NAN)));
  const IntVec lowest_kept_bit = hn::And(hn::ShiftRight<16>(bits), hn::Set(kInts, 1));
  return hn::ShiftRight<16>(bits + hn::Set(kInts, 0x7FFF) + lowest_kept_bit);
}

template <class T, IntVec (*kToInts)(Vec)>
void narrow(const float* x, int64_t count, void* target) {
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    T narrowed[kLanes];
    AllLanes::store(hn::DemoteTo(TagOf<T>(), kToInts(lanes.load(x + i))), narrowed);
    std::memcpy(static_cast<T*>(target) + i, narrowed, lanes.size() * sizeof(T));
  });
}

// `least` is the type's lowest value.
void narrow_to_bytes(const float* x, int64_t count, int least, void* target) {
  const Narrower narrower(least, least + 255, /*zero_point=*/0);
  auto* const out = static_cast<uint8_t*>(target);
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes) {
    const IntVec first = truncate_to_ints(AllLanes::load(x + done));
    narrower.store_pair(first, truncate_to_ints(AllLanes::load(x + done + kLanes)), out + done);
  }
  for_each_vector(count - done, [&](int64_t i, auto lanes) HWY_ATTR {
    narrower.store(lanes, truncate_to_ints(lanes.load(x + done + i)), out + done + i);
  });
}

void round_to_bytes(const ByteRounding& given, const float* x, int64_t count, uint8_t* out) {
  // A copy, since a store of bytes could change the original as far as the compiler knows.
  const ByteRounding how = given;
  const Vec scale = splat(how.scale);
  const Vec zero_point = splat(how.zero_point);
  const Vec low = splat(how.bounds.low);
  const Vec high = splat(how.bounds.high);
  const auto rounded = [&](int64_t i, auto lanes) HWY_ATTR HR_INLINE_LAMBDA {
    Vec value = lanes.load(x + i);
    if (how.factors != nullptr) value = unfused(value * lanes.load(how.factors + i));
    if (how.terms != nullptr) value += lanes.load(how.terms + i);
    return truncate_to_ints(saturate(round_to_nearest(value / scale) + zero_point, low, high));
  };
  const Narrower narrower(0, UINT8_MAX, /*zero_point=*/0);
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes)
    narrower.store_pair(rounded(done, AllLanes()), rounded(done + kLanes, AllLanes()), out + done);
  for_each_vector(count - done, [&](int64_t i, auto lanes) HWY_ATTR {
    narrower.store(lanes, rounded(done + i, lanes), out + done + i);
  });
}

bool convert_from_floats(const float* x, int64_t count, DType to, void* out) {
  switch (to) {
    case DType::kUInt8: narrow_to_bytes(x, count, 0, out); return true;
    case DType::kInt8: narrow_to_bytes(x, count, -128, out); return true;
    case DType::kInt16: narrow<int16_t, truncate_to_ints>(x, count, out); return true;
    case DType::kFloat16: return narrow_to_float16(x, count, out);
    case DType::kBFloat16: narrow<int16_t, bfloat16_bits>(x, count, out); return true;
    default: return false;
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
