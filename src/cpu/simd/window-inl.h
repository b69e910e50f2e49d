// Depthwise convolution and pooling, with vectors along the channels.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

using PixelSums = Vec[kDepthwisePixels];

// How a depthwise kernel reads its pixels, and starts and ends its sums.
struct FloatPixels {
  explicit FloatPixels(const DepthwiseRow& row)
      : low(splat(row.finish.bounds.low)), high(splat(row.finish.bounds.high)) {}
  static HWY_INLINE Vec load(auto lanes, const float* pixel, int64_t channel) {
    return lanes.load(pixel + channel);
  }
  static HWY_INLINE Vec start(Vec bias) { return bias; }
  HWY_INLINE Vec end(Vec sum, Vec) const { return clamp(sum, low, high); }
  Vec low, high;
};

struct BytePixels {
  explicit BytePixels(const DepthwiseRow& row) : zero(splat(row.zero_code.value_or(0))) {}
  HWY_INLINE Vec load(auto lanes, const float* pixel, int64_t channel) const {
    return hn::ConvertTo(
               kTag, hn::PromoteTo(Words(), lanes.load(reinterpret_cast<const uint8_t*>(pixel) + channel))) -
           zero;
  }
  static HWY_INLINE Vec start(Vec) { return splat(0); }
  static HWY_INLINE Vec end(Vec sum, Vec bias) {
    return add_words(hn::BitCast(kTag, hn::ConvertTo(Words(), sum)), bias);
  }
  Vec zero;
};

// With the taps and the stride known, each pixel is loaded once for all the results that it is part of.
template <int kTaps, int kStride, class Lanes>
HWY_INLINE void add_tap_row(const DepthwiseRow& row, const float* const* pixels, const float* weights,
                            int64_t channel, Lanes lanes, const auto& form, PixelSums& sums) {
  if constexpr (kTaps == 0) {
    for (int64_t tap = 0; tap < row.tap_columns; ++tap) {
      const Vec w = lanes.load(weights + tap * row.channels);
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) {
        sums[p] =
            hn::MulAdd(form.load(lanes, pixels[p * row.stride + tap * row.dilation], channel), w, sums[p]);
      }
    }
  } else {
    Vec w[kTaps];
#pragma GCC unroll 8
    for (int tap = 0; tap < kTaps; ++tap) w[tap] = lanes.load(weights + tap * row.channels);
#pragma GCC unroll 32
    for (int at = 0; at < (kDepthwisePixels - 1) * kStride + kTaps; ++at) {
      const Vec x = form.load(lanes, pixels[at], channel);
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) {
        if (const int tap = at - p * kStride; tap >= 0 && tap < kTaps) add_product(sums[p], x, w[tap]);
      }
    }
  }
}

template <class Form, int kTaps, int kStride>
void depthwise_row(const DepthwiseRow row) {
  const Form form(row);
  const Finish& finish = row.finish;
  for (int64_t first = 0; first < row.width; first += kDepthwisePixels) {
    const int64_t count = std::min(kDepthwisePixels, row.width - first), offset = first * row.channels;
    for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
      PixelSums sums;
      const Vec bias = finish.bias != nullptr ? lanes.load(finish.bias + channel) : splat(0);
#pragma GCC unroll 8
      for (Vec& sum : sums) sum = Form::start(bias);
      for (int64_t y = 0; y < row.tap_rows; ++y) {
        add_tap_row<kTaps, kStride>(row, row.pixels + y * row.span + first * row.stride,
                                    row.weights + y * row.tap_columns * row.channels + channel, channel,
                                    lanes, form, sums);
      }
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) {
        if (p >= count) break;
        const int64_t at = offset + p * row.channels + channel;
        if (finish.residual != nullptr) sums[p] += lanes.load(finish.residual + at);
        lanes.store(form.end(sums[p], bias), row.out + at);
      }
    });
    if (finish.activation != Op::kCast)
      activate(finish.activation, row.out + offset, 1, 0, count * row.channels, row.out + offset);
  }
}

// Nine weights fit in registers, so a 3x3 window slides along the row and loads each column once.
template <class Form, int kStride>
void slide_three_by_three(const DepthwiseRow row) {
  // Short enough that a line is still in L1 for the next vector of channels.
  const int64_t stretch = ceil_div(row.width, ceil_div(row.width, kStride == 1 ? 28 : 28 / 2));
  const Form form(row);
  for (int64_t first = 0; first < row.width; first += stretch) {
    const int64_t count = std::min(stretch, row.width - first);
    float* const start = row.out + first * row.channels;
    for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
      Vec w[9];
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) w[tap] = lanes.load(row.weights + tap * row.channels + channel);
      const Vec bias = row.finish.bias != nullptr ? lanes.load(row.finish.bias + channel) : splat(0);
      const float* const* pixels = row.pixels + first * kStride;
      // Adds the next column to the windows for which it is the first, the second and the third.
      const auto add_column = [&](Vec* as_first, Vec* as_second, Vec* as_third) HWY_ATTR {
#pragma GCC unroll 3
        for (int y = 0; y < 3; ++y) {
          const Vec x = form.load(lanes, pixels[y * row.span], channel);
          if (as_first != nullptr) add_product(*as_first, x, w[3 * y]);
          if (as_second != nullptr) add_product(*as_second, x, w[3 * y + 1]);
          if (as_third != nullptr) add_product(*as_third, x, w[3 * y + 2]);
        }
        ++pixels;
      };
      Vec sum = Form::start(bias), next = sum;
      add_column(&sum, nullptr, nullptr);
      if constexpr (kStride == 1) add_column(&next, &sum, nullptr);
      float* out = start + channel;
      for (int64_t left = count; left > 0; --left, out += row.channels) {
        Vec fresh = Form::start(bias);
        if constexpr (kStride == 2) add_column(nullptr, &sum, nullptr);
        add_column(&fresh, kStride == 1 ? &next : nullptr, &sum);
        lanes.store(form.end(sum, bias), out);
        sum = kStride == 1 ? next : fresh, next = fresh;
      }
    });
    if (row.finish.activation != Op::kCast)
      activate(row.finish.activation, start, 1, 0, count * row.channels, start);
  }
}

template <class Form>
void depthwise_as(const DepthwiseRow& row) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return row.tap_columns == taps && row.stride == stride && row.dilation == 1;
  };
  const bool slides = row.tap_rows == 3 && row.finish.residual == nullptr;
  if (is(3, 1) && slides) return slide_three_by_three<Form, 1>(row);
  if (is(3, 2) && slides) return slide_three_by_three<Form, 2>(row);
  if (is(3, 1)) return depthwise_row<Form, 3, 1>(row);
  if (is(3, 2)) return depthwise_row<Form, 3, 2>(row);
  if (is(5, 1)) return depthwise_row<Form, 5, 1>(row);
  if (is(5, 2)) return depthwise_row<Form, 5, 2>(row);
  if (is(7, 1)) return depthwise_row<Form, 7, 1>(row);
  return depthwise_row<Form, 0, 0>(row);
}

void depthwise(const DepthwiseRow& row) {
  row.zero_code ? depthwise_as<BytePixels>(row) : depthwise_as<FloatPixels>(row);
}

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
