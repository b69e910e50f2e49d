// Depthwise convolution, with vectors along the channels.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Each of the three classes below says how one vector of channels is loaded, multiplied and stored. One word
// of its weights stands for kTapRows rows of taps. `load` is given the pixel's place in the table, the
// table's width, and the rows of taps that are left.

template <class Lanes>
struct FloatPixels : Float32Dot {
  static constexpr int kTapRows = 1;

  HWY_INLINE FloatPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : start(load_or_zero(lanes, static_cast<const float*>(row.post_ops.bias), channel)),
        low(splat(row.post_ops.bounds.low)),
        high(splat(row.post_ops.bounds.high)),
        channel(channel),
        lanes(lanes) {}

  HWY_INLINE Vec load(const std::byte* const* pixel, int64_t, int64_t) const {
    return lanes.load(reinterpret_cast<const float*>(*pixel) + channel);
  }
  HWY_INLINE void store(Vec sum, void* out, int64_t at) const {
    lanes.store(clamp(sum, low, high), static_cast<float*>(out) + at);
  }

  Vec start, low, high;
  int64_t channel;
  Lanes lanes;
};

// What the two classes for bytes share.
template <class Lanes>
struct QuantisedPixels {
  HWY_INLINE QuantisedPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : requantiser(*row.quantised->epilogue.rescale.fixed_point, lanes.load(row.multipliers + channel),
                    lanes.load(row.shifts + channel)),
        bias(load_or_zero(lanes, static_cast<const int32_t*>(row.post_ops.bias), channel)),
        channel(channel),
        lanes(lanes) {}

  HWY_INLINE ByteVec load_bytes(const std::byte* pixel) const {
    return lanes.load(reinterpret_cast<const uint8_t*>(pixel) + channel);
  }
  HWY_INLINE void requantise(IntVec sum, void* out, int64_t at) const {
    lanes.store(requantiser(sum), static_cast<uint8_t*>(out) + at);
  }

  Requantiser requantiser;
  IntVec bias;
  int64_t channel;
  Lanes lanes;
};

// Bytes times float weights. The sums are whole numbers that floats hold exactly.
template <class Lanes>
struct BytePixels : QuantisedPixels<Lanes>, Float32Dot {
  static constexpr int kTapRows = 1;

  HWY_INLINE BytePixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : QuantisedPixels<Lanes>(row, channel, lanes),
        start(splat(0)),
        zero_point(splat(row.quantised->input_zero_point.value_or(0))) {}

  HWY_INLINE Vec load(const std::byte* const* pixel, int64_t, int64_t) const {
    return to_floats(this->load_bytes(*pixel)) - zero_point;
  }
  HWY_INLINE void store(Vec sum, void* out, int64_t at) const {
    this->requantise(hn::ConvertTo(kInts, sum) + this->bias, out, at);
  }

  Vec start, zero_point;
};

#if HWY_TARGET == HWY_AVX3
// The bytes of up to four rows are shuffled into words, which one instruction multiplies.
template <class Lanes>
struct VnniPixels : QuantisedPixels<Lanes>, VnniByteDot {
  static constexpr int kTapRows = 4;

  HWY_INLINE VnniPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : QuantisedPixels<Lanes>(row, channel, lanes), start(this->bias) {}

  HWY_INLINE IntVec load(const std::byte* const* pixel, int64_t span, int64_t rows_left) const {
    // Every byte of word i picks channel i.
    const __m512i order = hn::Mul(hn::Iota(kInts, 0), hn::Set(kInts, 0x01010101)).raw;
    const auto row_in_each_quarter = [&](int y) HWY_ATTR {
      return _mm512_maskz_broadcast_i32x4(0xFFFF, this->load_bytes(pixel[y * span]).raw);
    };
    constexpr uint64_t kFirstByteOfEachWord = 0x1111111111111111U;
    __m512i words = _mm512_shuffle_epi8(row_in_each_quarter(0), order);
#pragma GCC unroll 3
    for (int y = 1; y < kTapRows; ++y) {
      if (y < rows_left)
        words = _mm512_mask_shuffle_epi8(words, kFirstByteOfEachWord << y, row_in_each_quarter(y), order);
    }
    return {words};
  }
  HWY_INLINE void store(IntVec sum, void* out, int64_t at) const { this->requantise(sum, out, at); }

  IntVec start;
};
#endif

// Only floats have a residual or an activation.
template <template <class> class Pixels>
constexpr bool kAreFloats = std::is_same_v<Pixels<AllLanes>, FloatPixels<AllLanes>>;

// For `count` pixels of the result from `first` on.
HWY_INLINE void activate_pixels(const DepthwiseRow& row, int64_t first, int64_t count) {
  if (!row.post_ops.has_activation()) return;
  float* const out = static_cast<float*>(row.out) + first * row.channels;
  activate(row.post_ops.activation, out, 1, 0, count * row.channels, out);
}

// Marks a window whose width and stride are not known at compile time.
constexpr int kAnySize = 0;

// Adds row `y` of the taps to the sums of the pixels from `first` on. If the taps and the stride are known,
// each input is loaded once for all the results that it is part of.
template <int kTaps, int kStride, class Pixels, class SumVec>
HWY_INLINE void add_tap_row(const DepthwiseRow& row, int64_t y, int64_t first, const Pixels& pixels,
                            SumVec (&sums)[kDepthwisePixels]) {
  using Word = typename Pixels::Word;
  const std::byte* const* inputs = row.pixels + y * row.span + first * row.stride;
  const int64_t rows_left = row.tap_rows - y;
  const auto load_weight = [&](int64_t tap) HWY_ATTR {
    const int64_t word = y / Pixels::kTapRows * row.tap_columns + tap;
    return pixels.lanes.load(static_cast<const Word*>(row.weights) + word * row.channels + pixels.channel);
  };
  if constexpr (kTaps == kAnySize) {
    for (int64_t tap = 0; tap < row.tap_columns; ++tap) {
      const VecOf<Word> weight = load_weight(tap);
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) {
        const VecOf<Word> x = pixels.load(inputs + p * row.stride + tap * row.dilation, row.span, rows_left);
        Pixels::add(sums[p], x, weight);
      }
    }
  } else {
    VecOf<Word> weights[kTaps];
#pragma GCC unroll 8
    for (int tap = 0; tap < kTaps; ++tap) weights[tap] = load_weight(tap);
#pragma GCC unroll 32
    for (int column = 0; column < (kDepthwisePixels - 1) * kStride + kTaps; ++column) {
      const VecOf<Word> x = pixels.load(inputs + column, row.span, rows_left);
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) {
        const int tap = column - p * kStride;
        if (tap >= 0 && tap < kTaps) Pixels::add(sums[p], x, weights[tap]);
      }
    }
  }
}

// Makes kDepthwisePixels results at a time. The row is a copy, so that no store can change it.
template <template <class> class Pixels, int kTaps, int kStride>
void depthwise_in_groups(const DepthwiseRow row) {
  [[maybe_unused]] const auto* const residual = static_cast<const float*>(row.post_ops.residual);
  for (int64_t first = 0; first < row.width; first += kDepthwisePixels) {
    const int64_t count = std::min(kDepthwisePixels, row.width - first);
    const int64_t offset = first * row.channels;
    for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
      const Pixels<decltype(lanes)> pixels(row, channel, lanes);
      decltype(pixels.start) sums[kDepthwisePixels];
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) sums[p] = pixels.start;
      for (int64_t y = 0; y < row.tap_rows; y += pixels.kTapRows)
        add_tap_row<kTaps, kStride>(row, y, first, pixels, sums);
#pragma GCC unroll 8
      for (int p = 0; p < kDepthwisePixels; ++p) {
        if (p >= count) break;
        const int64_t at = offset + p * row.channels + channel;
        auto sum = sums[p];
        if constexpr (kAreFloats<Pixels>) {
          if (residual != nullptr) sum += lanes.load(residual + at);
        }
        pixels.store(sum, row.out, at);
      }
    });
    if constexpr (kAreFloats<Pixels>) activate_pixels(row, first, count);
  }
}

// Nine weights fit in registers, so a 3x3 window slides over `count` results and loads each column once.
template <int kStride, class Pixels>
HWY_INLINE void slide_window(const DepthwiseRow& row, int64_t first, int64_t count, const Pixels& pixels) {
  using Word = typename Pixels::Word;
  using SumVec = VecOf<typename Pixels::Sum>;
  constexpr int kWordRows = ceil_div(3, Pixels::kTapRows);
  VecOf<Word> weights[3 * kWordRows];
#pragma GCC unroll 9
  for (int tap = 0; tap < 3 * kWordRows; ++tap)
    weights[tap] =
        pixels.lanes.load(static_cast<const Word*>(row.weights) + tap * row.channels + pixels.channel);

  const std::byte* const* column = row.pixels + first * kStride;
  // Adds the next column to the windows for which it is the left, the middle and the right one.
  const auto add_column = [&](SumVec* as_left, SumVec* as_middle, SumVec* as_right)
                              HWY_ATTR HR_INLINE_LAMBDA {
#pragma GCC unroll 3
                                for (int y = 0; y < kWordRows; ++y) {
                                  const VecOf<Word> x = pixels.load(column + y * row.span, row.span, 3);
                                  if (as_left != nullptr) Pixels::add(*as_left, x, weights[3 * y]);
                                  if (as_middle != nullptr) Pixels::add(*as_middle, x, weights[3 * y + 1]);
                                  if (as_right != nullptr) Pixels::add(*as_right, x, weights[3 * y + 2]);
                                }
                                ++column;
                              };

  // A column is part of up to three windows, which are open at once.
  SumVec oldest = pixels.start;
  SumVec middle = pixels.start;
  add_column(&oldest, nullptr, nullptr);
  if constexpr (kStride == 1) add_column(&middle, &oldest, nullptr);
  int64_t at = first * row.channels + pixels.channel;
  for (int64_t left = count; left > 0; --left) {
    SumVec newest = pixels.start;
    if constexpr (kStride == 1) {
      add_column(&newest, &middle, &oldest);
      pixels.store(oldest, row.out, at);
      oldest = middle;
      middle = newest;
    } else {
      add_column(nullptr, &oldest, nullptr);
      add_column(&newest, nullptr, &oldest);
      pixels.store(oldest, row.out, at);
      oldest = newest;
    }
    at += row.channels;
  }
}

template <template <class> class Pixels, int kStride>
void depthwise_3x3(const DepthwiseRow row) {
  // A run is short enough that its lines are still in L1 for the next vector of channels.
  constexpr int64_t kLongestRun = (kAreFloats<Pixels> ? 28 : 112) / kStride;
  const int64_t run = ceil_div(row.width, ceil_div(row.width, kLongestRun));
  for (int64_t first = 0; first < row.width; first += run) {
    const int64_t count = std::min(run, row.width - first);
    for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
      slide_window<kStride>(row, first, count, Pixels<decltype(lanes)>(row, channel, lanes));
    });
    if constexpr (kAreFloats<Pixels>) activate_pixels(row, first, count);
  }
}

template <template <class> class Pixels>
void depthwise_of(const DepthwiseRow& row) {
  const auto has_taps_and_stride = [&](int64_t taps, int64_t stride) {
    return row.tap_columns == taps && row.stride == stride && row.dilation == 1;
  };
  const bool can_slide = row.tap_rows == 3 && row.post_ops.residual == nullptr;
  if (has_taps_and_stride(3, 1) && can_slide) return depthwise_3x3<Pixels, 1>(row);
  if (has_taps_and_stride(3, 2) && can_slide) return depthwise_3x3<Pixels, 2>(row);
  if (has_taps_and_stride(5, 1)) return depthwise_in_groups<Pixels, 5, 1>(row);
  if (has_taps_and_stride(5, 2)) return depthwise_in_groups<Pixels, 5, 2>(row);
  if constexpr (kAreFloats<Pixels>) {
    if (has_taps_and_stride(3, 1)) return depthwise_in_groups<Pixels, 3, 1>(row);
    if (has_taps_and_stride(3, 2)) return depthwise_in_groups<Pixels, 3, 2>(row);
    if (has_taps_and_stride(7, 1)) return depthwise_in_groups<Pixels, 7, 1>(row);
  }
  return depthwise_in_groups<Pixels, kAnySize, kAnySize>(row);
}

void depthwise(const DepthwiseRow& row) {
  if (row.quantised == nullptr) return depthwise_of<FloatPixels>(row);
#if HWY_TARGET == HWY_AVX3
  if (row.quantised->format == ir::ProductFormat::kUInt8Int8) return depthwise_of<VnniPixels>(row);
#endif
  depthwise_of<BytePixels>(row);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
