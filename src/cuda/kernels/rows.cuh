// Kernels over the last axis. A thread writes only what it alone has read, so y may be x.

/// A thread's share of a row, which `1 << shift` threads work on. Those past the last row get nothing to
/// do, but join in the sums.
template <int kLanes>
struct Row {
  int threads;
  /// The row's offset.
  int start;
  /// The thread's first column, and the row's end.
  int first;
  int end;

  Row(int rows, int count, int shift) : threads(1 << shift) {
    const int row = blockIdx.x * (kThreads >> shift) + (threadIdx.x >> shift);
    start = row < rows ? row * count : 0;
    end = row < rows ? count : 0;
    first = (threadIdx.x & (threads - 1)) * kLanes;
  }

  template <class T, class Visit>
  void for_each(const T* x, const Visit& visit) const {
#pragma unroll 2
    for (int column = first; column < end; column += threads * kLanes)
      visit(column, read<kLanes>(x + start + column));
  }

  /// Every thread of the row gets the result.
  template <class T, class Term, class Combine>
  T reduce(const T* x, T result, const Term& term, const Combine& combine) const {
    for_each(x, [&](int, const Pack<T, kLanes>& values) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) result = combine(result, term(values.lane[lane]));
    });
    for (int half = op_min(threads, 32) / 2; half > 0; half /= 2)
      result = combine(result, __shfl_xor_sync(~0U, result, half));
    if (threads <= 32) return result;
    __shared__ T of_warp[kThreads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = result;
    __syncthreads();
    const T* of_row = of_warp + (threadIdx.x & -threads) / 32;
    result = of_row[0];
    for (int warp = 1; warp < threads / 32; ++warp) result = combine(result, of_row[warp]);
    return result;
  }

  template <class T, class Term>
  T sum(const T* x, const Term& term) const {
    return reduce(x, T(0), term, [](T a, T b) { return a + b; });
  }
};

template <bool kLog, int kLanes, class T>
void softmax(Row<kLanes> row, const T* x, T* y) {
  const T maximum = row.reduce(
      x, T(-infinity()), [](T value) { return value; }, [](T a, T b) { return a > b ? a : b; });
  T total = 0;
  if constexpr (kLog) {
    // The sum less 1, so that a logarithm near 0 keeps its digits.
    const T ties = row.sum(x, [&](T value) { return T(value == maximum); });
    total = log1p(ties - 1 +
                  row.sum(x, [&](T value) { return value - maximum == 0 ? 0 : exp(value - maximum); }));
  } else {
    total = row.sum(x, [&](T value) { return exp(value - maximum); });
  }
  row.for_each(x, [&](int column, const Pack<T, kLanes>& values) {
    write(y + row.start + column, make_pack<kLanes>([&](int lane) {
            const T shifted = values.lane[lane] - maximum;
            return kLog ? shifted - total : exp(shifted) / total;
          }));
  });
}

template <bool kCentres, int kLanes, class T>
void layer_norm(Row<kLanes> row, const T* x, const T* scale, const T* shift, T* y, float epsilon) {
  T mean = 0;
  if constexpr (kCentres) mean = row.sum(x, [](T value) { return value; }) / row.end;
  const T squares = row.sum(x, [&](T value) { return (value - mean) * (value - mean); });
  const T factor = 1 / sqrt(squares / row.end + epsilon);
  row.for_each(x, [&](int column, const Pack<T, kLanes>& values) {
    const Pack<T, kLanes> scales = read<kLanes>(scale + column);
    const Pack<T, kLanes> shifts = read<kLanes>(shift + column);
    write(y + row.start + column, make_pack<kLanes>([&](int lane) {
            return fma((values.lane[lane] - mean) * factor, scales.lane[lane], shifts.lane[lane]);
          }));
  });
}
