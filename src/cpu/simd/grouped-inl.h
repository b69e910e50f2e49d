// Convolution in groups so narrow that a vector holds several. A product would leave most lanes idle. Here
// each lane gets the k-th channel of its own group by a shuffle, which all the taps of a row then share.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

// A vector holds no group, so nothing calls this.
constexpr void (*filter_groups)(const DepthwiseRow& row, int64_t group_size) = nullptr;

#else

// Makes one vector of channels for kCount pixels from `first` on, and stores those that are in the row.
template <int kStride, int kCount, class Lanes>
HWY_INLINE void filter_vector_of_groups(const DepthwiseRow& row, int64_t group_size, int64_t first,
                                        int64_t channel, Lanes lanes) {
  constexpr int kColumns = (kCount - 1) * kStride + kGroupedTaps;
  const FloatPixels<Lanes> pixels(row, channel, lanes);
  const IntVec group_starts = hn::And(hn::Iota(kInts, 0), hn::Set(kInts, static_cast<int32_t>(-group_size)));
  const int64_t tap_stride = group_size * row.all_channels;
  Vec sums[kCount];
  unrolled<kCount>([&](auto p) HWY_ATTR HR_INLINE_LAMBDA { sums[p] = pixels.start; });

  for (int64_t y = 0; y < row.tap_rows; ++y) {
    const std::byte* const* inputs = row.pixels + y * row.span + first * kStride;
    Vec columns[kColumns];
    unrolled<kColumns>([&](auto i) HWY_ATTR HR_INLINE_LAMBDA { columns[i] = pixels.load(inputs + i, 0, 0); });
    const float* weights =
        static_cast<const float*>(row.weights) + y * kGroupedTaps * tap_stride + pixels.channel;
    IntVec sources = group_starts;
    for (int64_t k = 0; k < group_size; ++k) {
      const auto shuffle = hn::IndicesFromVec(kFloats, sources);
      Vec taps[kGroupedTaps];
      unrolled<kGroupedTaps>(
          [&](auto tap) HWY_ATTR HR_INLINE_LAMBDA { taps[tap] = lanes.load(weights + tap * tap_stride); });
      unrolled<kColumns>([&](auto column) HWY_ATTR HR_INLINE_LAMBDA {
        const Vec x = hn::TableLookupLanes(columns[column], shuffle);
        unrolled<kGroupedTaps>([&](auto tap) HWY_ATTR HR_INLINE_LAMBDA {
          constexpr int kStart = decltype(column)::value - decltype(tap)::value;
          if constexpr (kStart >= 0 && kStart % kStride == 0 && kStart / kStride < kCount)
            add_product(sums[kStart / kStride], x, taps[tap]);
        });
      });
      sources += hn::Set(kInts, 1);
      weights += row.all_channels;
    }
  }

  const auto* const residual = static_cast<const float*>(row.post_ops.residual);
  unrolled<kCount>([&](auto p) HWY_ATTR HR_INLINE_LAMBDA {
    if (first + p >= row.width) return;
    const int64_t at = (first + p) * row.out_stride + channel;
    pixels.store(sums[p] + load_or_zero(lanes, residual, at), row.out, at);
  });
}

// The row is a copy, so that no store can change it.
template <int kStride, int kCount>
HWY_NOINLINE void filter_run_of_groups(const DepthwiseRow row, int64_t group_size, int64_t first) {
  for_each_vector(row.channels, [&](int64_t channel, auto lanes) HWY_ATTR HR_INLINE_LAMBDA {
    filter_vector_of_groups<kStride, kCount>(row, group_size, first, channel, lanes);
  });
}

// Rows are short, so they are cut into runs of three sizes, which waste little.
template <int kStride>
void filter_row_of_groups(const DepthwiseRow& row, int64_t group_size) {
  for (int64_t first = 0; first < row.width;) {
    const int64_t left = row.width - first;
    const int64_t even_share = ceil_div(left, ceil_div(left, kDepthwisePixels));
    if (even_share <= 5) {
      filter_run_of_groups<kStride, 5>(row, group_size, first);
      first += 5;
    } else if (even_share <= 7) {
      filter_run_of_groups<kStride, 7>(row, group_size, first);
      first += 7;
    } else {
      filter_run_of_groups<kStride, kDepthwisePixels>(row, group_size, first);
      first += kDepthwisePixels;
    }
  }
  activate_pixels(row, 0, row.width);
}

void filter_groups(const DepthwiseRow& row, int64_t group_size) {
  if (row.stride == 1) return filter_row_of_groups<1>(row, group_size);
  filter_row_of_groups<2>(row, group_size);
}

#endif

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
