// The transforms of Winograd's method. plan/winograd_weights.cc has the points that they are made from: 0 and
// +-1 for tiles of 2, and for tiles of 4 it is 0, the "near" pair +-1/sqrt(2) and the "far" pair +-sqrt(2).
namespace hr::cpu::HWY_NAMESPACE {
namespace {

constexpr float kSqrt2 = 1.41421356F;
constexpr float kHalfSqrt2 = 0.707106781F;

// From a line of pixels to its values at the points.
template <int kTile>
HWY_INLINE void to_points(const Vec (&x)[kTile + 2], Vec (&out)[kTile + 2]) {
  if constexpr (kTile == 2) {
    out[0] = x[2] - x[0];
    out[1] = x[2] + x[1];
    out[2] = x[2] - x[1];
    out[3] = x[3] - x[1];
  } else {
    const Vec near_even = hn::NegMulAdd(x[2], splat(2), x[4]);
    const Vec near_odd = hn::NegMulAdd(x[1], splat(2), x[3]);
    const Vec far_even = hn::NegMulAdd(x[2], splat(0.5F), x[4]);
    const Vec far_odd = hn::NegMulAdd(x[1], splat(0.5F), x[3]);
    out[0] = hn::NegMulAdd(x[2], splat(2.5F), x[0] + x[4]);
    out[1] = hn::MulAdd(near_odd, splat(kHalfSqrt2), near_even);
    out[2] = hn::NegMulAdd(near_odd, splat(kHalfSqrt2), near_even);
    out[3] = hn::MulAdd(far_odd, splat(kSqrt2), far_even);
    out[4] = hn::NegMulAdd(far_odd, splat(kSqrt2), far_even);
    out[5] = hn::NegMulAdd(x[3], splat(2.5F), x[1] + x[5]);
  }
}

// From the products at the points to a line of results.
template <int kTile>
HWY_INLINE void from_points(const Vec (&products)[kTile + 2], Vec (&out)[kTile]) {
  const Vec near_even = products[1] + products[2];
  const Vec near_odd = products[1] - products[2];
  if constexpr (kTile == 2) {
    out[0] = products[0] + near_even;
    out[1] = near_odd + products[3];
  } else {
    const Vec far_even = products[3] + products[4];
    const Vec far_odd = products[3] - products[4];
    out[0] = products[0] + near_even + far_even;
    out[1] = hn::MulAdd(far_odd, splat(kSqrt2), near_odd * splat(kHalfSqrt2));
    out[2] = hn::MulAdd(far_even, splat(2), near_even * splat(0.5F));
    out[3] = hn::MulAdd(far_odd, splat(2 * kSqrt2), hn::MulAdd(near_odd, splat(kHalfSqrt2 / 2), products[5]));
  }
}

// Applies `transform` down the columns of a square, and then along its rows.
template <int kFrom, int kTo, class Load, class Transform, class Store>
HWY_INLINE void transform_2d(const Load& load, const Transform& transform, const Store& store) {
  Vec line[kFrom];
  Vec columns[kFrom][kTo];
#pragma GCC unroll 6
  for (int x = 0; x < kFrom; ++x) {
#pragma GCC unroll 6
    for (int y = 0; y < kFrom; ++y) line[y] = load(y * kFrom + x);
    transform(line, columns[x]);
  }
  Vec results[kTo];
#pragma GCC unroll 6
  for (int y = 0; y < kTo; ++y) {
#pragma GCC unroll 6
    for (int x = 0; x < kFrom; ++x) line[x] = columns[x][y];
    transform(line, results);
#pragma GCC unroll 6
    for (int x = 0; x < kTo; ++x) store(y, x, results[x]);
  }
}

template <int kTile>
void transform_input(const float* const* pixels, int64_t channels, float* out, int64_t stride) {
  constexpr int kSide = kTile + 2;
  for_each_vector(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    const auto load = [&](int i) HWY_ATTR { return lanes.load(pixels[i] + channel); };
    const auto transform = [](auto& from, auto& to) HWY_ATTR { to_points<kTile>(from, to); };
    const auto store = [&](int y, int x, Vec value)
                           HWY_ATTR { lanes.store(value, out + (y * kSide + x) * stride + channel); };
    transform_2d<kSide, kSide>(load, transform, store);
  });
}

// The tile is a copy, so that no store can change it.
template <int kTile>
void transform_output(const WinogradTile tile) {
  const PostOps& post_ops = tile.post_ops;
  const auto* const residual = static_cast<const float*>(post_ops.residual);
  const Vec low = splat(post_ops.bounds.low);
  const Vec high = splat(post_ops.bounds.high);
  for_each_vector(tile.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    const Vec bias = load_or_zero(lanes, static_cast<const float*>(post_ops.bias), channel);
    const auto load = [&](int i)
                          HWY_ATTR { return lanes.load(tile.points + i * tile.point_stride + channel); };
    const auto transform = [](auto& from, auto& to) HWY_ATTR { from_points<kTile>(from, to); };
    const auto store = [&](int y, int x, Vec value) HWY_ATTR {
      if (y >= tile.rows || x >= tile.columns) return;
      const int64_t at = y * tile.row_stride + x * tile.column_stride + channel;
      value += residual != nullptr ? bias + lanes.load(residual + at) : bias;
      lanes.store(clamp(value, low, high), tile.out + at);
    };
    transform_2d<kTile + 2, kTile>(load, transform, store);
  });
  if (!post_ops.has_activation()) return;
  for (int64_t y = 0; y < tile.rows; ++y) {
    float* const row = tile.out + y * tile.row_stride;
    activate(post_ops.activation, row, tile.columns, tile.column_stride, tile.channels, row);
  }
}

void winograd_input(int64_t tile, const float* const* pixels, int64_t channels, float* out, int64_t stride) {
  const auto transform = tile == 2 ? transform_input<2> : transform_input<4>;
  transform(pixels, channels, out, stride);
}

void winograd_output(int64_t tile, const WinogradTile& points) {
  const auto transform = tile == 2 ? transform_output<2> : transform_output<4>;
  transform(points);
}

void zero_tiny_taps(float* taps, int64_t count, float fraction) {
  constexpr int64_t kTaps = 9;
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    Vec largest = splat(0);
    for (int64_t tap = 0; tap < kTaps; ++tap)
      largest = larger(hn::Abs(lanes.load(taps + tap * count + i)), largest);
    const Vec threshold = largest * splat(fraction);
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      const Vec weight = lanes.load(taps + tap * count + i);
      lanes.store(hn::IfThenZeroElse(hn::Lt(hn::Abs(weight), threshold), weight), taps + tap * count + i);
    }
  });
}

void sums_of_squares(const float* const* pixels, int64_t count, int64_t channels, float* out) {
  for (int64_t first = 0; first < count; first += 4) {
    const float* const four[] = {pixels[first], pixels[first + 1], pixels[first + 2], pixels[first + 3]};
    Vec sums[4] = {splat(0), splat(0), splat(0), splat(0)};
    for_each_vector(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Vec x = lanes.load(four[i] + channel);
        add_product(sums[i], x, x);
      }
    });
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) out[first + i] = sum_of_lanes(sums[i]);
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
