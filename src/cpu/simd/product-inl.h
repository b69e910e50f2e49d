// The one kernel behind matrix products and convolutions.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// With 16 registers: 6 x 2 sums, 2 weights and 1 broadcast. With 32: 6 x 4 sums.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
// The part of a panel that stays in L1 while every tile of the block passes over it.
constexpr int64_t kSliceDepth = (16 << 10) / (kPanelWidth * sizeof(float));
constexpr int64_t kLineFloats = 16;

// One pass of a tile over one slice of a panel.
struct Tile {
  const float* const* rows;
  int64_t segments, first, depth;
  const float* weights;
  // Weights come from far away, so each pass fetches a share of the next slice.
  const float* prefetch;
  // The sums start from these two, either of which may be null.
  const float *bias, *start;
  float* out;
  int64_t stride;
  // Lanes in use in the last vector.
  int64_t last_lanes;
  ir::Bounds bounds;
  // For a way that pairs words: whether each pair must be added one by one.
  const bool* could_overflow;
};

template <class Way, int kRows, int kVectors>
HWY_INLINE void accumulate(const float* const (&rows)[kRows], int64_t k, const float* weights,
                           Vec (&sums)[kRows][kVectors]) {
  Vec w[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) w[v] = hn::LoadU(kTag, weights + v * kLanes);
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const Vec a = splat(rows[r][k]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) Way::add(sums[r][v], a, w[v]);
  }
}

template <class Way, int kRows, int kVectors>
HWY_INLINE void accumulate_pair(const float* const (&rows)[kRows], int64_t k, const float* weights,
                                bool could_overflow, Vec (&sums)[kRows][kVectors]) {
  if (HWY_UNLIKELY(could_overflow))
    return accumulate<Way>(rows, k, weights, sums), accumulate<Way>(rows, k + 1, weights + kPanelWidth, sums);
  Vec w[2][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kVectors; ++i)
    w[i / kVectors][i % kVectors] = hn::LoadU(kTag, weights + i * kLanes);
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const Vec a = splat(rows[r][k]), next = splat(rows[r][k + 1]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) Way::add_pair(sums[r][v], a, w[0][v], next, w[1][v]);
  }
}

template <class Way, int kRows, int kVectors, bool kRagged>
void multiply_tile(const Tile& tile) {
  const Part last = {tile.last_lanes};
  const auto load = [&](const float* row, int v) HWY_ATTR {
    return kRagged && v == kVectors - 1 ? last.load(row + v * kLanes) : Whole::load(row + v * kLanes);
  };
  Vec sums[kRows][kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const Vec bias = tile.bias != nullptr ? load(tile.bias, v) : splat(0);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
  }
  if (tile.start != nullptr) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      Vec& sum = sums[i / kVectors][i % kVectors];
      const Vec start = load(tile.start + i / kVectors * tile.stride, i % kVectors);
      sum = Way::kIsInteger ? add_words(sum, start) : sum + start;
    }
  }

  // The lines of the result are far apart and cold, and a store that waits for one holds up the next tile.
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    if (!Way::kIsInteger && i % kVectors * kLanes % kLineFloats == 0)
      __builtin_prefetch(tile.out + i / kVectors * tile.stride + i % kVectors * kLanes, 1);
  }
  const float *weights = tile.weights, *prefetch = tile.prefetch;
  const int64_t end = tile.first + tile.depth;
  const bool* could_overflow = tile.could_overflow;
  for (int64_t segment = 0; segment < tile.segments; ++segment) {
    const float* rows[kRows];
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[segment * kTileRows + r];
    int64_t k = tile.first;
    for (; k + 4 <= end; k += 4, weights += 4 * kPanelWidth, prefetch += kPanelWidth) {
#pragma GCC unroll 4
      for (int64_t line = 0; line < kPanelWidth; line += kLineFloats)
        __builtin_prefetch(prefetch + line, 0, 2);
#pragma GCC unroll 4
      for (int step = 0; step < 4; step += PairsWords<Way> ? 2 : 1) {
        if constexpr (PairsWords<Way>) {
          accumulate_pair<Way>(rows, k + step, weights + step * kPanelWidth, *could_overflow++, sums);
        } else {
          accumulate<Way>(rows, k + step, weights + step * kPanelWidth, sums);
        }
      }
    }
    if constexpr (PairsWords<Way>) {
      if (k + 2 <= end)
        accumulate_pair<Way>(rows, k, weights, *could_overflow++, sums), k += 2, weights += 2 * kPanelWidth;
    }
#pragma GCC unroll 1
    for (; k < end; ++k, weights += kPanelWidth) accumulate<Way>(rows, k, weights, sums);
  }

  const Vec low = splat(tile.bounds.low), high = splat(tile.bounds.high);
  float* const out = tile.out;
  const int64_t stride = tile.stride;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors, v = i % kVectors;
    const Vec result = Way::kIsInteger ? sums[r][v] : clamp(sums[r][v], low, high);
    if (kRagged && v == kVectors - 1) {
      last.store(result, out + r * stride + v * kLanes);
    } else {
      Whole::store(result, out + r * stride + v * kLanes);
    }
  }
}

using TileFunction = void (*)(const Tile&);

template <class Way, int... kIndex>
constexpr std::array<TileFunction, sizeof...(kIndex)> tile_functions(std::integer_sequence<int, kIndex...>) {
  return {multiply_tile < Way, kIndex % kTileRows + 1, kIndex / kTileRows / 2 + 1,
          kLanes != 1 && kIndex / kTileRows % 2 == 1 > ...};
}

// The functions for a panel of this many columns, by the number of rows less one.
template <class Way>
const TileFunction* tiles_for(int64_t columns) {
  static constexpr auto kTable =
      tile_functions<Way>(std::make_integer_sequence<int, kTileRows * kPanelVectors * 2>());
  return &kTable[((columns - 1) / kLanes * 2 + (columns % kLanes != 0 ? 1 : 0)) * kTileRows];
}

// Ends each tile of a panel of integer sums, while it is in L1.
class PanelRescaler {
 public:
  PanelRescaler(const ProductBlock& block, int64_t column, int64_t columns)
      : epilogue_(*block.epilogue),
        rest_(*block.rescaled),
        size_(epilogue_.rescale.to == DType::kFloat32 ? sizeof(float) : 1) {
    rest_.columns = columns, rest_.scale += column, rest_.shift += column;
    advance(column);
    if (!epilogue_.rescale.exact) return;
    for_each_vector(columns, [&](int64_t i, auto lanes) HWY_ATTR {
      requantisers_[i / kLanes] = {*epilogue_.rescale.exact, lanes.load(rest_.scale + i),
                                   lanes.load(rest_.shift + i)};
    });
  }

  /// The lines of the next tile's result are far apart and cold.
  void prefetch() const {
    for (int64_t at = 0, row = 0; row < kTileRows; ++row, at += rest_.out_stride * size_) {
      __builtin_prefetch(static_cast<const char*>(rest_.out) + at, 1);
      if (rest_.residual != nullptr) __builtin_prefetch(static_cast<const char*>(rest_.residual) + at);
    }
  }

  HWY_NOINLINE void operator()(const float* sums, int64_t rows) {
    rest_.sums = reinterpret_cast<const int32_t*>(sums), rest_.rows = rows;
    if (epilogue_.rescale.exact) {
      for_each_vector(rest_.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        requantise_columns(rest_, requantisers_[i / kLanes], i, lanes);
      });
    } else {
      rescale(rest_, epilogue_);
    }
    advance(rows * rest_.out_stride);
    prefetch();
  }

 private:
  void advance(int64_t count) {
    rest_.out = static_cast<char*>(rest_.out) + count * size_;
    if (rest_.residual != nullptr) rest_.residual = static_cast<const char*>(rest_.residual) + count * size_;
  }

  Requantiser requantisers_[kPanelVectors];
  const ir::Epilogue& epilogue_;
  RescaledBlock rest_;
  int64_t size_;
};

// Goes on to the next tile. Sums that are done with in one slice all take the same place.
HWY_INLINE void end_tile(Tile& tile, int64_t rows, PanelRescaler* rescaler) {
  if (rescaler != nullptr) (*rescaler)(tile.out, rows);
  if (rescaler == nullptr || tile.start != nullptr) tile.out += rows * tile.stride;
  if (tile.start != nullptr) tile.start += rows * tile.stride;
}

// Takes the block over a slice of a whole panel, by a way that pairs words. Its registers hold half a tile.
template <class Way>
void multiply_slice_in_pairs(const ProductBlock& block, Tile tile, PanelRescaler* rescaler) {
  static constexpr TileFunction kFunctions[] = {multiply_tile<Way, 1, kPanelVectors, false>,
                                                multiply_tile<Way, 2, kPanelVectors, false>,
                                                multiply_tile<Way, 3, kPanelVectors, false>};
  bool could_overflow[kSliceDepth];
  bool* next = could_overflow;
  for (int64_t segment = 0; segment < tile.segments; ++segment) {
    for (int64_t k = 0; k + 2 <= tile.depth; k += 2) {
      const auto w = [&](int i) HWY_ATTR {
        return Whole::load(tile.weights + (segment * tile.depth + k) * kPanelWidth + i * kLanes);
      };
      *next++ = Way::could_overflow(w(0), w(2)) || Way::could_overflow(w(1), w(3));
    }
  }
  tile.could_overflow = could_overflow;
  const int64_t slice_floats = tile.segments * tile.depth * kPanelWidth;
  for (int64_t row = 0, pass = 0; row < block.row_count; row += Way::kRows, ++pass) {
    tile.prefetch = tile.weights + slice_floats + pass % 4 * (slice_floats / 4);
    const int64_t rows = std::min<int64_t>(Way::kRows, block.row_count - row);
    kFunctions[rows - 1](tile);
    tile.rows += pass % 2 == 0 ? Way::kRows : block.segments * kTileRows - Way::kRows;
    end_tile(tile, rows, rescaler);
  }
}

// Takes every tile of the block over the slice that `tile` describes.
template <class Way>
void multiply_slice(const ProductBlock& block, Tile tile, int64_t columns, Op activation,
                    PanelRescaler* rescaler) {
#if HWY_TARGET == HWY_AVX2
  // Few rows would not pay for looking through the weights.
  if (std::is_same_v<Way, ByteQuads> && columns == kPanelWidth && block.row_count >= 3 * kTileRows)
    return multiply_slice_in_pairs<PairedByteQuads>(block, tile, rescaler);
#endif
  const TileFunction* functions = tiles_for<Way>(columns);
  const int64_t slice_floats = tile.segments * tile.depth * kPanelWidth;
  for (int64_t row = 0, pass = 0; row < block.row_count; row += kTileRows, ++pass) {
    const int64_t rows = std::min(kTileRows, block.row_count - row);
    tile.prefetch = tile.weights + slice_floats + pass % 4 * (slice_floats / 4);
    functions[rows - 1](tile);
    if (activation != Op::kCast) activate(activation, tile.out, rows, tile.stride, columns, tile.out);
    tile.rows += block.segments * kTileRows;
    end_tile(tile, rows, rescaler);
  }
}

// By index, because a loop over references keeps the sums in memory.
float spin(int64_t rounds) {
  Vec sums[12];
#pragma GCC unroll 12
  for (int i = 0; i < 12; ++i) sums[i] = splat(0);
  const Vec one = splat(1), two = splat(2);
  for (; rounds > 0; --rounds) {
#pragma GCC unroll 12
    for (int i = 0; i < 12; ++i) add_product(sums[i], one, two);
  }
  Vec total = splat(0);
#pragma GCC unroll 12
  for (int i = 0; i < 12; ++i) total += sums[i];
  return sum_of_lanes(total);
}

template <class Way>
void product(const ProductBlock& block) {
  const Finish& finish = block.finish;
  // A slice is either several whole segments or a piece of one.
  const int64_t pieces = std::max<int64_t>(ceil_div(block.depth, kSliceDepth * 3 / 2), 1);
  const int64_t piece_depth = round_up(ceil_div(block.depth, pieces), 4);
  const int64_t segments = std::max<int64_t>(kSliceDepth / std::max<int64_t>(block.depth, 1), 1);
  const float* weights = block.weights;
  for (int64_t column = 0; column < block.columns; column += kPanelWidth) {
    const int64_t columns = std::min(kPanelWidth, block.columns - column);
    Tile tile = {.bias = finish.bias != nullptr ? finish.bias + column : nullptr,
                 .start = finish.residual != nullptr ? finish.residual + column : nullptr,
                 .out = block.rescaled != nullptr ? block.out : block.out + column,
                 .stride = block.out_stride,
                 .last_lanes = (columns - 1) % kLanes + 1};
    for (int64_t segment = 0; segment < block.segments; segment += segments) {
      tile.rows = block.rows + segment * kTileRows;
      tile.segments = std::min(segments, block.segments - segment);
      for (int64_t piece = 0; piece < pieces; ++piece) {
        const bool is_last = segment + segments >= block.segments && piece == pieces - 1;
        tile.first = std::min(piece * piece_depth, block.depth);
        tile.depth = std::min(piece_depth, block.depth - tile.first);
        tile.first += block.row_offset;
        tile.weights = weights;
        tile.bounds = is_last ? finish.bounds : ir::Bounds();
        if (Way::kIsInteger && is_last && block.rescaled != nullptr) {
          PanelRescaler rescaler(block, column, columns);
          multiply_slice<Way>(block, tile, columns, Op::kCast, &rescaler);
        } else {
          multiply_slice<Way>(block, tile, columns, is_last ? finish.activation : Op::kCast, nullptr);
        }
        weights += tile.segments * tile.depth * kPanelWidth;
        tile.bias = nullptr;
        tile.start = tile.out;
      }
    }
  }
}

bool has_exact_quads() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") != 0;
#else
  return HWY_TARGET > HWY_AVX2;
#endif
}

// Without its instruction, bfloat16 is slower than float32. The scalar target has it all the same, to show
// on any machine what it does to a model's results.
decltype(Simd::products) products() {
  decltype(Simd::products) chosen = {product<Floats>, product<Int16Pairs>, nullptr, product<ByteQuads>};
#if HWY_TARGET == HWY_AVX3
  if (has_exact_quads()) chosen[1] = product<VnniPairs>, chosen[3] = product<VnniQuads>;
  if (__builtin_cpu_supports("avx512bf16") != 0) chosen[2] = product<BFloat16Pairs>;
#elif HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  chosen[2] = product<BFloat16Pairs>;
#endif
  return chosen;
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
