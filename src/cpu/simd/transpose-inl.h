// Transposing elements of four bytes. They are read and written as bytes, since they may be misaligned.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kElementBytes = 4;

#if HWY_TARGET != HWY_SCALAR
// Strides are in bytes.
HWY_INLINE void transpose_4x4(const uint8_t* source, int64_t source_stride, uint8_t* target,
                              int64_t target_stride) {
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint32_t> elements;
  const hn::Full128<uint64_t> pairs;
  const auto load = [&](int i) HWY_ATTR {
    return hn::BitCast(elements, hn::LoadU(bytes, source + i * source_stride));
  };
  const auto store = [&](auto row, int i)
                         HWY_ATTR { hn::StoreU(hn::BitCast(bytes, row), bytes, target + i * target_stride); };
  const auto a = load(0);
  const auto b = load(1);
  const auto c = load(2);
  const auto d = load(3);
  const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(elements, a, b));
  const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(elements, a, b));
  const auto cd_low = hn::BitCast(pairs, hn::InterleaveLower(elements, c, d));
  const auto cd_high = hn::BitCast(pairs, hn::InterleaveUpper(elements, c, d));
  store(hn::InterleaveLower(pairs, ab_low, cd_low), 0);
  store(hn::InterleaveUpper(pairs, ab_low, cd_low), 1);
  store(hn::InterleaveLower(pairs, ab_high, cd_high), 2);
  store(hn::InterleaveUpper(pairs, ab_high, cd_high), 3);
}
#endif

void transpose(const void* source, const Grid& grid, void* target) {
  const int64_t rows = grid.rows;
  const int64_t columns = grid.columns;
  const int64_t source_stride = grid.source_column_stride * kElementBytes;
  const int64_t target_stride = grid.target_row_stride * kElementBytes;
  const auto source_at = [=](int64_t row, int64_t column) {
    return static_cast<const uint8_t*>(source) + column * source_stride + row * kElementBytes;
  };
  const auto target_at = [=](int64_t row, int64_t column) {
    return static_cast<uint8_t*>(target) + row * target_stride + column * kElementBytes;
  };
  // Each row of the target gets a whole cache line at a time.
  for (int64_t first = 0; first < columns; first += kLineFloats) {
    const int64_t end = std::min(first + kLineFloats, columns);
#if HWY_TARGET != HWY_SCALAR
    const int64_t rows_done = rows / 4 * 4;
    const int64_t columns_done = end / 4 * 4;
    for (int64_t row = 0; row < rows_done; row += 4) {
      for (int64_t column = first; column < columns_done; column += 4)
        transpose_4x4(source_at(row, column), source_stride, target_at(row, column), target_stride);
    }
#else
    const int64_t rows_done = 0;
    const int64_t columns_done = 0;
#endif
    for (int64_t column = first; column < end; ++column) {
      for (int64_t row = column < columns_done ? rows_done : 0; row < rows; ++row)
        std::memcpy(target_at(row, column), source_at(row, column), kElementBytes);
    }
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
