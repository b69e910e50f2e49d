// Reading a panel of weights in blocks. Each lane is one column of the product, so no sum crosses lanes.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBlockVectors = 2;
constexpr int64_t kBlockWidth = kBlockVectors * kLanes;
constexpr int64_t kVectorBytes = kLanes * sizeof(int32_t);
// From one word of a column's codes to the next.
constexpr int64_t kWordStride = kBlockVectors * kVectorBytes;

HWY_INLINE IntVec load_words(const std::byte* words, int v) {
  return AllLanes::load(reinterpret_cast<const int32_t*>(words + v * kVectorBytes));
}

// The bits of `mask`, after a shift to the right.
HWY_INLINE IntVec fields_of(IntVec words, int shift, uint32_t mask) {
  const auto bits = hn::BitCast(kUnsigneds, words);
  const auto shifted = shift == 0 ? bits : hn::ShiftRightSame(bits, shift);
  return hn::BitCast(kInts, hn::And(shifted, hn::Set(kUnsigneds, mask)));
}

HWY_INLINE Vec load_halves(const std::byte* halves) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Highway's emulation turns NaN and infinity into numbers.
  float lanes[kLanes];
  hr::convert(DType::kFloat16, halves, DType::kFloat32, lanes, kLanes);
  return AllLanes::load(lanes);
#else
  return hn::PromoteTo(kFloats, AllLanes::load(reinterpret_cast<const hwy::float16_t*>(halves)));
#endif
}

struct BlockHeader {
  // On Arm, g++ compiles an implicit constructor for another target than that of its vectors.
  HWY_INLINE BlockHeader() {}

  Vec scales[kBlockVectors], zero_points[kBlockVectors];
};

// For a product with int8: each weight of a group is code * scale + offset.
struct GroupHeader {
  HWY_INLINE GroupHeader() {}

  Vec scales[kBlockVectors], offsets[kBlockVectors];
};

// The types of a header's fields are not template parameters, since these branches are always foreseen and
// each would multiply the copies of every loop.
class HeaderReader {
 public:
  explicit HeaderReader(const BlockWeights& weights)
      : scale_type_(weights.layout.scale_type),
        zero_point_type_(weights.layout.zero_point_type.value_or(DType::kFloat32)),
        has_zero_points_(weights.layout.zero_point_type.has_value()),
        has_offsets_(weights.layout.matrix.encoded &&
                     traits(weights.layout.matrix.encoded->encoding).has_offsets),
        scale_bytes_(weights.sizes.scale_bytes),
        factors_offset_(weights.sizes.factors_offset),
        factor_bytes_(weights.sizes.factor_bytes),
        zero_point_(static_cast<float>(weights.layout.matrix.zero_point)) {}

  HWY_INLINE BlockHeader operator()(const std::byte* block) const {
    BlockHeader header;
    load_floats(scale_type_, block, header.scales);
    const std::byte* const zero_points = block + scale_bytes_;
    if (!has_zero_points_) {
#pragma GCC unroll 2
      for (int v = 0; v < kBlockVectors; ++v) header.zero_points[v] = splat(zero_point_);
    } else if (zero_point_type_ == DType::kUInt8) {
#pragma GCC unroll 2
      for (int v = 0; v < kBlockVectors; ++v)
        header.zero_points[v] =
            to_floats(AllLanes::load(reinterpret_cast<const uint8_t*>(zero_points) + v * kLanes));
    } else {
      load_floats(zero_point_type_, zero_points, header.zero_points);
    }
    return header;
  }

  // `group` counts from the block's start.
  HWY_INLINE GroupHeader operator()(const std::byte* block, int64_t group) const {
    const BlockHeader of_block = (*this)(block);
    const auto* const factors =
        reinterpret_cast<const int8_t*>(block + factors_offset_ + group * factor_bytes_);
    const auto times_factors = [&](Vec x, int vector) HWY_ATTR HR_INLINE_LAMBDA {
      if (factor_bytes_ == 0) return x;
      return x * hn::ConvertTo(kFloats, hn::PromoteTo(kInts, AllLanes::load(factors + vector * kLanes)));
    };
    GroupHeader header;
#pragma GCC unroll 2
    for (int v = 0; v < kBlockVectors; ++v) {
      header.scales[v] = times_factors(of_block.scales[v], v);
      if (has_offsets_) {
        const Vec offsets = load_halves(block + scale_bytes_ + v * kVectorBytes / 2);
        header.offsets[v] = times_factors(offsets, kBlockVectors + v);
      } else {
        header.offsets[v] = hn::Neg(of_block.zero_points[v]) * header.scales[v];
      }
    }
    return header;
  }

 private:
  static HWY_INLINE void load_floats(DType type, const std::byte* at, Vec (&out)[kBlockVectors]) {
    if (type == DType::kFloat32) {
#pragma GCC unroll 2
      for (int v = 0; v < kBlockVectors; ++v) out[v] = hn::BitCast(kFloats, load_words(at, v));
    } else {
#pragma GCC unroll 2
      for (int v = 0; v < kBlockVectors; ++v) out[v] = load_halves(at + v * kVectorBytes / 2);
    }
  }

  DType scale_type_, zero_point_type_;
  bool has_zero_points_, has_offsets_;
  int64_t scale_bytes_, factors_offset_, factor_bytes_;
  float zero_point_;
};

// The sums of a product's rows for one panel.
using PanelSums = float[kBlockWidth];

// Calls `visit(position in the panel, lanes)` for the vectors of the panel at `column` that are in use.
template <class Visit>
HWY_INLINE void for_each_panel_vector(const BlockProduct& product, int64_t column, const Visit& visit) {
  if (column + kBlockWidth > product.columns) return for_each_vector(product.columns - column, visit);
#pragma GCC unroll 2
  for (int v = 0; v < kBlockVectors; ++v) visit(v * kLanes, AllLanes());
}

// The sums start from the bias and the residual.
void start_sums(const BlockProduct& product, int64_t column, PanelSums* sums) {
  const auto* bias = static_cast<const float*>(product.post_ops.bias);
  const auto* residual = static_cast<const float*>(product.post_ops.residual);
  const int64_t rows = product.rows;
  const int64_t stride = product.out_stride;
  if (column + kBlockWidth > product.columns) std::memset(sums, 0, rows * sizeof(PanelSums));
  for_each_panel_vector(product, column, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec start = load_or_zero(lanes, bias, column + i);
    for (int64_t r = 0; r < rows; ++r)
      AllLanes::store(start + load_or_zero(lanes, residual, r * stride + column + i), sums[r] + i);
  });
  // The weights that stream by have pushed these out of the caches.
  const int64_t next = column + kBlockWidth;
  if (next >= product.columns) return;
  if (bias != nullptr) prefetch_to_l2(bias + next);
  for (int64_t r = 0; r < rows; ++r)
    prefetch_to_l2((residual != nullptr ? residual : product.out) + r * stride + next + kBlockWidth - 1);
}

void store_sums(const BlockProduct& product, int64_t column, PanelSums* sums) {
  const PostOps& post_ops = product.post_ops;
  const int64_t rows = product.rows;
  const int64_t stride = product.out_stride;
  float* const out = product.out + column;
  const Vec low = splat(post_ops.bounds.low);
  const Vec high = splat(post_ops.bounds.high);
  const bool is_gated = product.is_gated;
  for (int64_t r = 0; r < rows; ++r) {
    for_each_panel_vector(product, column, [&](int64_t i, auto lanes) HWY_ATTR {
      float* const target = out + r * stride + i;
      const Vec result = clamp(AllLanes::load(sums[r] + i), low, high);
      lanes.store(is_gated ? result * lanes.load(target) : result, target);
    });
  }
  if (post_ops.has_activation())
    activate(post_ops.activation, out, rows, stride, std::min(kBlockWidth, product.columns - column), out);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
