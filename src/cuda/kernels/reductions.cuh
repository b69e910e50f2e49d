// Kernels that combine elements along axes. Each has one fixed order, so runs repeat to the bit.

template <int kRank>
struct StridedShape {
  Sizes<kRank> sizes;
  Ints<kRank> strides;
  int offset(int position) const { return offset_of(locate(position, sizes), strides); }
};

/// How a block's threads share its results. Neighbours go along whichever axis is dense.
struct ThreadLayout {
  /// The threads for each result.
  int parts;
  /// Where the part and the result are among the bits of a thread's index.
  int part_shift;
  int result_shift;
};

/// `sizes` are the pieces and the results. Each result is cut into pieces of `piece_size` elements, which
/// `load(offset, index)` turns into states, and `store(position, state)` takes what they add up to.
template <class State, int kKept, int kReduced, class Load, class Combine, class Store>
void reduce(Sizes<2> sizes, StridedShape<kKept> kept, StridedShape<kReduced> reduced, int count,
            int piece_size, ThreadLayout layout, State state, const Load& load, const Combine& combine,
            const Store& store) {
  __shared__ State states[kThreads];
  const int per_block = kThreads / layout.parts;
  const int thread = threadIdx.x;
  const int part = thread >> layout.part_shift & (layout.parts - 1);
  const int position = blockIdx.x * per_block + (thread >> layout.result_shift & (per_block - 1));
  const bool has_result = position < sizes[0].value * sizes[1].value;
  if (has_result) {
    const Ints<2> at = locate(position, sizes);
    const int base = kept.offset(at[1]);
    const int end = op_min(count, (at[0] + 1) * piece_size);
#pragma unroll 4
    for (int i = at[0] * piece_size + part; i < end; i += layout.parts)
      state = combine(state, load(base + reduced.offset(i), i));
  }
  for (int half = layout.parts / 2; half > 0; half /= 2) {
    if (part >= half && part < 2 * half) states[thread] = state;
    __syncthreads();
    if (part < half) state = combine(state, states[thread + (half << layout.part_shift)]);
  }
  if (has_result && part == 0) store(position, state);
}

template <class T>
struct Candidate {
  T value;
  /// Negative before the first element.
  int index;
};

/// The first NaN wins.
template <bool kSmallest, bool kLastOfEquals, class T>
Candidate<T> better_candidate(Candidate<T> a, Candidate<T> b) {
  if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
  const Candidate<T> first = a.index < b.index ? a : b;
  const Candidate<T> last = a.index < b.index ? b : a;
  const bool is_better = kSmallest ? last.value < first.value : last.value > first.value;
  const bool is_first_nan = last.value != last.value && first.value == first.value;
  const bool wins_tie = kLastOfEquals && last.value == first.value;
  return is_better || is_first_nan || wins_tie ? last : first;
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
              int size, int taps, ErrorReporter reporter) {
  const Ints<3> at = locate(position, sizes);
  T sum = 0;
  for (int tap = at[1] * taps; tap < (at[1] + 1) * taps; ++tap) {
    const int offset = (at[0] * size + reporter.checked_index(indices[tap], size)) * sizes[2].value + at[2];
    if (weights[tap] != 0) sum = fma(weights[tap], x[offset], sum);
  }
  y[position] = sum;
}
