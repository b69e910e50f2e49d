// Winograd's transforms for tiles of 4 by 4, with the points of plan/winograd_weights.cc. A thread takes
// one channel of one tile. `sizes` are the batch, the tiles down and across, and the channels.

constexpr float kSqrt2 = 1.41421356F;
constexpr float kHalfSqrt2 = 0.707106781F;

inline List<float, 6> to_points(const List<float, 6>& d) {
  const float near_even = fma(d[2], -2.0F, d[4]);
  const float near_odd = fma(d[1], -2.0F, d[3]);
  const float far_even = fma(d[2], -0.5F, d[4]);
  const float far_odd = fma(d[1], -0.5F, d[3]);
  return {{fma(d[2], -2.5F, d[0] + d[4]), fma(near_odd, kHalfSqrt2, near_even),
           fma(near_odd, -kHalfSqrt2, near_even), fma(far_odd, kSqrt2, far_even),
           fma(far_odd, -kSqrt2, far_even), fma(d[3], -2.5F, d[1] + d[5])}};
}

inline List<float, 4> from_points(const List<float, 6>& m) {
  const float near_even = m[1] + m[2];
  const float near_odd = m[1] - m[2];
  const float far_even = m[3] + m[4];
  const float far_odd = m[3] - m[4];
  return {{m[0] + near_even + far_even, fma(far_odd, kSqrt2, near_odd * kHalfSqrt2),
           fma(far_even, 2.0F, near_even * 0.5F),
           fma(far_odd, 2 * kSqrt2, fma(near_odd, kHalfSqrt2 / 2, m[5]))}};
}

/// Applies `transform` down the columns of a square, and then along its rows.
template <int kTo, class Load, class Transform, class Store>
void transform_tile(const Load& load, const Transform& transform, const Store& store) {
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
    y += 4 * at[1] - before[0];
    x += 4 * at[2] - before[1];
    const bool is_inside = y >= 0 && y < extent[0] && x >= 0 && x < extent[1];
    return is_inside ? image[((at[0] * extent[0] + y) * extent[1] + x) * sizes[3].value + at[3]] : 0;
  };
  transform_tile<6>(load, to_points,
                    [&](int y, int x, float value) { points[(y * 6 + x) * count + index] = value; });
}

inline void pixel_energy(int index, const float* image, int channels, float* energies) {
  float sum = 0;
  for (int c = index * channels; c < (index + 1) * channels; ++c) sum = fma(image[c], image[c], sum);
  energies[index] = sum;
}

/// For the tiles that are summed directly, as plan/winograd_weights.h explains.
struct DirectConvolution {
  const float* image;
  /// For each pixel, the sum of its channels' squares.
  const float* energies;
  const float* taps;
  int channels;
  Ints<2> extent, before;
  float most_uneven;

  /// The number of a tile's pixel, or -1 in the padding.
  int pixel(const Ints<4>& at, int y, int x) const {
    y += 4 * at[1] - before[0];
    x += 4 * at[2] - before[1];
    const bool is_inside = y >= 0 && y < extent[0] && x >= 0 && x < extent[1];
    return is_inside ? (at[0] * extent[0] + y) * extent[1] + x : -1;
  }

  bool suits_winograd(const Ints<4>& at, int rows, int columns) const {
    float squares[36];
    float total = 0;
#pragma unroll
    for (int i = 0; i < 36; ++i) {
      const int number = pixel(at, i / 6, i % 6);
      squares[i] = number < 0 ? 0 : energies[number];
      total += squares[i];
    }
    bool is_accurate = total < infinity();
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      // Without the window's largest pixel, whose weights may be zero, unless it has no other.
      float largest = 0;
      float rest = 0;
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) {
        const float energy = squares[(i / 4 + tap / 3) * 6 + i % 4 + tap % 3];
        rest += op_min(energy, largest);
        largest = op_max(energy, largest);
      }
      const float window = rest > 0 ? rest : largest;
      if (i / 4 < rows && i % 4 < columns && window < total / most_uneven) is_accurate = false;
    }
    return is_accurate;
  }

  float sum(const Ints<4>& at, int y, int x, int filters) const {
    Pack<float, 1> sums = {};
    for (int tap = 0; tap < 9; ++tap) {
      const int number = pixel(at, y + tap / 3, x + tap % 3);
      if (number >= 0)
        add_products(sums, image + number * channels, taps + tap * channels * filters + at[3], channels,
                     filters);
    }
    return sums.lane[0];
  }
};

template <class AnyEpilogue>
void winograd_output(int index, const DirectConvolution& direct, const float* points, int count,
                     Sizes<4> sizes, Ints<2> extent, const AnyEpilogue& epilogue) {
  const Ints<4> at = locate(index, sizes);
  const auto store = [&](int y, int x, float value) {
    y += 4 * at[1];
    x += 4 * at[2];
    if (y < extent[0] && x < extent[1])
      epilogue.store(((at[0] * extent[0] + y) * extent[1] + x) * sizes[3].value + at[3], at[3],
                     Pack<float, 1>{{value}});
  };
  if (!direct.suits_winograd(at, extent[0] - 4 * at[1], extent[1] - 4 * at[2])) {
    for (int i = 0; i < 16; ++i) store(i / 4, i % 4, direct.sum(at, i / 4, i % 4, sizes[3].value));
    return;
  }
  transform_tile<4>([&](int y, int x) { return points[(y * 6 + x) * count + index]; }, from_points, store);
}
