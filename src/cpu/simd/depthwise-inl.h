// Depthwise convolution, with vectors along the channels.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Each of the classes below says how one vector of channels is loaded, multiplied and stored. One word
// of its weights stands for kTapRows rows of taps. `load` is given the pixel's place in the table, the
// table's width, and the rows of taps that are left.

template <class Lanes>
struct FloatPixels : Float32Dot {
  static constexpr int kTapRows = 1;

  HWY_INLINE FloatPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : start(load_or_zero(lanes, static_cast<const float*>(row.post_ops.bias), channel)),
        low(splat(row.post_ops.bounds.low)),
        high(splat(row.post_ops.bounds.high)),
        channel(row.first_channel + channel),
        lanes(lanes) {}

  HWY_INLINE Vec load(const std::byte* const* pixel, int64_t, int64_t) const {
    return lanes.load(reinterpret_cast<const float*>(*pixel) + channel);
  }
  HWY_INLINE void store(Vec sum, void* out, int64_t at) const {
    lanes.store(clamp(sum, low, high), static_cast<float*>(out) + at);
  }

  Vec start, low, high;
  // In the pixels and the weights.
  int64_t channel;
  Lanes lanes;
};

// What the classes for bytes share.
template <class Lanes>
struct BytePixels {
  HWY_INLINE BytePixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : start(load_or_zero(lanes, static_cast<const int32_t*>(row.post_ops.bias), channel)),
        channel(row.first_channel + channel),
        lanes(lanes) {}

  HWY_INLINE ByteVec load_bytes(const std::byte* pixel) const {
    return lanes.load(reinterpret_cast<const uint8_t*>(pixel) + channel);
  }
  HWY_INLINE void store(IntVec sum, void* out, int64_t at) const {
    lanes.store(sum, static_cast<int32_t*>(out) + at);
  }

  IntVec start;
  int64_t channel;
  Lanes lanes;
};

#if HWY_TARGET <= HWY_AVX2

// The bytes of two rows become the halves of a word, which one instruction multiplies.
template <class Lanes>
struct PairedPixels : BytePixels<Lanes>, Int16Dot {
  static constexpr int kTapRows = 2;

  HWY_INLINE PairedPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : BytePixels<Lanes>(row, channel, lanes) {}

  // Past the last row the weights are 0, so the upper halves may hold anything.
  HWY_INLINE IntVec load(const std::byte* const* pixel, int64_t span, int64_t rows_left) const {
    const ByteVec upper = this->load_bytes(pixel[0]);
    if (rows_left == 1) return hn::PromoteTo(kInts, upper);
    const ByteVec lower = this->load_bytes(pixel[span]);
#if HWY_TARGET == HWY_AVX2
    // A load can broadcast for nothing, and then no shuffle has to cross the middle of the register.
    const __m256i both = _mm256_blend_epi32(_mm256_broadcastq_epi64(upper.raw),
                                            _mm256_broadcastq_epi64(lower.raw), 0b11001100);
    const IntVec order =
        hn::Iota(kInts, 0) * hn::Set(kInts, 0x00010001) + hn::Set(kInts, static_cast<int32_t>(0x80088000));
    return {_mm256_shuffle_epi8(both, order.raw)};
#else
    return hn::Or(hn::PromoteTo(kInts, upper), hn::ShiftLeft<16>(hn::PromoteTo(kInts, lower)));
#endif
  }
};

#else

// Bytes times float weights. The sums are whole numbers that floats hold exactly.
template <class Lanes>
struct WidenedPixels : Float32Dot {
  static constexpr int kTapRows = 1;

  HWY_INLINE WidenedPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : bytes(row, channel, lanes), start(splat(0)), channel(bytes.channel), lanes(lanes) {}

  HWY_INLINE Vec load(const std::byte* const* pixel, int64_t, int64_t) const {
    return to_floats(bytes.load_bytes(*pixel));
  }
  HWY_INLINE void store(Vec sum, void* out, int64_t at) const {
    bytes.store(hn::ConvertTo(kInts, sum) + bytes.start, out, at);
  }

  BytePixels<Lanes> bytes;
  Vec start;
  int64_t channel;
  Lanes lanes;
};

#endif

#if HWY_TARGET == HWY_AVX3
// The bytes of up to four rows are shuffled into words, which one instruction multiplies.
template <class Lanes>
struct VnniPixels : BytePixels<Lanes>, VnniByteDot {
  static constexpr int kTapRows = 4;

  HWY_INLINE VnniPixels(const DepthwiseRow& row, int64_t channel, Lanes lanes)
      : BytePixels<Lanes>(row, channel, lanes) {}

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
};
#endif

// Only floats have a residual or an activation.
template <template <class> class Pixels>
constexpr bool kAreFloats = std::is_same_v<Pixels<AllLanes>, FloatPixels<AllLanes>>;

// For `count` pixels of the result from `first` on.
HWY_INLINE void activate_pixels(const DepthwiseRow& row, int64_t first, int64_t count) {
  if (!row.post_ops.has_activation()) return;
  float* const out = static_cast<float*>(row.out) + first * row.out_stride;
  if (row.out_stride == row.channels)
    return activate(row.post_ops.activation, out, 1, 0, count * row.channels, out);
  activate(row.post_ops.activation, out, count, row.out_stride, row.channels, out);
}

// Calls `body(i)` for each i below kCount. g++ unrolls these loops too late to keep their arrays in
// registers.
template <int kCount, int kIndex = 0, class Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (kIndex < kCount) {
    body(std::integral_constant<int, kIndex>());
    unrolled<kCount, kIndex + 1>(body);
  }
}

// Marks a window whose width and stride are not known at compile time.
constexpr int kAnySize = 0;

// Adds row `y` of the taps to the sums of the pixels from `first` on. If the taps and the stride are known,
// each input is loaded once for all the results that it is part of. `rows_left` is as `load` takes it.
template <int kTaps, int kStride, int kCount, class Pixels, class SumVec>
HWY_INLINE void add_tap_row(const DepthwiseRow& row, int64_t y, int64_t rows_left, int64_t first,
                            const Pixels& pixels, SumVec (&sums)[kCount]) {
  using Word = typename Pixels::Word;
  const std::byte* const* inputs = row.pixels + y * row.span + first * row.stride;
  const int64_t first_word = y / Pixels::kTapRows * row.tap_columns;
  const Word* const weights =
      static_cast<const Word*>(row.weights) + first_word * row.all_channels + pixels.channel;
  if constexpr (kTaps == kAnySize) {
    for (int64_t tap = 0; tap < row.tap_columns; ++tap) {
      const VecOf<Word> weight = pixels.lanes.load(weights + tap * row.all_channels);
      unrolled<kCount>([&](auto p) HWY_ATTR HR_INLINE_LAMBDA {
        const VecOf<Word> x = pixels.load(inputs + p * row.stride + tap * row.dilation, row.span, rows_left);
        Pixels::add(sums[p], x, weight);
      });
    }
  } else {
    VecOf<Word> taps[kTaps];
    unrolled<kTaps>([&](auto tap) HWY_ATTR HR_INLINE_LAMBDA {
      taps[tap] = pixels.lanes.load(weights + tap * row.all_channels);
    });
    unrolled<(kCount - 1) * kStride + kTaps>([&](auto column) HWY_ATTR HR_INLINE_LAMBDA {
      const VecOf<Word> x = pixels.load(inputs + column, row.span, rows_left);
      unrolled<kTaps>([&](auto tap) HWY_ATTR HR_INLINE_LAMBDA {
        constexpr int kStart = decltype(column)::value - decltype(tap)::value;
        if constexpr (kStart >= 0 && kStart % kStride == 0 && kStart / kStride < kCount)
          Pixels::add(sums[kStart / kStride], x, taps[tap]);
      });
    });
  }
}

// Makes one vector of channels for kCount pixels from `first` on, and stores those that are in the row.
template <template <class> class Pixels, int kTaps, int kStride, int kCount, class Lanes>
HWY_INLINE void filter_group(const DepthwiseRow& row, int64_t first, int64_t channel, Lanes lanes) {
  const Pixels<Lanes> pixels(row, channel, lanes);
  constexpr int kTapRows = Pixels<Lanes>::kTapRows;
  decltype(pixels.start) sums[kCount];
  unrolled<kCount>([&](auto p) HWY_ATTR HR_INLINE_LAMBDA { sums[p] = pixels.start; });
  int64_t y = 0;
  for (; y + kTapRows <= row.tap_rows; y += kTapRows)
    add_tap_row<kTaps, kStride>(row, y, kTapRows, first, pixels, sums);
  if (kTapRows > 1 && y < row.tap_rows)
    add_tap_row<kTaps, kStride>(row, y, kTapRows == 2 ? 1 : row.tap_rows - y, first, pixels, sums);

  unrolled<kCount>([&](auto p) HWY_ATTR HR_INLINE_LAMBDA {
    if (first + p >= row.width) return;
    const int64_t at = (first + p) * row.out_stride + channel;
    auto sum = sums[p];
    if constexpr (kAreFloats<Pixels> && kTaps == kAnySize) {
      const auto* const residual = static_cast<const float*>(row.post_ops.residual);
      if (residual != nullptr) sum += lanes.load(residual + at);
    }
    pixels.store(sum, row.out, at);
  });
}

// For any window. The row is a copy, so that no store can change it.
template <template <class> class Pixels>
void depthwise_in_general(const DepthwiseRow row) {
  for (int64_t first = 0; first < row.width; first += kDepthwisePixels) {
    for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR {
      filter_group<Pixels, kAnySize, kAnySize, kDepthwisePixels>(row, first, channel, lanes);
    });
    if constexpr (kAreFloats<Pixels>)
      activate_pixels(row, first, std::min(kDepthwisePixels, row.width - first));
  }
}

// The loops below need a whole vector of channels, and no residual.

template <template <class> class Pixels, int kTaps, int kStride, int kCount>
HWY_NOINLINE void filter_all_channels(const DepthwiseRow row, int64_t first) {
  for_each_whole_vector(row.channels, [&](int64_t channel) HWY_ATTR HR_INLINE_LAMBDA {
    filter_group<Pixels, kTaps, kStride, kCount>(row, first, channel, AllLanes());
  });
  if constexpr (kAreFloats<Pixels>) activate_pixels(row, first, std::min<int64_t>(kCount, row.width - first));
}

// Rows are often short, so a second size of group saves much of what the last one would waste.
template <template <class> class Pixels, int kTaps, int kStride>
void depthwise_in_groups(const DepthwiseRow& row) {
  constexpr int kLarge = kDepthwisePixels;
  constexpr int kSmall = 5;
  for (int64_t first = 0; first < row.width;) {
    const int64_t left = row.width - first;
    const bool is_small = left <= kSmall || (left > kLarge && left <= 2 * kSmall);
    if (is_small) {
      filter_all_channels<Pixels, kTaps, kStride, kSmall>(row, first);
    } else {
      filter_all_channels<Pixels, kTaps, kStride, kLarge>(row, first);
    }
    first += is_small ? kSmall : kLarge;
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
        pixels.lanes.load(static_cast<const Word*>(row.weights) + tap * row.all_channels + pixels.channel);

  const std::byte* const* column = row.pixels + first * kStride;
  // Adds the next column to the windows for which it is the left, the middle and the right one.
  const auto add_column = [&](SumVec* as_left, SumVec* as_middle,
                              SumVec* as_right) HWY_ATTR HR_INLINE_LAMBDA {
#pragma GCC unroll 3
    for (int y = 0; y < kWordRows; ++y) {
      const int tap_row = y * Pixels::kTapRows;
      const VecOf<Word> x = pixels.load(column + tap_row * row.span, row.span, 3 - tap_row);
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
  int64_t at = first * row.out_stride + pixels.channel - row.first_channel;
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
    at += row.out_stride;
  }
}

template <template <class> class Pixels, int kStride>
void depthwise_3x3(const DepthwiseRow row) {
  // A run is short enough that its lines are still in L1 for the next vector of channels.
  constexpr int64_t kLongestRun = (kAreFloats<Pixels> ? 28 : 112) / kStride;
  const int64_t run = ceil_div(row.width, ceil_div(row.width, kLongestRun));
  for (int64_t first = 0; first < row.width; first += run) {
    const int64_t count = std::min(run, row.width - first);
    for_each_whole_vector(row.channels, [&](int64_t channel) HWY_ATTR HR_INLINE_LAMBDA {
      slide_window<kStride>(row, first, count, Pixels<AllLanes>(row, channel, AllLanes()));
    });
    if constexpr (kAreFloats<Pixels>) activate_pixels(row, first, count);
  }
}

template <template <class> class Pixels>
void depthwise_of(const DepthwiseRow& row) {
  if (row.channels < kLanes || row.post_ops.residual != nullptr || row.dilation > 1)
    return depthwise_in_general<Pixels>(row);
  const auto has_taps_and_stride = [&](int64_t taps, int64_t stride) {
    return row.tap_columns == taps && row.stride == stride;
  };
  if (has_taps_and_stride(3, 1) && row.tap_rows == 3) return depthwise_3x3<Pixels, 1>(row);
  if (has_taps_and_stride(3, 2) && row.tap_rows == 3) return depthwise_3x3<Pixels, 2>(row);
  if (has_taps_and_stride(5, 1)) return depthwise_in_groups<Pixels, 5, 1>(row);
  if (has_taps_and_stride(5, 2)) return depthwise_in_groups<Pixels, 5, 2>(row);
  if (has_taps_and_stride(7, 1)) return depthwise_in_groups<Pixels, 7, 1>(row);
  depthwise_in_general<Pixels>(row);
}

ir::ProductFormat byte_depthwise_format() {
  if (HWY_TARGET == HWY_AVX3 && processor_has(Extension::kAvx512Vnni)) return ir::ProductFormat::kUInt8Int8;
  return HWY_TARGET <= HWY_AVX2 ? ir::ProductFormat::kUInt8Int16 : ir::ProductFormat::kUInt8Float32;
}

void depthwise(const DepthwiseRow& row) {
  if (row.format == ir::ProductFormat::kFloat32) return depthwise_of<FloatPixels>(row);
#if HWY_TARGET == HWY_AVX3
  if (row.format == ir::ProductFormat::kUInt8Int8) return depthwise_of<VnniPixels>(row);
#endif
#if HWY_TARGET <= HWY_AVX2
  depthwise_of<PairedPixels>(row);
#else
  depthwise_of<WidenedPixels>(row);
#endif
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
