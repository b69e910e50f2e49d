// Products of weights in blocks with a left factor that stays float. Registers dequantise the weights.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Calls `visit(k, v, weights)` for each depth from `first` to `end`, and each vector of the panels in turn.
template <int kBits, int kPanels, class Visit>
HWY_INLINE void for_each_depth_of_codes(const BlockWeights& weights,
                                        const std::byte* const (&panels)[kPanels], int64_t first, int64_t end,
                                        const Visit& visit) {
  constexpr int kCodesPerWord = 32 / kBits;
  constexpr int64_t kPrefetchBytes = 32 * kWordStride;
  const HeaderReader read_header(weights);
  const int64_t block_size = weights.layout.matrix.block_size;
  const int64_t header_bytes = weights.sizes.header_bytes;
  const int64_t block_bytes = weights.sizes.block_bytes;
  int64_t k = first;
  for (int64_t block = first / block_size; k < end; ++block) {
    BlockHeader headers[kPanels];
#pragma GCC unroll 2
    for (int p = 0; p < kPanels; ++p) {
      prefetch_to_l1(panels[p] + block * block_bytes + kPrefetchBytes);
      headers[p] = read_header(panels[p] + block * block_bytes);
    }
    int64_t offset =
        block * block_bytes + header_bytes + (k - block * block_size) / kCodesPerWord * kWordStride;
    const auto visit_code = [&](int code) HWY_ATTR HR_INLINE_LAMBDA {
#pragma GCC unroll 4
      for (int i = 0; i < kPanels * kBlockVectors; ++i) {
        const int p = i / kBlockVectors;
        const int v = i % kBlockVectors;
        const int shift = code % 4 * 8 + code / 4 * kBits;
        const IntVec codes = fields_of(load_words(panels[p] + offset, v), shift, (1U << kBits) - 1);
        visit(k + code, i,
              (hn::ConvertTo(kFloats, codes) - headers[p].zero_points[v]) * headers[p].scales[v]);
      }
    };
    const int64_t block_end = std::min(end, (block + 1) * block_size);
    for (; k + kCodesPerWord <= block_end; k += kCodesPerWord) {
#pragma GCC unroll 2
      for (int p = 0; p < kPanels; ++p) prefetch_to_l1(panels[p] + offset + kPrefetchBytes);
#pragma GCC unroll 16
      for (int code = 0; code < kCodesPerWord; ++code) visit_code(code);
      offset += kWordStride;
    }
#pragma GCC unroll 1
    for (int code = 0; k + code < block_end; ++code) visit_code(code);
    k = block_end;
  }
}

template <ir::CodeFormat kCodes>
HWY_INLINE Vec load_float_weights(const std::byte* at) {
  if constexpr (kCodes == ir::CodeFormat::kFloat32) {
    return AllLanes::load(reinterpret_cast<const float*>(at));
  } else if constexpr (kCodes == ir::CodeFormat::kFloat16) {
    return load_halves(at);
  } else {
    const auto bits = hn::PromoteTo(kUnsigneds, AllLanes::load(reinterpret_cast<const uint16_t*>(at)));
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(bits));
  }
}

// The same for any weights.
template <ir::CodeFormat kCodes, int kPanels, class Visit>
HWY_INLINE void for_each_depth(const BlockWeights& weights, const std::byte* const (&panels)[kPanels],
                               int64_t first, int64_t end, const Visit& visit) {
  if constexpr (holds_floats(kCodes)) {
    constexpr int64_t kBytesOfVector = kLanes * bits_of_code(kCodes) / 8;
    constexpr int64_t kPrefetchBytes = 4 << 10;
#pragma GCC unroll 2
    for (int64_t k = first; k < end; ++k) {
#pragma GCC unroll 4
      for (int i = 0; i < kPanels * kBlockVectors; ++i) {
        const int64_t in_depth = i % kBlockVectors * kBytesOfVector;
        const std::byte* const at = panels[i / kBlockVectors] + k * kBlockVectors * kBytesOfVector + in_depth;
        if (in_depth % kAlignment == 0) prefetch_to_l1(at + kPrefetchBytes);
        visit(k, i, load_float_weights<kCodes>(at));
      }
    }
  } else {
    for_each_depth_of_codes<bits_of_code(kCodes)>(weights, panels, first, end, visit);
  }
}

template <ir::CodeFormat kCodes>
void dequantise_panel(const BlockWeights& weights, int64_t first, int64_t end, float* out, int64_t stride) {
  const std::byte* const panels[] = {weights.panels};
  for_each_depth<kCodes>(weights, panels, first, end,
                         [=](int64_t k, int v, Vec values) HWY_ATTR HR_INLINE_LAMBDA {
                           AllLanes::store(values, out + (k - first) * stride + v * kLanes);
                         });
}

template <ir::CodeFormat kCodes, int kRows>
void multiply_float_rows(const BlockProduct& product) {
  // One row of one panel has too few sums to hide the latency of an addition.
  constexpr int kPanels = kRows == 1 ? 2 : 1;
  constexpr int kVectors = kPanels * kBlockVectors;
  const int64_t depth = product.weights.layout.matrix.depth;
  const auto* left = static_cast<const float*>(product.left);
  // Panels that go together are far apart, so that each is part of one long run of memory. If their number is
  // odd, the last is multiplied twice.
  const int64_t count = ceil_div(product.columns, kBlockWidth);
  const int64_t rounds = ceil_div(count, kPanels);
  for (int64_t round = 0; round < rounds; ++round) {
    const auto panel_at = [&](int p) { return round + p * rounds < count ? round + p * rounds : round; };
    const std::byte* panels[kPanels];
    PanelSums stored[kPanels][kRows];
    for (int p = 0; p < kPanels; ++p) {
      panels[p] = product.weights.panels + panel_at(p) * product.weights.sizes.panel_bytes;
      start_sums(product, panel_at(p) * kBlockWidth, stored[p]);
    }
    const auto place_of = [&](int r, int v) {
      return stored[v / kBlockVectors][r] + v % kBlockVectors * kLanes;
    };
    Vec sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = AllLanes::load(place_of(i / kVectors, i % kVectors));
    for_each_depth<kCodes>(product.weights, panels, 0, depth,
                           [&](int64_t k, int v, Vec weights) HWY_ATTR HR_INLINE_LAMBDA {
#pragma GCC unroll 4
                             for (int r = 0; r < kRows; ++r)
                               add_product(sums[r][v], splat(left[r * depth + k]), weights);
                           });
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kVectors; ++i)
      AllLanes::store(sums[i / kVectors][i % kVectors], place_of(i / kVectors, i % kVectors));
    for (int p = 0; p < kPanels; ++p) store_sums(product, panel_at(p) * kBlockWidth, stored[p]);
  }
}

template <ir::CodeFormat kCodes>
void multiply_floats(const BlockProduct& product) {
  static constexpr void (*kByRows[kMaxFloatRows])(const BlockProduct&) = {
      multiply_float_rows<kCodes, 1>, multiply_float_rows<kCodes, 2>, multiply_float_rows<kCodes, 3>,
      multiply_float_rows<kCodes, 4>};
  kByRows[product.rows - 1](product);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
