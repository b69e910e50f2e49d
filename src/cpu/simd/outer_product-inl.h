// The sum of outer products that a weight's gradient is. It has the float32 product's tile, but the rows of
// the tile are neighbouring channels of one pixel, and the depth runs over pixels.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors>
void outer_product_tile(const OuterProductBlock& block, int64_t row) {
  const FirstLanes last = {(block.columns - 1) % kLanes + 1};
  const int64_t stride = block.out_stride;
  const int64_t first = block.first + row;
  float* const out = block.out + row * stride;
  Vec sums[kRows][kVectors];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = splat(0);
      prefetch_to_write(out + r * stride + v * kLanes);
    }
  }

  const float* panel = block.panel;
  const float* const* const end = block.pixels + block.count;
#pragma GCC unroll 2
  for (const float* const* pixel = block.pixels; pixel != end; ++pixel) {
    const float* rows[kRows];
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) rows[r] = *pixel + first + r;
    accumulate<Float32Dot>(rows, 0, panel, sums);
    panel += kPanelWidth;
  }

  const auto store = [&](Vec sum, float* at, auto lanes)
                         HWY_ATTR { lanes.store(block.accumulates ? sum + lanes.load(at) : sum, at); };
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      float* const at = out + r * stride + v * kLanes;
      if (v < kVectors - 1 || last.count == kLanes) {
        store(sums[r][v], at, AllLanes());
      } else {
        store(sums[r][v], at, last);
      }
    }
  }
}

// [vectors - 1][rows - 1]
template <int... kIndex>
constexpr auto outer_product_tiles(std::integer_sequence<int, kIndex...>) {
  return std::array{&outer_product_tile<kIndex % kTileRows + 1, kIndex / kTileRows + 1>...};
}

void outer_product(const OuterProductBlock& block) {
  static constexpr auto kTiles =
      outer_product_tiles(std::make_integer_sequence<int, kPanelVectors * kTileRows>());
  const int64_t vectors = ceil_div(block.columns, kLanes);
  for (int64_t row = 0; row < block.rows; row += kTileRows) {
    const int64_t rows = std::min(kTileRows, block.rows - row);
    kTiles[(vectors - 1) * kTileRows + rows - 1](block, row);
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
