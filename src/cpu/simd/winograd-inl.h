// The transforms of Winograd's method. plan/winograd_weights.cc has the points that they are made from.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

constexpr float kRoot = 1.41421356F, kHalfRoot = 0.707106781F;

template <int kTile>
HWY_INLINE void to_points(const Vec (&d)[kTile + 2], Vec (&out)[kTile + 2]) {
  if constexpr (kTile == 2) {
    out[0] = d[2] - d[0], out[1] = d[2] + d[1], out[2] = d[2] - d[1], out[3] = d[3] - d[1];
  } else {
    const Vec near_even = hn::NegMulAdd(d[2], splat(2), d[4]), near_odd = hn::NegMulAdd(d[1], splat(2), d[3]);
    const Vec far_even = hn::NegMulAdd(d[2], splat(0.5F), d[4]),
              far_odd = hn::NegMulAdd(d[1], splat(0.5F), d[3]);
    out[0] = hn::NegMulAdd(d[2], splat(2.5F), d[0] + d[4]);
    out[1] = hn::MulAdd(near_odd, splat(kHalfRoot), near_even),
    out[2] = hn::NegMulAdd(near_odd, splat(kHalfRoot), near_even);
    out[3] = hn::MulAdd(far_odd, splat(kRoot), far_even),
    out[4] = hn::NegMulAdd(far_odd, splat(kRoot), far_even);
    out[5] = hn::NegMulAdd(d[3], splat(2.5F), d[1] + d[5]);
  }
}

template <int kTile>
HWY_INLINE void from_points(const Vec (&m)[kTile + 2], Vec (&out)[kTile]) {
  const Vec near_even = m[1] + m[2], near_odd = m[1] - m[2];
  if constexpr (kTile == 2) {
    out[0] = m[0] + near_even, out[1] = near_odd + m[3];
  } else {
    const Vec far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    out[1] = hn::MulAdd(far_odd, splat(kRoot), near_odd * splat(kHalfRoot));
    out[2] = hn::MulAdd(far_even, splat(2), near_even * splat(0.5F));
    out[3] = hn::MulAdd(far_odd, splat(2 * kRoot), hn::MulAdd(near_odd, splat(kHalfRoot / 2), m[5]));
  }
}

// Applies `transform` down the columns of a square, and then along its rows.
template <int kFrom, int kTo, class Load, class Transform, class Store>
HWY_INLINE void both_ways(const Load& load, const Transform& transform, const Store& store) {
  Vec columns[kFrom][kTo], line[kFrom], made[kTo];
#pragma GCC unroll 6
  for (int x = 0; x < kFrom; ++x) {
#pragma GCC unroll 6
    for (int y = 0; y < kFrom; ++y) line[y] = load(y * kFrom + x);
    transform(line, columns[x]);
  }
#pragma GCC unroll 6
  for (int y = 0; y < kTo; ++y) {
#pragma GCC unroll 6
    for (int x = 0; x < kFrom; ++x) line[x] = columns[x][y];
    transform(line, made);
#pragma GCC unroll 6
    for (int x = 0; x < kTo; ++x) store(y, x, made[x]);
  }
}

template <int kTile>
void transform_input(const float* const* pixels, int64_t channels, float* out, int64_t stride) {
  for_each_vector(channels, [&](int64_t c, auto lanes) HWY_ATTR {
    both_ways<kTile + 2, kTile + 2>([&](int i) HWY_ATTR { return lanes.load(pixels[i] + c); },
                                    [](auto& from, auto& to) HWY_ATTR { to_points<kTile>(from, to); },
                                    [&](int y, int x, Vec value) HWY_ATTR {
                                      lanes.store(value, out + (y * (kTile + 2) + x) * stride + c);
                                    });
  });
}

template <int kTile>
void transform_output(const WinogradTile tile) {
  const Finish& finish = tile.finish;
  const Vec low = splat(finish.bounds.low), high = splat(finish.bounds.high);
  for_each_vector(tile.channels, [&](int64_t c, auto lanes) HWY_ATTR {
    const Vec bias = finish.bias != nullptr ? lanes.load(finish.bias + c) : splat(0);
    both_ways<kTile + 2, kTile>(
        [&](int i) HWY_ATTR { return lanes.load(tile.points + i * tile.point_stride + c); },
        [](auto& from, auto& to) HWY_ATTR { from_points<kTile>(from, to); },
        [&](int y, int x, Vec value) HWY_ATTR {
          if (y >= tile.rows || x >= tile.columns) return;
          const int64_t at = y * tile.row_stride + x * tile.column_stride + c;
          value += finish.residual != nullptr ? bias + lanes.load(finish.residual + at) : bias;
          lanes.store(clamp(value, low, high), tile.out + at);
        });
  });
  for (int64_t y = 0; finish.activation != Op::kCast && y < tile.rows; ++y)
    activate(finish.activation, tile.out + y * tile.row_stride, tile.columns, tile.column_stride,
             tile.channels, tile.out + y * tile.row_stride);
}

void energies(const float* const* pixels, int64_t count, int64_t channels, float* out) {
  for (int64_t first = 0; first < count; first += 4) {
    const float* const four[] = {pixels[first], pixels[first + 1], pixels[first + 2], pixels[first + 3]};
    Vec sums[4] = {splat(0), splat(0), splat(0), splat(0)};
    for_each_vector(channels, [&](int64_t c, auto lanes) HWY_ATTR {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Vec x = lanes.load(four[i] + c);
        add_product(sums[i], x, x);
      }
    });
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) out[first + i] = sum_of_lanes(sums[i]);
  }
}

void winograd_input(int64_t tile, const float* const* pixels, int64_t channels, float* out, int64_t stride) {
  (tile == 2 ? transform_input<2> : transform_input<4>)(pixels, channels, out, stride);
}

void winograd_output(int64_t tile, const WinogradTile& points) {
  (tile == 2 ? transform_output<2> : transform_output<4>)(points);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
