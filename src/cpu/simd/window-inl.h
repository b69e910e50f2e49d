// Pooling and blending of pixels, with vectors along the channels.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

void blend(const float* const* taps, const float* weights, int64_t tap_count, int64_t channels, bool adds,
           float* out) {
  for_each_vector(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    Vec sum = adds ? lanes.load(out + channel) : splat(0);
    for (int64_t tap = 0; tap < tap_count; ++tap)
      sum = hn::MulAdd(lanes.load(taps[tap] + channel), splat(weights[tap]), sum);
    lanes.store(sum, out + channel);
  });
}

void pool(const float* const* taps, int64_t tap_count, int64_t channels, bool is_max, float scale,
          float* out) {
  for_each_vector(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    Vec result = lanes.load(taps[0] + channel);
    if (is_max) {
      // Max alone drops a NaN, and a test for it in the chain would double its latency.
      auto is_number = hn::Eq(result, result);
      for (int64_t tap = 1; tap < tap_count; ++tap) {
        const Vec x = lanes.load(taps[tap] + channel);
        result = hn::Max(result, x);
        is_number = hn::And(is_number, hn::Eq(x, x));
      }
      lanes.store(hn::IfThenElse(is_number, result, splat(NAN)), out + channel);
    } else {
      for (int64_t tap = 1; tap < tap_count; ++tap) result += lanes.load(taps[tap] + channel);
      lanes.store(result * splat(scale), out + channel);
    }
  });
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
