// Conversions between floats and the types that quantised and bfloat16 products take and give.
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

bool convert_to_floats(DType from, const void* x, int64_t count, float* out) {
  switch (from) {
    case DType::kInt32: widen<int32_t>(x, count, out); return true;
    case DType::kUInt8: widen<uint8_t>(x, count, out); return true;
    case DType::kInt8: widen<int8_t>(x, count, out); return true;
    default: return false;
  }
}

// NaN becomes 0.
HWY_INLINE IntVec truncate_to_ints(Vec x) {
  return hn::ConvertTo(kInts, hn::IfThenElseZero(hn::Eq(x, x), x));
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

bool convert_from_floats(const float* x, int64_t count, DType to, void* out) {
  switch (to) {
    case DType::kUInt8: narrow<uint8_t, truncate_to_ints>(x, count, out); return true;
    case DType::kInt8: narrow<int8_t, truncate_to_ints>(x, count, out); return true;
    case DType::kInt16: narrow<int16_t, truncate_to_ints>(x, count, out); return true;
    case DType::kBFloat16: narrow<int16_t, bfloat16_bits>(x, count, out); return true;
    default: return false;
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
