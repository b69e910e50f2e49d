// Tables of bytes, which stand for element-wise operations on quantised values.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET <= HWY_AVX2

// A shuffle reads 16 entries, by the low four bits of an index, and gives 0 where the index is negative. So
// if an index below 128 is lowered by 16 for each part of the table, it reads all the parts up to its own.
// The parts are stored as differences, which then add up to its entry. The upper half goes likewise.
class ShuffleTable {
 public:
  static constexpr hn::ScalableTag<int8_t> kTag = {};
  using Bytes = hn::Vec<decltype(kTag)>;
  static constexpr int64_t kWidth = 4 * kLanes;

  HWY_INLINE explicit ShuffleTable(const uint8_t* table) {
    const auto* const entries = reinterpret_cast<const int8_t*>(table);
    for (int part = 0; part < 2 * kHalfParts; ++part) {
      parts_[part] = hn::LoadDup128(kTag, entries + 16 * part);
      if (part % kHalfParts != 0)
        parts_[part] = hn::Xor(parts_[part], hn::LoadDup128(kTag, entries + 16 * (part - 1)));
    }
  }

  HWY_INLINE void look_up(const uint8_t* x, uint8_t* out) const {
    const Bytes bytes = hn::LoadU(kTag, reinterpret_cast<const int8_t*>(x));
    Bytes indices = hn::And(bytes, hn::Set(kTag, 127));
    Bytes lower = hn::Zero(kTag);
    Bytes upper = hn::Zero(kTag);
#pragma GCC unroll 8
    for (int part = 0; part < kHalfParts; ++part) {
      lower = hn::Xor(lower, hn::TableLookupBytesOr0(parts_[part], indices));
      upper = hn::Xor(upper, hn::TableLookupBytesOr0(parts_[kHalfParts + part], indices));
      indices = indices - hn::Set(kTag, 16);
    }
    const Bytes found = hn::IfThenElse(hn::Lt(bytes, hn::Zero(kTag)), upper, lower);
    hn::StoreU(found, kTag, reinterpret_cast<int8_t*>(out));
  }

 private:
  static constexpr int kHalfParts = 8;
  Bytes parts_[2 * kHalfParts];
};

#endif

#if HWY_TARGET == HWY_AVX3

// VBMI's permutation reads half of the table at once, by the low seven bits of an index.
void look_up_by_permutations(const uint8_t* table, const uint8_t* x, int64_t rows, int64_t stride,
                             int64_t count, uint8_t* out) {
  constexpr int64_t kWidth = 4 * kLanes;
  const auto entries_in_half = [](__m512i indices, __m512i first, __m512i second) HWY_ATTR {
    asm("vpermi2b %2, %1, %0" : "+v"(indices) : "v"(first), "v"(second));
    return indices;
  };
  const __m512i quarters[] = {_mm512_loadu_si512(table), _mm512_loadu_si512(table + kWidth),
                              _mm512_loadu_si512(table + 2 * kWidth), _mm512_loadu_si512(table + 3 * kWidth)};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < count; i += kWidth) {
      const __mmask64 in_row = _bzhi_u64(~uint64_t{0}, std::min(kWidth, count - i));
      const __m512i bytes = _mm512_maskz_loadu_epi8(in_row, x + row * stride + i);
      const __m512i lower = entries_in_half(bytes, quarters[0], quarters[1]);
      const __m512i upper = entries_in_half(bytes, quarters[2], quarters[3]);
      const __m512i found = _mm512_mask_blend_epi8(_mm512_movepi8_mask(bytes), lower, upper);
      _mm512_mask_storeu_epi8(out + row * stride + i, in_row, found);
    }
  }
}

#endif

void look_up(const uint8_t* table, const uint8_t* x, int64_t rows, int64_t stride, int64_t count,
             uint8_t* out) {
  if (stride == count) count *= std::exchange(rows, 1);
#if HWY_TARGET == HWY_AVX3
  if (processor_has(Extension::kAvx512Vbmi))
    return look_up_by_permutations(table, x, rows, stride, count, out);
#endif
#if HWY_TARGET <= HWY_AVX2
  const ShuffleTable shuffles(table);
#endif
  for (int64_t start = 0; rows > 0; --rows) {
    int64_t i = 0;
#if HWY_TARGET <= HWY_AVX2
    for (; i + ShuffleTable::kWidth <= count; i += ShuffleTable::kWidth)
      shuffles.look_up(x + start + i, out + start + i);
#endif
    for (; i < count; ++i) out[start + i] = table[x[start + i]];
    start += stride;
  }
}

// The indices are made by vectors, which leaves a load and a store for each byte.
void look_up_pairs(const uint8_t* table, const uint8_t* a, const uint8_t* b, int64_t count, uint8_t* out) {
  constexpr int64_t kChunk = 256;
  int32_t indices[kChunk];
  int64_t first = 0;
  for (; first + kChunk <= count; first += kChunk) {
    for (int64_t i = 0; i < kChunk; i += kLanes) {
      const IntVec rows = hn::PromoteTo(kInts, AllLanes::load(a + first + i));
      const IntVec columns = hn::PromoteTo(kInts, AllLanes::load(b + first + i));
      AllLanes::store(hn::ShiftLeft<8>(rows) + columns, indices + i);
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < kChunk; ++i) out[first + i] = table[indices[i]];
  }
  for (; first < count; ++first) out[first] = table[256 * a[first] + b[first]];
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
