// Products of a few rows, for attention and recurrent cells. The fewer the rows, the wider the tile, so that
// there are always enough independent sums. Each sum has the order that the float32 product kernel gives it.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Adds column `k` of `left` times the vectors `load_right(v)`.
template <int kRows, int kVectors, class Load>
HWY_INLINE void add_outer_product(const float* const (&left)[kRows], int64_t k, const Load& load_right,
                                  Vec (&sums)[kRows][kVectors]) {
  // The shorter side stays in registers.
  if constexpr (kRows < kVectors) {
    Vec factors[kRows];
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) factors[r] = splat(left[r][k]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const Vec right = load_right(v);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) add_product(sums[r][v], factors[r], right);
    }
  } else {
    Vec right[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) right[v] = load_right(v);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = splat(left[r][k]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], factor, right[v]);
    }
  }
}

// The tile that starts at `column`. Only a tile of one vector may be partial.
template <int kRows, int kVectors, bool kPrefetches, class Right, class Lanes>
HWY_INLINE void multiply_small_tile(const SmallProductOf<Right>& p, int64_t column, Lanes lanes) {
  const int panel_shift = std::countr_zero(static_cast<uint64_t>(p.panel_width));
  const int64_t right_stride = p.right_stride;
  const int64_t out_stride = p.out_stride;
  float* const out = p.out + column;
  const float* left[kRows];
  const Right* columns[kVectors];
  Vec sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const int64_t at = column + v * kLanes;
    columns[v] = p.right + (at >> panel_shift) * p.panel_stride + (at & (p.panel_width - 1));
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    left[r] = p.left + r * p.left_stride;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      sums[r][v] = p.accumulates ? lanes.load(out + r * out_stride + v * kLanes) : splat(0);
  }
  const int64_t depth = p.depth;
  const int64_t distance = p.prefetch_distance;
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k) {
    if constexpr (kPrefetches) {
      // Where `right` comes in short runs, as from a cache's pages, fetching to L1 reaches two thirds of this
      // speed.
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; v += kLineFloats * sizeof(float) / (kLanes * sizeof(Right)))
        prefetch_to_l2(columns[v] + k * right_stride + distance);
    }
    const auto load_right = [&](int v) HWY_ATTR HR_INLINE_LAMBDA {
      if constexpr (std::is_same_v<Right, float>) {
        return lanes.load(columns[v] + k * right_stride);
      } else {
        return from_float16(lanes.load(columns[v] + k * right_stride));
      }
    };
    add_outer_product(left, k, load_right, sums);
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) lanes.store(sums[r][v], out + r * out_stride + v * kLanes);
  }
}

// Takes tiles of this width while they fit, and then narrower ones.
template <int kRows, int kVectors, class Right>
void multiply_small_tiles(const SmallProductOf<Right>& p, int64_t column) {
  for (; column + kVectors * kLanes <= p.columns; column += kVectors * kLanes) {
    if (kVectors > 1 && p.prefetch_distance != 0) {
      multiply_small_tile<kRows, kVectors, true>(p, column, AllLanes());
    } else {
      multiply_small_tile<kRows, kVectors, false>(p, column, AllLanes());
    }
  }
  if (column == p.columns) return;
  if constexpr (kVectors > 1) {
    multiply_small_tiles<kRows, kVectors / 2>(p, column);
  } else if constexpr (kLanes > 1) {
    multiply_small_tile<kRows, 1, false>(p, column, FirstLanes{p.columns - column});
  }
}

template <class Right>
void small_product(const SmallProductOf<Right>& p) {
  // 16 registers hold 12 sums, and 32 hold 24.
  constexpr int kNarrow = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
  switch (p.rows) {
    case 1: return multiply_small_tiles<1, 8>(p, 0);
    case 2: return multiply_small_tiles<2, 4>(p, 0);
    case 3: return multiply_small_tiles<3, 4>(p, 0);
    case 4: return multiply_small_tiles<4, kNarrow>(p, 0);
    case 5: return multiply_small_tiles<5, kNarrow>(p, 0);
    default: return multiply_small_tiles<SmallProduct::kMaxRows, kNarrow>(p, 0);
  }
}

#if HWY_TARGET == HWY_SCALAR
int64_t small_product_by_columns(const SmallProduct&) { return 0; }
#else
// Each block of four lanes comes from four columns further on.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* at, int64_t stride) {
  constexpr int64_t kCount = hn::MaxLanes(Tag());
  if constexpr (kCount == 4) {
    return hn::LoadU(tag, at);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, at + kCount / 2 * stride, stride), load_quads(half, at, stride));
  }
}

// Four neighbouring rows of a vector of columns, each of which is one run of memory.
HWY_INLINE void load_transposed(const float* at, int64_t stride, Vec (&rows)[4]) {
  const hn::Repartition<uint64_t, FloatTag> pairs;
  const Vec a = load_quads(kFloats, at, stride);
  const Vec b = load_quads(kFloats, at + stride, stride);
  const Vec c = load_quads(kFloats, at + 2 * stride, stride);
  const Vec d = load_quads(kFloats, at + 3 * stride, stride);
  const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(kFloats, a, b));
  const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, a, b));
  const auto cd_low = hn::BitCast(pairs, hn::InterleaveLower(kFloats, c, d));
  const auto cd_high = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, c, d));
  rows[0] = hn::BitCast(kFloats, hn::InterleaveLower(pairs, ab_low, cd_low));
  rows[1] = hn::BitCast(kFloats, hn::InterleaveUpper(pairs, ab_low, cd_low));
  rows[2] = hn::BitCast(kFloats, hn::InterleaveLower(pairs, ab_high, cd_high));
  rows[3] = hn::BitCast(kFloats, hn::InterleaveUpper(pairs, ab_high, cd_high));
}

// Gives the columns that it has done.
template <int kRows, int kVectors>
int64_t multiply_by_columns(const SmallProduct& p) {
  constexpr int64_t kColumns = kVectors * kLanes;
  const int64_t depth = p.depth;
  const int64_t stride = p.right_stride;
  const int64_t left_stride = p.left_stride;
  const float* const left = p.left;
  int64_t column = 0;
  for (; column + kColumns <= p.columns; column += kColumns) {
    const float* const right = p.right + column * stride;
    const float* const ahead = right + p.prefetch_distance;
    Vec sums[kRows][kVectors];
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
    for (int64_t k = 0; k < depth; k += 4) {
      // Four rounds use a line of each column, so each fetches one for a quarter of them.
      const float* const lines = ahead + (k >> 2 & 3) * (kColumns / 4) * stride + (k & -kLineFloats);
#pragma GCC unroll 8
      for (int i = 0; i < kColumns / 4; ++i) prefetch_to_l1(lines + i * stride);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        Vec rows[4];
        load_transposed(right + v * kLanes * stride + k, stride, rows);
#pragma GCC unroll 24
        for (int i = 0; i < 4 * kRows; ++i)
          add_product(sums[i % kRows][v], splat(left[i % kRows * left_stride + k + i / kRows]),
                      rows[i / kRows]);
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kVectors; ++i)
      AllLanes::store(sums[i / kVectors][i % kVectors],
                      p.out + i / kVectors * p.out_stride + column + i % kVectors * kLanes);
  }
  return column;
}

int64_t small_product_by_columns(const SmallProduct& p) {
  if (p.depth % 4 != 0) return 0;
  switch (p.rows) {
    case 1: return multiply_by_columns<1, 2>(p);
    case 2: return multiply_by_columns<2, 2>(p);
    case 3: return multiply_by_columns<3, 1>(p);
    case 4: return multiply_by_columns<4, 1>(p);
    case 5: return multiply_by_columns<5, 1>(p);
    default: return multiply_by_columns<SmallProduct::kMaxRows, 1>(p);
  }
}
#endif

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
