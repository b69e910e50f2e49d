// The backward pass of pooling and of depthwise convolutions.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

void max_pool_indices(const float* const* taps, int64_t tap_count, int64_t channels, float* out) {
  for_each_vector(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    Vec best = splat(-INFINITY);
    Vec best_index = splat(0);
    Vec index = splat(0);
    for (int64_t tap = 0; tap < tap_count; ++tap) {
      const Vec x = lanes.load(taps[tap] + channel);
      best_index = hn::IfThenElse(hn::Gt(x, best), index, best_index);
      best = larger(x, best);
      index += splat(1);
    }
    lanes.store(best_index, out + channel);
  });
}

void window_gradient(const WindowGradientRow& given) {
  // A copy, so that no store can change it.
  const WindowGradientRow row = given;
  for (int64_t i = 0; i < row.count; ++i) {
    float* const out = row.out + i * row.out_stride;
    const int64_t pixel = i * row.channels;
    for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
      Vec term = lanes.load(row.gradient + pixel + channel);
      if (row.indices != nullptr) {
        const auto is_maximum = hn::Eq(lanes.load(row.indices + pixel + channel), splat(row.tap));
        term = hn::IfThenElseZero(is_maximum, term);
      } else {
        term *= lanes.load(row.weights + channel);
      }
      lanes.store(lanes.load(out + channel) + term, out + channel);
    });
  }
}

// For the first kCount taps of each window.
template <int kCount>
void gradient_of_taps(const float* const* pixels, int64_t taps, const float* gradient, int64_t count,
                      int64_t channels, float* out) {
  for_each_vector(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    Vec sums[kCount];
#pragma GCC unroll 9
    for (int tap = 0; tap < kCount; ++tap) sums[tap] = splat(0);
    for (int64_t k = 0; k < count; ++k) {
      const Vec factor = lanes.load(gradient + k * channels + channel);
#pragma GCC unroll 9
      for (int tap = 0; tap < kCount; ++tap)
        add_product(sums[tap], lanes.load(pixels[k * taps + tap] + channel), factor);
    }
#pragma GCC unroll 9
    for (int tap = 0; tap < kCount; ++tap) {
      float* const at = out + tap * channels + channel;
      lanes.store(lanes.load(at) + sums[tap], at);
    }
  });
}

void depthwise_gradient(const float* const* pixels, int64_t taps, const float* gradient, int64_t count,
                        int64_t channels, float* out) {
  int64_t tap = 0;
  for (; tap + 9 <= taps; tap += 9)
    gradient_of_taps<9>(pixels + tap, taps, gradient, count, channels, out + tap * channels);
  for (; tap + 3 <= taps; tap += 3)
    gradient_of_taps<3>(pixels + tap, taps, gradient, count, channels, out + tap * channels);
  for (; tap < taps; ++tap)
    gradient_of_taps<1>(pixels + tap, taps, gradient, count, channels, out + tap * channels);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
