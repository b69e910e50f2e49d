// Maxima and sums of pixels, with vectors along the channels.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

void max_pool(const float* const* taps, int64_t tap_count, int64_t channels, float* out) {
  for_each_vector(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    Vec result = lanes.load(taps[0] + channel);
    // Max alone drops a NaN, and a test for it in the chain would double its latency.
    auto is_number = hn::Eq(result, result);
    for (int64_t tap = 1; tap < tap_count; ++tap) {
      const Vec x = lanes.load(taps[tap] + channel);
      result = hn::Max(result, x);
      is_number = hn::And(is_number, hn::Eq(x, x));
    }
    lanes.store(hn::IfThenElse(is_number, result, splat(NAN)), out + channel);
  });
}

void max_pool_bytes(const std::byte* const* taps, int64_t tap_count, int64_t channels, uint8_t* out) {
  const auto pixel = [=](int64_t tap) { return reinterpret_cast<const uint8_t*>(taps[tap]); };
  const hn::CappedTag<uint8_t, 32> bytes;
  const auto width = static_cast<int64_t>(hn::Lanes(bytes));
  int64_t channel = 0;
  for (; channel + width <= channels; channel += width) {
    auto result = hn::LoadU(bytes, pixel(0) + channel);
    for (int64_t tap = 1; tap < tap_count; ++tap)
      result = hn::Max(result, hn::LoadU(bytes, pixel(tap) + channel));
    hn::StoreU(result, bytes, out + channel);
  }
  for_each_vector(channels - channel, [&](int64_t i, auto lanes) HWY_ATTR {
    ByteVec result = lanes.load(pixel(0) + channel + i);
    for (int64_t tap = 1; tap < tap_count; ++tap)
      result = hn::Max(result, lanes.load(pixel(tap) + channel + i));
    lanes.store(result, out + channel + i);
  });
}

void sum_pool(const float* const* taps, int64_t tap_count, int64_t channels, float scale, float* out) {
  for_each_vector(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    Vec sum = lanes.load(taps[0] + channel);
    for (int64_t tap = 1; tap < tap_count; ++tap) sum += lanes.load(taps[tap] + channel);
    lanes.store(sum * splat(scale), out + channel);
  });
}

void weighted_sum(const float* const* taps, const float* weights, int64_t tap_count, int64_t channels,
                  bool accumulates, float* out) {
  const auto sum_vector = [&](int64_t channel, auto lanes) HWY_ATTR HR_INLINE_LAMBDA {
    Vec sum = accumulates ? lanes.load(out + channel) : splat(0);
    for (int64_t tap = 0; tap < tap_count; ++tap)
      sum = hn::MulAdd(lanes.load(taps[tap] + channel), splat(weights[tap]), sum);
    lanes.store(sum, out + channel);
  };
  const bool reads_result = accumulates || (tap_count > 0 && taps[0] == out);
  if (reads_result || channels < kLanes) return for_each_vector(channels, sum_vector);
  for_each_whole_vector(channels,
                        [&](int64_t channel) HWY_ATTR HR_INLINE_LAMBDA { sum_vector(channel, AllLanes()); });
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
