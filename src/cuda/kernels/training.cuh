// What only training needs. It follows windows.cuh.

/// For each window, the number of the first tap that has its maximum.
template <class T, int kRank>
void max_pool_indices(int index, const T* x, T* y, Sizes<kRank + 2> sizes, List<Axis, kRank> axes) {
  const Ints<kRank + 2> at = locate(index, sizes);
  T best = -infinity();
  int best_tap = 0;
  const auto compare = [&](int tap, int pixel) {
    const T value = x[pixel * sizes[kRank + 1].value + at[kRank + 1]];
    if (value > best) {
      best = value;
      best_tap = tap;
    }
  };
  for_each_tap(axes, at, compare, 0, at[0]);
  y[index] = best_tap;
}

/// The reverse of `for_each_tap`: the windows that have a tap on the pixel `at`. `input` counts windows.
template <int kAxis = 0, int kRank, class Visit>
void for_each_window(const List<Axis, kRank>& axes, const Ints<kRank + 2>& at, const Visit& visit, int tap,
                     int window) {
  if constexpr (kAxis == kRank) {
    visit(tap, window);
  } else {
    const Axis axis = axes[kAxis];
    for (int i = 0; i < axis.taps; ++i) {
      const int start = at[kAxis + 1] + axis.before - i * axis.dilation;
      const int from = start / axis.stride;
      if (start >= 0 && start == from * axis.stride && from < axis.input)
        for_each_window<kAxis + 1>(axes, at, visit, tap * axis.taps + i, window * axis.input + from);
    }
  }
}

/// A thread collects what falls on one element, so that no two write to the same. `second` holds a max
/// pool's indices, or else a weight for each tap and channel.
template <bool kIsMaxPool, class T, int kRank>
void window_gradient(int index, const T* g, const T* second, T* y, Sizes<kRank + 2> sizes,
                     List<Axis, kRank> axes) {
  const Ints<kRank + 2> at = locate(index, sizes);
  const int channels = sizes[kRank + 1].value;
  const int channel = at[kRank + 1];
  T sum = 0;
  const auto add = [&](int tap, int window) {
    const int position = window * channels + channel;
    if constexpr (kIsMaxPool) {
      if (second[position] == tap) sum += g[position];
    } else {
      sum = fma(g[position], second[tap * channels + channel], sum);
    }
  };
  for_each_window(axes, at, add, 0, at[0]);
  y[index] = sum;
}

/// What one pixel of the gradient `g` adds to one weight. `weights` are the taps, the channels of a group and
/// the filters, and `pixels` are g's sizes without the filters.
template <class T, int kRank>
T weight_gradient_term(int weight, int pixel, const T* x, const T* g, Sizes<kRank + 2> weights,
                       Sizes<kRank + 1> pixels, List<Axis, kRank> axes, int channels, Divisor group) {
  const Ints<kRank + 2> w = locate(weight, weights);
  const Ints<kRank + 1> at = locate(pixel, pixels);
  int source = at[0];
#pragma unroll
  for (int i = 0; i < kRank; ++i) {
    const int from = at[i + 1] * axes[i].stride + w[i] * axes[i].dilation - axes[i].before;
    if (from < 0 || from >= axes[i].input) return 0;
    source = source * axes[i].input + from;
  }
  const int filter = w[kRank + 1];
  const int channel = group.quotient(filter) * weights[kRank].value + w[kRank];
  return x[source * channels + channel] * g[pixel * weights[kRank + 1].value + filter];
}

/// The finaliser of SplitMix64.
inline UInt64 mix_bits(UInt64 bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// The same numbers as on the host.
inline float noise(int index, unsigned seed, const unsigned* entropy, Ints<3> factors) {
  const UInt64 keys = mix_bits(mix_bits(seed + UInt64{1}) ^ (UInt64{entropy[1]} << 32 | entropy[0]));
  unsigned bits = unsigned(index) * factors[0] + unsigned(keys);
  bits = (bits ^ bits >> 16) * factors[1] + unsigned(keys >> 32);
  bits = (bits ^ bits >> 15) * factors[2];
  return (bits >> 8) * 0x1p-24F;
}

/// As the host's struct of this name.
struct Coefficients {
  double rate, keep, penalty, first_decay, first_share, second_decay, second_share, correction, epsilon;
};

/// In an update's flag, which is otherwise 1 if it has failed and 0 if not.
constexpr float kCancelled = 2;

/// The host learns of bad data only when the run ends. The error is in the host's memory, so one thread
/// reads it for all.
inline void start_update(int index, const int* error, float* failed) {
  failed[index] = *error != 0 ? kCancelled : 0;
}

template <int kMoments, class T>
void update(int index, T* weights, const T* gradients, const double* scale, const Coefficients* c, T* firsts,
            T* seconds, float* failed) {
  if (*failed == kCancelled) return;
  const T weight = weights[index];
  const T g = gradients[index] * T(*scale) + T(c->penalty) * weight;
  const T first = kMoments > 0 ? T(c->first_decay) * firsts[index] + T(c->first_share) * g : g;
  const T second = kMoments > 1 ? T(c->second_decay) * seconds[index] + T(c->second_share) * g * g : 0;
  const T step = kMoments > 1 ? first / (sqrt(second) * T(c->correction) + T(c->epsilon)) : first;
  const T fresh = T(c->keep) * weight - T(c->rate) * step;
  if (!(fabs(fresh) < infinity() && fabs(first) < infinity() && second < infinity())) {
    *failed = 1;
    return;
  }
  weights[index] = fresh;
  if (kMoments > 0) firsts[index] = first;
  if (kMoments > 1) seconds[index] = second;
}
