namespace hr::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWord = 4;

#if HWY_TARGET != HWY_SCALAR
// Strides are in bytes.
HWY_INLINE void transpose_4x4(const uint8_t* source, int64_t source_stride, uint8_t* target,
                              int64_t target_stride) {
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint32_t> words;
  const hn::Full128<uint64_t> pairs;
  const auto load = [&](int i)
                        HWY_ATTR { return hn::BitCast(words, hn::LoadU(bytes, source + i * source_stride)); };
  const auto store = [&](auto row, int i)
                         HWY_ATTR { hn::StoreU(hn::BitCast(bytes, row), bytes, target + i * target_stride); };
  const auto a = load(0), b = load(1), c = load(2), d = load(3);
  const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(words, a, b)),
             ab_high = hn::BitCast(pairs, hn::InterleaveUpper(words, a, b));
  const auto cd_low = hn::BitCast(pairs, hn::InterleaveLower(words, c, d)),
             cd_high = hn::BitCast(pairs, hn::InterleaveUpper(words, c, d));
  store(hn::InterleaveLower(pairs, ab_low, cd_low), 0);
  store(hn::InterleaveUpper(pairs, ab_low, cd_low), 1);
  store(hn::InterleaveLower(pairs, ab_high, cd_high), 2);
  store(hn::InterleaveUpper(pairs, ab_high, cd_high), 3);
}
#endif

void transpose(const void* source, const Grid& grid, void* target) {
  const auto* from = static_cast<const uint8_t*>(source);
  auto* to = static_cast<uint8_t*>(target);
  const int64_t from_stride = grid.source_column_stride * kWord, to_stride = grid.target_row_stride * kWord;
  const int64_t rows = grid.rows, columns = grid.columns;
  // Sixteen columns at a time: each target row gets a whole cache line.
  for (int64_t first = 0; first < columns; first += 16) {
    const int64_t end = std::min(first + 16, columns);
    int64_t done_rows = 0, done_columns = first;
#if HWY_TARGET != HWY_SCALAR
    done_rows = rows / 4 * 4, done_columns = end / 4 * 4;
    for (int64_t r = 0; r < done_rows; r += 4) {
      for (int64_t c = first; c < done_columns; c += 4) {
        transpose_4x4(from + c * from_stride + r * kWord, from_stride, to + r * to_stride + c * kWord,
                      to_stride);
      }
    }
#endif
    for (int64_t c = first; c < end; ++c) {
      for (int64_t r = c < done_columns ? done_rows : 0; r < rows; ++r) {
        std::memcpy(to + r * to_stride + c * kWord, from + c * from_stride + r * kWord, kWord);
      }
    }
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
