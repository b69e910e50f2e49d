// Tables of bytes, which stand for element-wise operations on quantised values.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

void look_up(const uint8_t* table, const uint8_t* x, int64_t count, uint8_t* out) {
  int64_t i = 0;
#if HWY_TARGET <= HWY_AVX2
  // A shuffle reads 16 entries, and gives 0 where the index has its top bit set. A saturating addition of
  // 0x70 sets that bit in every index from 16 on.
  const hn::ScalableTag<uint8_t> bytes;
  constexpr int64_t kBytesPerVector = 4 * kLanes;
  for (; i + kBytesPerVector <= count; i += kBytesPerVector) {
    auto indices = hn::LoadU(bytes, x + i);
    auto found = hn::Zero(bytes);
#pragma GCC unroll 16
    for (int first = 0; first < 256; first += 16) {
      const auto entries = hn::LoadDup128(bytes, table + first);
      found |= hn::TableLookupBytesOr0(entries, hn::SaturatedAdd(indices, hn::Set(bytes, 0x70)));
      indices -= hn::Set(bytes, 16);
    }
    hn::StoreU(found, bytes, out + i);
  }
#endif
  for (; i < count; ++i) out[i] = table[x[i]];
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
