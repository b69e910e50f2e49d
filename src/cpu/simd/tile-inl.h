// The inner loop of a product: one tile of sums stays in registers while it passes over a slice of a panel.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// 16 vector registers hold 6 x 2 sums, 2 vectors of weights and 1 broadcast word. 32 hold 6 x 4 sums.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_EMU128 ? 2 : 4;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

template <class Word, class Sum>
struct TilePass {
  // [segment][kTileRows]. Words `first` to `first + depth` of each are read.
  const std::byte* const* rows;
  int64_t segments, first, depth;
  const Word* weights;
  // Weights come from far away, so each pass fetches a share of the next slice.
  const Word* prefetch;
  // The sums start from these two, either of which may be null. `addend` is laid out like `out`.
  const Sum* bias;
  const Sum* addend;
  Sum* out;
  int64_t stride;
  // The lanes in use in the last vector.
  int64_t last_lanes;
  ir::Bounds bounds;
};

template <class Dot>
using TilePassOf = TilePass<typename Dot::Word, typename Dot::Sum>;

// Adds word `k` of each row, times one row of the panel.
template <class Dot, int kRows, int kVectors, class Word, class SumVec>
HWY_INLINE void accumulate(const Word* const (&rows)[kRows], int64_t k, const Word* weights,
                           SumVec (&sums)[kRows][kVectors]) {
  VecOf<Word> right[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) right[v] = AllLanes::load(weights + v * kLanes);
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const VecOf<Word> left = hn::Set(TagOf<Word>(), rows[r][k]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) Dot::add(sums[r][v], left, right[v]);
  }
}

// The parts of a pass, for a tile of kRows by kVectors. If it is kMasked, its last vector may be partial.
template <class Dot, int kRows, int kVectors, bool kMasked>
struct TileLoop {
  using Word = typename Dot::Word;
  using Sum = typename Dot::Sum;
  using Pass = TilePassOf<Dot>;
  using Sums = VecOf<Sum>[kRows][kVectors];
  static constexpr bool kHasFloatSums = std::is_same_v<Sum, float>;

  static void run(const Pass& pass) {
    const FirstLanes last = {pass.last_lanes};
    Sums sums;
    start(pass, last, sums);
    if constexpr (kHasFloatSums) prefetch_result(pass);
    add_products(pass, sums);
    store(pass, last, sums);
  }

  static HWY_INLINE VecOf<Sum> load(const Sum* row, int v, FirstLanes last) {
    const bool is_partial = kMasked && v == kVectors - 1;
    return is_partial ? last.load(row + v * kLanes) : AllLanes::load(row + v * kLanes);
  }

  static HWY_INLINE void start(const Pass& pass, FirstLanes last, Sums& sums) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const VecOf<Sum> bias = pass.bias != nullptr ? load(pass.bias, v, last) : hn::Zero(TagOf<Sum>());
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
    }
    if (pass.addend == nullptr) return;
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] += load(pass.addend + r * pass.stride, v, last);
    }
  }

  // The lines of the result are far apart and cold, and a store that waits for one holds up the next tile.
  static HWY_INLINE void prefetch_result(const Pass& pass) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int64_t column = 0; column < kVectors * kLanes; column += kLineFloats)
        prefetch_to_write(pass.out + r * pass.stride + column);
    }
  }

  static HWY_INLINE void add_products(const Pass& pass, Sums& sums) {
    constexpr int kUnroll = 4;
    const Word* weights = pass.weights;
    const Word* prefetch = pass.prefetch;
    const int64_t end = pass.first + pass.depth;
    for (int64_t segment = 0; segment < pass.segments; ++segment) {
      const Word* rows[kRows];
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r)
        rows[r] = reinterpret_cast<const Word*>(pass.rows[segment * kTileRows + r]);

      int64_t k = pass.first;
      for (; k + kUnroll <= end; k += kUnroll) {
#pragma GCC unroll 4
        for (int64_t line = 0; line < kPanelWidth; line += kLineFloats) prefetch_to_l2(prefetch + line);
#pragma GCC unroll 4
        for (int step = 0; step < kUnroll; ++step)
          accumulate<Dot>(rows, k + step, weights + step * kPanelWidth, sums);
        weights += kUnroll * kPanelWidth;
        prefetch += kPanelWidth;
      }
#pragma GCC unroll 1
      for (; k < end; ++k) {
        accumulate<Dot>(rows, k, weights, sums);
        weights += kPanelWidth;
      }
    }
  }

  static HWY_INLINE void store(const Pass& pass, FirstLanes last, const Sums& sums) {
    // These are read once, since a store could change `pass` as far as the compiler knows.
    [[maybe_unused]] const Vec low = splat(pass.bounds.low);
    [[maybe_unused]] const Vec high = splat(pass.bounds.high);
    Sum* const out = pass.out;
    const int64_t stride = pass.stride;
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        VecOf<Sum> result = sums[r][v];
        if constexpr (kHasFloatSums) result = clamp(result, low, high);
        if (kMasked && v == kVectors - 1) {
          last.store(result, out + r * stride + v * kLanes);
        } else {
          AllLanes::store(result, out + r * stride + v * kLanes);
        }
      }
    }
  }
};

template <class Dot>
using TileFunction = void (*)(const TilePassOf<Dot>& pass);

// The loops of one width, by the number of rows less one.
template <class Dot>
using TileFunctions = std::array<TileFunction<Dot>, kTileRows>;

template <class Dot, int kVectors, bool kMasked, int... kRow>
constexpr TileFunctions<Dot> loops_by_rows(std::integer_sequence<int, kRow...>) {
  return {TileLoop<Dot, kRow + 1, kVectors, kMasked>::run...};
}

template <class Dot, int kVectors, bool kMasked>
constexpr TileFunctions<Dot> kTileFunctions =
    loops_by_rows<Dot, kVectors, kMasked>(std::make_integer_sequence<int, kTileRows>());

// The loops for a panel that has this many columns in use.
template <class Dot, int kVectors = kPanelVectors>
HWY_INLINE const TileFunctions<Dot>& tile_functions(int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return tile_functions<Dot, kVectors - 1>(columns);
  }
  // AVX-512's masks cost nothing. There a narrow panel always takes the masked loops, which shortens the
  // build.
  constexpr bool kAlwaysMasked = HWY_TARGET <= HWY_AVX3 && kVectors < kPanelVectors;
  constexpr bool kEverMasked = kLanes > 1;
  if (columns == kVectors * kLanes) return kTileFunctions<Dot, kVectors, kAlwaysMasked>;
  return kTileFunctions<Dot, kVectors, kEverMasked>;
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
