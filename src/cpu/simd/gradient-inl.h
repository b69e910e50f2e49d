// The loops of the backward pass that the forward one has no use for.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors>
void outer_tile(const OuterBlock& block, int64_t row) {
  const Part last = {(block.columns - 1) % kLanes + 1};
  const int64_t stride = block.out_stride, first = block.first + row;
  float* const out = block.out + row * stride;
  Vec sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] = splat(0);
    __builtin_prefetch(out + i / kVectors * stride + i % kVectors * kLanes, 1);
  }
  const float* panel = block.panel;
#pragma GCC unroll 2
  for (const float *const *pixel = block.pixels, *const *end = pixel + block.count; pixel != end;
       ++pixel, panel += kPanelWidth) {
    const float* rows[kRows];
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) rows[r] = *pixel + first + r;
    accumulate<Floats>(rows, 0, panel, sums);
  }
  const auto finish = [&](Vec sum, float* at, auto lanes)
                          HWY_ATTR { lanes.store(block.adds ? sum + lanes.load(at) : sum, at); };
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors, v = i % kVectors;
    float* const at = out + r * stride + v * kLanes;
    v < kVectors - 1 || last.count == kLanes ? finish(sums[r][v], at, Whole()) : finish(sums[r][v], at, last);
  }
}

template <int... kIndex>
constexpr auto outer_tiles(std::integer_sequence<int, kIndex...>) {
  return std::array{&outer_tile<kIndex % kTileRows + 1, kIndex / kTileRows + 1>...};
}

void outer(const OuterBlock& block) {
  static constexpr auto kTiles = outer_tiles(std::make_integer_sequence<int, kTileRows * kPanelVectors>());
  for (int64_t row = 0; row < block.rows; row += kTileRows)
    kTiles[(block.columns - 1) / kLanes * kTileRows + std::min(kTileRows, block.rows - row) - 1](block, row);
}

template <int kCount>
void correlate_taps(const float* const* pixels, int64_t taps, const float* gradient, int64_t count,
                    int64_t channels, float* out) {
  for_each_vector(channels, [&](int64_t c, auto lanes) HWY_ATTR {
    Vec sums[kCount];
#pragma GCC unroll 9
    for (int t = 0; t < kCount; ++t) sums[t] = splat(0);
    for (int64_t k = 0; k < count; ++k) {
      const Vec g = lanes.load(gradient + k * channels + c);
#pragma GCC unroll 9
      for (int t = 0; t < kCount; ++t) add_product(sums[t], lanes.load(pixels[k * taps + t] + c), g);
    }
#pragma GCC unroll 9
    for (int t = 0; t < kCount; ++t)
      lanes.store(lanes.load(out + t * channels + c) + sums[t], out + t * channels + c);
  });
}

void correlate(const float* const* pixels, int64_t taps, const float* gradient, int64_t count,
               int64_t channels, float* out) {
  for (int64_t tap = 0, group = 0; tap < taps; tap += group) {
    group = taps - tap >= 9 ? 9 : taps - tap >= 3 ? 3 : 1;
    (group == 9   ? correlate_taps<9>
     : group == 3 ? correlate_taps<3>
                  : correlate_taps<1>)(pixels + tap, taps, gradient, count, channels, out + tap * channels);
  }
}

void column_sums(const std::array<const float*, 4>& operands, int64_t rows, int64_t columns, float* out) {
  const float *a = operands[0], *b = operands[1];
  // The rows are read across, which the processor does not foresee.
  const int64_t size = rows * columns;
  int64_t ahead = size;
  for_each_vector(columns, [&](int64_t c, auto lanes) HWY_ATTR {
    const Vec a_centre = lanes.load(operands[2] + c), b_centre = lanes.load(operands[3] + c);
    Vec sum = splat(0), products = sum;
    for (int64_t at = c; at < size; at += columns, ahead += kLanes) {
      __builtin_prefetch(a + ahead), __builtin_prefetch(b + ahead);
      const Vec centred = lanes.load(a + at) - a_centre;
      sum += centred, products = hn::MulAdd(centred, lanes.load(b + at) - b_centre, products);
    }
    lanes.store(lanes.load(out + c) + sum, out + c);
    lanes.store(lanes.load(out + columns + c) + products, out + columns + c);
  });
}

void winners(const float* const* taps, int64_t tap_count, int64_t channels, float* out) {
  for_each_vector(channels, [&](int64_t c, auto lanes) HWY_ATTR {
    Vec best = splat(-INFINITY), winner = splat(0), number = winner;
    for (int64_t t = 0; t < tap_count; ++t, number += splat(1)) {
      const Vec x = lanes.load(taps[t] + c);
      winner = hn::IfThenElse(hn::Gt(x, best), number, winner), best = larger(x, best);
    }
    lanes.store(winner, out + c);
  });
}

void spread(const SpreadRow& given) {
  const SpreadRow row = given;
  for (int64_t i = 0; i < row.count; ++i) {
    float* const out = row.out + i * row.out_stride;
    const int64_t at = i * row.channels;
    for_each_vector(row.channels, [&](int64_t c, auto lanes) HWY_ATTR {
      const Vec x = lanes.load(row.x + at + c);
      const Vec term = row.winners != nullptr
                           ? hn::IfThenElseZero(hn::Eq(lanes.load(row.winners + at + c), splat(row.tap)), x)
                           : x * lanes.load(row.weights + c);
      lanes.store(lanes.load(out + c) + term, out + c);
    });
  }
}

void noise(const std::array<uint32_t, 2>& keys, int64_t first, int64_t count, float* out) {
  const hn::RebindToUnsigned<Tag> tag;
  const auto all = [&](uint32_t word) HWY_ATTR { return hn::Set(tag, word); };
  const auto start = hn::Iota(tag, static_cast<uint32_t>(first));
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    auto bits = (start + all(static_cast<uint32_t>(i))) * all(ir::kNoiseFactors[0]) + all(keys[0]);
    bits = (bits ^ hn::ShiftRight<16>(bits)) * all(ir::kNoiseFactors[1]) + all(keys[1]);
    bits = (bits ^ hn::ShiftRight<15>(bits)) * all(ir::kNoiseFactors[2]);
    lanes.store(hn::ConvertTo(kTag, hn::BitCast(Words(), hn::ShiftRight<8>(bits))) * splat(0x1p-24F),
                out + i);
  });
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
