// Depthwise convolution, with vectors along the channels.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// A form says how one vector of channels is read, multiplied and stored. A word stands for kRows rows of
// taps.
template <class Lanes>
struct FloatPixels : Floats {
  static constexpr int kRows = 1;
  HWY_INLINE FloatPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : start(row.finish.bias != nullptr ? lanes.load(row.finish.bias + channel) : splat(0)),
        low(splat(row.finish.bounds.low)),
        high(splat(row.finish.bounds.high)),
        channel(channel),
        lanes(lanes) {}

  HWY_INLINE Vec load(const float* const* pixel, int64_t, int64_t) const {
    return lanes.load(*pixel + channel);
  }
  HWY_INLINE void store(Vec sum, float* out, int64_t at) const {
    lanes.store(clamp(sum, low, high), out + at);
  }

  Vec start, low, high;
  int64_t channel;
  Lanes lanes;
};

// Floats hold the sums exactly.
template <class Lanes>
struct BytePixels : Floats {
  static constexpr int kRows = 1;
  HWY_INLINE BytePixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : requantiser(*row.of_bytes->epilogue.rescale.exact, lanes.load(row.multipliers + channel),
                    lanes.load(row.shifts + channel)),
        bias(row.finish.bias != nullptr ? lanes.load(row.finish.bias + channel) : splat(0)),
        zero(splat(row.of_bytes->zero_code.value_or(0))),
        channel(channel),
        lanes(lanes) {}

  HWY_INLINE hn::Vec<Bytes> bytes(const float* pixel) const {
    return lanes.load(reinterpret_cast<const uint8_t*>(pixel) + channel);
  }
  HWY_INLINE Vec load(const float* const* pixel, int64_t, int64_t) const {
    return hn::ConvertTo(kTag, hn::PromoteTo(Words(), bytes(*pixel))) - zero;
  }
  HWY_INLINE void store_words(Vec sum, float* out, int64_t at) const {
    lanes.store(requantiser(sum), reinterpret_cast<uint8_t*>(out) + at);
  }
  HWY_INLINE void store(Vec sum, float* out, int64_t at) const {
    store_words(add_words(hn::BitCast(kTag, hn::ConvertTo(Words(), sum)), bias), out, at);
  }

  Requantiser requantiser;
  Vec bias, zero, start = splat(0);
  int64_t channel;
  Lanes lanes;
};

#if HWY_TARGET == HWY_AVX3
// The bytes of up to four rows are shuffled into words, which one instruction multiplies.
template <class Lanes>
struct QuadPixels : BytePixels<Lanes> {
  static constexpr int kRows = 4;
  HWY_INLINE QuadPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : BytePixels<Lanes>(row, channel, lanes) {
    this->start = this->bias;
  }

  HWY_INLINE Vec load(const float* const* pixel, int64_t span, int64_t rows) const {
    const auto order = hn::Mul(hn::Iota(Words(), 0), hn::Set(Words(), 0x01010101)).raw;
    const auto spread = [&](int y) HWY_ATTR {
      return _mm512_maskz_broadcast_i32x4(0xFFFF, this->bytes(pixel[y * span]).raw);
    };
    __m512i words = _mm512_shuffle_epi8(spread(0), order);
#pragma GCC unroll 3
    for (int y = 1; y < kRows; ++y) {
      if (y < rows) words = _mm512_mask_shuffle_epi8(words, 0x1111111111111111U << y, spread(y), order);
    }
    return {_mm512_castsi512_ps(words)};
  }
  static HWY_INLINE void add(Vec& sum, Vec x, Vec w) { VnniQuads::add(sum, x, w); }
  HWY_INLINE void store(Vec sum, float* out, int64_t at) const { this->store_words(sum, out, at); }
};
#endif

using PixelSums = Vec[kDepthwisePixels];

// With the taps and the stride known, each pixel is loaded once for all the results that it is part of.
template <int kTaps, int kStride, class Form>
HWY_INLINE void add_tap_row(const DepthwiseRow& row, int64_t y, int64_t first, const Form& form,
                            PixelSums& sums) {
  const float* const* pixels = row.pixels + y * row.span + first * row.stride;
  const auto weight = [&](int64_t tap) HWY_ATTR {
    return form.lanes.load(row.weights + (y / Form::kRows * row.tap_columns + tap) * row.channels +
                           form.channel);
  };
  if constexpr (kTaps == 0) {
    for (int64_t tap = 0; tap < row.tap_columns; ++tap) {
      const Vec w = weight(tap);
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p)
        Form::add(sums[p],
                  form.load(pixels + p * row.stride + tap * row.dilation, row.span, row.tap_rows - y), w);
    }
  } else {
    Vec w[kTaps];
#pragma GCC unroll 8
    for (int tap = 0; tap < kTaps; ++tap) w[tap] = weight(tap);
#pragma GCC unroll 32
    for (int at = 0; at < (kDepthwisePixels - 1) * kStride + kTaps; ++at) {
      const Vec x = form.load(pixels + at, row.span, row.tap_rows - y);
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) {
        if (const int tap = at - p * kStride; tap >= 0 && tap < kTaps) Form::add(sums[p], x, w[tap]);
      }
    }
  }
}

template <template <class> class Form, int kTaps, int kStride>
void depthwise_row(const DepthwiseRow row) {
  const Finish& finish = row.finish;
  for (int64_t first = 0; first < row.width; first += kDepthwisePixels) {
    const int64_t count = std::min(kDepthwisePixels, row.width - first), offset = first * row.channels;
    for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
      const Form<decltype(lanes)> form(row, channel, lanes);
      PixelSums sums;
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) sums[p] = form.start;
      for (int64_t y = 0; y < row.tap_rows; y += form.kRows)
        add_tap_row<kTaps, kStride>(row, y, first, form, sums);
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) {
        if (p >= count) break;
        const int64_t at = offset + p * row.channels + channel;
        form.store(finish.residual != nullptr ? sums[p] + lanes.load(finish.residual + at) : sums[p], row.out,
                   at);
      }
    });
    if (finish.activation != Op::kCast)
      activate(finish.activation, row.out + offset, 1, 0, count * row.channels, row.out + offset);
  }
}

// Nine weights fit in registers, so a 3x3 window slides along the row and loads each column once.
template <template <class> class Form, int kStride>
void slide_three_by_three(const DepthwiseRow row) {
  constexpr int kWords = Form<Whole>::kRows == 1 ? 3 : 1;
  // Short enough that a line is still in L1 for the next vector of channels.
  const int64_t stretch =
      ceil_div(row.width, ceil_div(row.width, (row.of_bytes != nullptr ? 112 : 28) / kStride));
  for (int64_t first = 0; first < row.width; first += stretch) {
    const int64_t count = std::min(stretch, row.width - first), offset = first * row.channels;
    for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
      const Form<decltype(lanes)> form(row, channel, lanes);
      Vec w[3 * kWords];
#pragma GCC unroll 9
      for (int tap = 0; tap < 3 * kWords; ++tap)
        w[tap] = lanes.load(row.weights + tap * row.channels + channel);
      const float* const* pixels = row.pixels + first * kStride;
      // Adds the next column to the windows for which it is the first, the second and the third.
      const auto add_column = [&](Vec * as_first, Vec * as_second, Vec * as_third) HWY_ATTR
          __attribute__((always_inline)) {
#pragma GCC unroll 3
        for (int y = 0; y < kWords; ++y) {
          const Vec x = form.load(pixels + y * row.span, row.span, 3);
          if (as_first != nullptr) form.add(*as_first, x, w[3 * y]);
          if (as_second != nullptr) form.add(*as_second, x, w[3 * y + 1]);
          if (as_third != nullptr) form.add(*as_third, x, w[3 * y + 2]);
        }
        ++pixels;
      };
      Vec sum = form.start, next = sum;
      add_column(&sum, nullptr, nullptr);
      if constexpr (kStride == 1) add_column(&next, &sum, nullptr);
      for (int64_t left = count, at = offset + channel; left > 0; --left, at += row.channels) {
        Vec fresh = form.start;
        if constexpr (kStride == 2) add_column(nullptr, &sum, nullptr);
        add_column(&fresh, kStride == 1 ? &next : nullptr, &sum);
        form.store(sum, row.out, at);
        sum = kStride == 1 ? next : fresh, next = fresh;
      }
    });
    if (row.finish.activation != Op::kCast)
      activate(row.finish.activation, row.out + offset, 1, 0, count * row.channels, row.out + offset);
  }
}

template <template <class> class Form>
void depthwise_as(const DepthwiseRow& row) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return row.tap_columns == taps && row.stride == stride && row.dilation == 1;
  };
  const bool slides = row.tap_rows == 3 && row.finish.residual == nullptr;
  if (is(3, 1) && slides) return slide_three_by_three<Form, 1>(row);
  if (is(3, 2) && slides) return slide_three_by_three<Form, 2>(row);
  if (is(5, 1)) return depthwise_row<Form, 5, 1>(row);
  if (is(5, 2)) return depthwise_row<Form, 5, 2>(row);
  if constexpr (std::is_same_v<Form<Whole>, FloatPixels<Whole>>) {
    if (is(3, 1)) return depthwise_row<Form, 3, 1>(row);
    if (is(3, 2)) return depthwise_row<Form, 3, 2>(row);
    if (is(7, 1)) return depthwise_row<Form, 7, 1>(row);
  }
  return depthwise_row<Form, 0, 0>(row);
}

void depthwise(const DepthwiseRow& row) {
  if (row.of_bytes == nullptr) return depthwise_as<FloatPixels>(row);
#if HWY_TARGET == HWY_AVX3
  if (row.of_bytes->words == ir::Words::kByteQuads) return depthwise_as<QuadPixels>(row);
#endif
  depthwise_as<BytePixels>(row);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
