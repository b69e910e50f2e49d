// Kernels that combine elements along axes. Each has one fixed order, so runs repeat to the bit.

template <int kRank>
struct Walk {
  Sizes<kRank> sizes;
  Ints<kRank> strides;
  int offset(int position) const { return offset_of(locate(position, sizes), strides); }
};

/// How a block's threads share its results. Neighbours go along whichever axis is dense.
struct Sharing {
  int parts, part_shift, result_shift;
};

/// `sizes` are the pieces and the results. Each result is cut into pieces of `piece` elements, which
/// `load(offset, index)` turns into states, and `store(position, state)` takes what they add up to.
template <class State, int kKept, int kReduced, class Load, class Combine, class Store>
void reduce(Sizes<2> sizes, Walk<kKept> kept, Walk<kReduced> reduced, int count, int piece, Sharing sharing,
            State state, const Load& load, const Combine& combine, const Store& store) {
  __shared__ State states[kThreads];
  const int per_block = kThreads / sharing.parts, thread = threadIdx.x;
  const int part = thread >> sharing.part_shift & (sharing.parts - 1);
  const int position = blockIdx.x * per_block + (thread >> sharing.result_shift & (per_block - 1));
  const bool is_real = position < sizes[0].value * sizes[1].value;
  if (is_real) {
    const Ints<2> at = locate(position, sizes);
    const int base = kept.offset(at[1]), end = op_min(count, (at[0] + 1) * piece);
#pragma unroll 4
    for (int i = at[0] * piece + part; i < end; i += sharing.parts)
      state = combine(state, load(base + reduced.offset(i), i));
  }
  for (int half = sharing.parts / 2; half > 0; half /= 2) {
    if (part >= half && part < 2 * half) states[thread] = state;
    __syncthreads();
    if (part < half) state = combine(state, states[thread + (half << sharing.part_shift)]);
  }
  if (is_real && part == 0) store(position, state);
}

template <class T>
struct Leader {
  T value;
  /// Negative before the first element.
  int index;
};

/// The first NaN wins.
template <bool kSmallest, bool kLastOfEquals, class T>
Leader<T> lead(Leader<T> a, Leader<T> b) {
  if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
  const Leader<T> first = a.index < b.index ? a : b, last = a.index < b.index ? b : a;
  const bool overtakes = (kSmallest ? last.value < first.value : last.value > first.value) ||
                         (last.value != last.value && first.value == first.value) ||
                         (kLastOfEquals && last.value == first.value);
  return overtakes ? last : first;
}

/// A thread for each line. `sizes` are what comes before and after the axis.
template <class Wide, class T, class Combine>
void cumulate(int line, const T* x, T* y, Sizes<2> sizes, int count, const Combine& combine) {
  const Ints<2> at = locate(line, sizes);
  Wide total = 0;
  for (int i = 0; i < count; ++i) {
    const int offset = (at[0] * count + i) * sizes[1].value + at[1];
    total = i == 0 ? convert<Wide>(x[offset]) : combine(total, convert<Wide>(x[offset]));
    y[offset] = convert<T>(total);
  }
}

template <class T>
void resample(int position, const T* x, const Int64* indices, const T* weights, T* y, Sizes<3> sizes,
              int size, int taps, Reporter reporter) {
  const Ints<3> at = locate(position, sizes);
  T sum = 0;
  for (int tap = at[1] * taps; tap < (at[1] + 1) * taps; ++tap) {
    const int offset = (at[0] * size + reporter.checked_index(indices[tap], size)) * sizes[2].value + at[2];
    if (weights[tap] != 0) sum = fma(weights[tap], x[offset], sum);
  }
  y[position] = sum;
}
