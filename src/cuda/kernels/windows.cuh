// Pools, and the products that the libraries lack or are slow at. A thread makes `kLanes` channels.

/// Adds the bias and the residual, if there are any, and applies `activation`.
template <bool kBias, bool kResidual, class T, class Activation>
struct Epilogue {
  const T *bias, *residual;
  T* y;
  Activation activation;

  template <int kLanes>
  void store(int position, int column, Pack<T, kLanes> sums) const {
    const auto add = [&](const T* terms) {
      const Pack<T, kLanes> more = read<kLanes>(terms);
      sums = make_pack<kLanes>([&](int lane) { return op_add(sums.lane[lane], more.lane[lane]); });
    };
    if constexpr (kBias) add(bias + column);
    if constexpr (kResidual) add(residual + position);
    write(y + position, make_pack<kLanes>([&](int lane) { return activation(sums.lane[lane]); }));
  }
};

template <bool kBias, bool kResidual, class T, class Activation>
Epilogue<kBias, kResidual, T, Activation> epilogue_of(const T* bias, const T* residual, T* y,
                                                      Activation activation) {
  return {bias, residual, y, activation};
}

template <int kLanes, class AnyEpilogue>
void apply_epilogue(int index, Sizes<2> sizes, const AnyEpilogue& epilogue) {
  epilogue.store(index * kLanes, locate(index, sizes)[1] * kLanes, read<kLanes>(epilogue.y + index * kLanes));
}

template <class T>
T multiply_add(T a, T b, T sum) {
  if constexpr (kIsFloat<T>) {
    return fma(a, b, sum);
  } else {
    return op_add(op_mul(a, b), sum);
  }
}

/// sums += the `depth` values of x times as many rows of w.
template <class T, int kLanes, class X, class W>
void add_products(Pack<T, kLanes>& sums, const X* x, const W* w, int depth, int row_stride) {
#pragma unroll 4
  for (int k = 0; k < depth; ++k) {
    const Pack<W, kLanes> row = read<kLanes>(w + k * row_stride);
    sums = make_pack<kLanes>([&](int lane) {
      return multiply_add(convert<T>(x[k]), convert<T>(row.lane[lane]), sums.lane[lane]);
    });
  }
}

/// `sizes` are the batch, the rows and the packs of columns.
template <class T, int kLanes, class A, class B, class AnyEpilogue>
void matmul(int index, const A* a, const B* b, Sizes<3> sizes, int depth, const AnyEpilogue& epilogue) {
  const Ints<3> at = locate(index, sizes);
  const int columns = sizes[2].value * kLanes;
  const int column = at[2] * kLanes;
  Pack<T, kLanes> sums = {};
  add_products(sums, a + (at[0] * sizes[1].value + at[1]) * depth, b + at[0] * depth * columns + column,
               depth, columns);
  epilogue.store(index * kLanes, column, sums);
}

struct Axis {
  int input;
  int taps;
  int stride;
  int dilation;
  int before;
  int after;
};

/// Calls `visit(tap, pixel)` for the taps that fall inside the image. `at` is [batch, spatial..., channel].
template <int kAxis = 0, int kRank, class Visit>
void for_each_tap(const List<Axis, kRank>& axes, const Ints<kRank + 2>& at, const Visit& visit, int tap,
                  int pixel) {
  if constexpr (kAxis == kRank) {
    visit(tap, pixel);
  } else {
    const Axis axis = axes[kAxis];
    for (int i = 0; i < axis.taps; ++i) {
      const int from = at[kAxis + 1] * axis.stride + i * axis.dilation - axis.before;
      if (from >= 0 && from < axis.input)
        for_each_tap<kAxis + 1>(axes, at, visit, tap * axis.taps + i, pixel * axis.input + from);
    }
  }
}

enum PoolKind { kMax, kSum, kMean, kMeanWithPadding };

template <int kKind, int kLanes, class T, int kRank>
void pool(int index, const T* x, T* y, Sizes<kRank + 2> sizes, List<Axis, kRank> axes) {
  const Ints<kRank + 2> at = locate(index, sizes);
  Pack<T, kLanes> result = make_pack<kLanes>([](int) { return T(kKind == kMax ? -infinity() : 0); });
  Int64 count = 0;
  const auto add = [&](int, int pixel) {
    const Pack<T, kLanes> values =
        read<kLanes>(x + (pixel * sizes[kRank + 1].value + at[kRank + 1]) * kLanes);
    result = make_pack<kLanes>([&](int lane) {
      return kKind == kMax ? op_max(result.lane[lane], values.lane[lane])
                           : result.lane[lane] + values.lane[lane];
    });
    ++count;
  };
  for_each_tap(axes, at, add, 0, at[0]);
  if constexpr (kKind == kMeanWithPadding) {
    count = 1;
#pragma unroll
    for (int i = 0; i < kRank; ++i) {
      const int room = axes[i].input + axes[i].after + axes[i].before - at[i + 1] * axes[i].stride;
      count *= op_min(axes[i].taps, op_max(room + axes[i].dilation - 1, 0) / axes[i].dilation);
    }
  }
  write(y + index * kLanes, make_pack<kLanes>([&](int lane) {
          return kKind == kMean || kKind == kMeanWithPadding ? result.lane[lane] / count : result.lane[lane];
        }));
}

/// `depth` is the channels, and `group` the filters, of one group. `strides` are w's, for a channel and a
/// filter.
template <class T, int kLanes, bool kIsDepthwise, class X, class W, int kRank, class AnyEpilogue>
void convolve(int index, const X* x, const W* w, Sizes<kRank + 2> sizes, List<Axis, kRank> axes, int channels,
              int depth, Divisor group, Ints<2> strides, const AnyEpilogue& epilogue) {
  const Ints<kRank + 2> at = locate(index, sizes);
  const int filter = at[kRank + 1] * kLanes;
  x += kIsDepthwise ? filter : group.quotient(filter) * depth;
  w += filter * strides[1];
  Pack<T, kLanes> sums = {};
  const auto add = [&](int tap, int pixel) {
    if constexpr (kIsDepthwise) {
      const Pack<X, kLanes> values = read<kLanes>(x + pixel * channels);
      const Pack<W, kLanes> weights = read<kLanes>(w + tap * strides[0]);
      sums = make_pack<kLanes>(
          [&](int lane) { return multiply_add<T>(values.lane[lane], weights.lane[lane], sums.lane[lane]); });
    } else {
      add_products(sums, x + pixel * channels, w + tap * depth * strides[0], depth, strides[0]);
    }
  };
  for_each_tap(axes, at, add, 0, at[0]);
  epilogue.store(index * kLanes, filter, sums);
}
