// Between floats and the types that quantised and bfloat16 products take and give.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

template <class T>
bool widen_from(const void* source, int64_t count, float* out) {
  const auto* x = static_cast<const T*>(source);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto given = hn::LoadU(hn::Rebind<T, Tag>(), x + i);
    if constexpr (sizeof(T) == 4) {
      Whole::store(hn::ConvertTo(kTag, given), out + i);
    } else {
      Whole::store(hn::ConvertTo(kTag, hn::PromoteTo(Words(), given)), out + i);
    }
  }
  for (; i < count; ++i) out[i] = static_cast<float>(x[i]);
  return true;
}

bool widen(DType from, const void* x, int64_t count, float* out) {
  if (from == DType::kInt32) return widen_from<int32_t>(x, count, out);
  return from == DType::kUInt8 ? widen_from<uint8_t>(x, count, out)
                               : from == DType::kInt8 && widen_from<int8_t>(x, count, out);
}

template <class T, class Whole32>
bool narrow_to(const float* x, int64_t count, void* target, const Whole32& as_words) {
  const hn::Rebind<T, Tag> tag;
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    T narrowed[kLanes];
    hn::StoreU(hn::DemoteTo(tag, as_words(lanes.load(x + i))), tag, narrowed);
    std::memcpy(static_cast<T*>(target) + i, narrowed, lanes.size() * sizeof(T));
  });
  return true;
}

bool narrow(const float* x, int64_t count, DType to, void* out) {
  const auto truncated = [](Vec v)
                             HWY_ATTR { return hn::ConvertTo(Words(), hn::IfThenElseZero(hn::Eq(v, v), v)); };
  const auto upper_half = [](Vec v) HWY_ATTR {
    const auto bits = hn::BitCast(Words(), hn::IfThenElse(hn::Eq(v, v), v, splat(NAN)));
    return hn::ShiftRight<16>(bits + hn::Set(Words(), 0x7FFF) +
                              hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1)));
  };
  switch (to) {
    case DType::kUInt8: return narrow_to<uint8_t>(x, count, out, truncated);
    case DType::kInt8: return narrow_to<int8_t>(x, count, out, truncated);
    case DType::kInt16: return narrow_to<int16_t>(x, count, out, truncated);
    case DType::kBFloat16: return narrow_to<int16_t>(x, count, out, upper_half);
    default: return false;
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
