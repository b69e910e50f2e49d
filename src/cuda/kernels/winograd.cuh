// Winograd's transforms for tiles of 4 by 4, with the points of plan/winograd_weights.cc. A thread takes
// one channel of one tile. `sizes` are the batch, the tiles down and across, and the channels.

constexpr float kRoot = 1.41421356F, kHalfRoot = 0.707106781F;

inline List<float, 6> to_points(const List<float, 6>& d) {
  const float near_even = fma(d[2], -2.0F, d[4]), near_odd = fma(d[1], -2.0F, d[3]);
  const float far_even = fma(d[2], -0.5F, d[4]), far_odd = fma(d[1], -0.5F, d[3]);
  return {{fma(d[2], -2.5F, d[0] + d[4]), fma(near_odd, kHalfRoot, near_even),
           fma(near_odd, -kHalfRoot, near_even), fma(far_odd, kRoot, far_even),
           fma(far_odd, -kRoot, far_even), fma(d[3], -2.5F, d[1] + d[5])}};
}

inline List<float, 4> from_points(const List<float, 6>& m) {
  const float near_even = m[1] + m[2], near_odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  return {{m[0] + near_even + far_even, fma(far_odd, kRoot, near_odd * kHalfRoot),
           fma(far_even, 2.0F, near_even * 0.5F),
           fma(far_odd, 2 * kRoot, fma(near_odd, kHalfRoot / 2, m[5]))}};
}

/// Applies `transform` down the columns of a square, and then along its rows.
template <int kTo, class Load, class Transform, class Store>
void both_ways(const Load& load, const Transform& transform, const Store& store) {
  List<float, kTo> columns[6];
  List<float, 6> line;
#pragma unroll
  for (int x = 0; x < 6; ++x) {
#pragma unroll
    for (int y = 0; y < 6; ++y) line.item[y] = load(y, x);
    columns[x] = transform(line);
  }
#pragma unroll
  for (int y = 0; y < kTo; ++y) {
#pragma unroll
    for (int x = 0; x < 6; ++x) line.item[x] = columns[x][y];
    const List<float, kTo> made = transform(line);
#pragma unroll
    for (int x = 0; x < kTo; ++x) store(y, x, made[x]);
  }
}

/// `points` is [36, count].
inline void winograd_input(int index, const float* image, float* points, int count, Sizes<4> sizes,
                           Ints<2> extent, Ints<2> before) {
  const Ints<4> at = locate(index, sizes);
  const auto load = [&](int y, int x) {
    y += 4 * at[1] - before[0], x += 4 * at[2] - before[1];
    const bool is_inside = y >= 0 && y < extent[0] && x >= 0 && x < extent[1];
    return is_inside ? image[((at[0] * extent[0] + y) * extent[1] + x) * sizes[3].value + at[3]] : 0;
  };
  both_ways<6>(load, to_points,
               [&](int y, int x, float value) { points[(y * 6 + x) * count + index] = value; });
}

template <class Finish>
void winograd_output(int index, const float* points, int count, Sizes<4> sizes, Ints<2> extent,
                     const Finish& finish) {
  const Ints<4> at = locate(index, sizes);
  const auto store = [&](int y, int x, float value) {
    y += 4 * at[1], x += 4 * at[2];
    if (y < extent[0] && x < extent[1])
      finish.store(((at[0] * extent[0] + y) * extent[1] + x) * sizes[3].value + at[3], at[3],
                   Pack<float, 1>{{value}});
  };
  both_ways<4>([&](int y, int x) { return points[(y * 6 + x) * count + index]; }, from_points, store);
}
