// The end of an integer product: from its sums to floats or bytes.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Calls `body(v, at, lanes)` with each vector of sums, scaled and shifted, and its place in the result.
template <class Body>
HWY_INLINE void for_each_scaled(const RescaledBlock block, const Body& body) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const auto* sums = reinterpret_cast<const float*>(block.sums + row * block.sums_stride);
    for_each_vector(block.columns, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec sum = hn::ConvertTo(kTag, hn::BitCast(Words(), lanes.load(sums + i)));
      body(hn::MulAdd(sum, lanes.load(block.scale + i), lanes.load(block.shift + i)),
           row * block.out_stride + i, lanes);
    });
  }
}

// A signed residual is an unsigned one with its top bit flipped, so one loop serves both.
template <bool kHasResidual>
void rescale_to_bytes(const RescaledBlock& block, const ir::Epilogue& epilogue) {
  const ir::Rescale& r = epilogue.rescale;
  const Bytes bytes;
  const auto flip = hn::Set(bytes, block.is_residual_signed ? 128 : 0);
  const Vec low = splat(epilogue.bounds.low), high = splat(epilogue.bounds.high),
            first_low = splat(r.first.low), first_high = splat(r.first.high), own = splat(r.own),
            other = splat(r.other),
            offset = splat(block.is_residual_signed ? r.offset - 128 * r.other : r.offset);
  // Adding this rounds to a whole number, and leaves that in the low bits.
  const Vec rounder = splat(0x1.8p23F);
  const auto zero = hn::Set(bytes, static_cast<uint8_t>(static_cast<int>(r.zero)));
  const auto* const residual = static_cast<const uint8_t*>(block.residual);
  auto* const out = static_cast<uint8_t*>(block.out);
  for_each_scaled(block, [&](Vec v, int64_t at, auto lanes) HWY_ATTR {
    if constexpr (kHasResidual) {
      const Vec added = hn::ConvertTo(kTag, hn::PromoteTo(Words(), hn::Xor(lanes.load(residual + at), flip)));
      v = hn::MulAdd(nearest(saturate(v, first_low, first_high)), own, hn::MulAdd(added, other, offset));
    }
    lanes.store(low_bytes(hn::BitCast(Words(), saturate(v, low, high) + rounder)) + zero, out + at);
  });
}

void rescale(const RescaledBlock& block, const ir::Epilogue& epilogue) {
  if (epilogue.rescale.exact) return requantise(block, *epilogue.rescale.exact);
  if (epilogue.rescale.to != DType::kFloat32)
    return (block.residual != nullptr ? rescale_to_bytes<true> : rescale_to_bytes<false>)(block, epilogue);
  const auto* const residual = static_cast<const float*>(block.residual);
  auto* const out = static_cast<float*>(block.out);
  const Vec low = splat(epilogue.bounds.low), high = splat(epilogue.bounds.high);
  for_each_scaled(block, [&](Vec v, int64_t at, auto lanes) HWY_ATTR {
    lanes.store(clamp(residual != nullptr ? v + lanes.load(residual + at) : v, low, high), out + at);
  });
  if (epilogue.activation != Op::kCast)
    activate(epilogue.activation, out, block.rows, block.out_stride, block.columns, out);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
