// The end of an integer product: from its sums to floats or bytes. ir::Rescale gives the formulas.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// Calls `body(value, at, lanes)` with each vector of sums, scaled and shifted, and its place in the result.
// The block is a copy, so that no store can change it.
template <class Body>
HWY_INLINE void for_each_scaled(const RescaleBlock block, const Body& body) {
  const auto* const scales = static_cast<const float*>(block.scales);
  const auto* const shifts = static_cast<const float*>(block.shifts);
  for (int64_t row = 0; row < block.rows; ++row) {
    const int32_t* const sums = block.sums + row * block.sums_stride;
    for_each_vector(block.columns, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec sum = hn::ConvertTo(kFloats, lanes.load(sums + i));
      const Vec value = hn::MulAdd(sum, lanes.load(scales + i), lanes.load(shifts + i));
      body(value, row * block.out_stride + i, lanes);
    });
  }
}

void rescale_to_floats(const RescaleBlock& block) {
  const ir::Epilogue& epilogue = *block.epilogue;
  const auto* const residual = static_cast<const float*>(block.residual);
  auto* const out = static_cast<float*>(block.out);
  const Vec low = splat(epilogue.bounds.low);
  const Vec high = splat(epilogue.bounds.high);
  for_each_scaled(block, [&](Vec value, int64_t at, auto lanes) HWY_ATTR {
    if (residual != nullptr) value += lanes.load(residual + at);
    lanes.store(clamp(value, low, high), out + at);
  });
  if (epilogue.activation != ir::Op::kCast)
    activate(epilogue.activation, out, block.rows, block.out_stride, block.columns, out);
}

template <bool kHasResidual>
void rescale_to_bytes(const RescaleBlock& block) {
  const ir::Epilogue& epilogue = *block.epilogue;
  const ir::Rescale& how = epilogue.rescale;
  const Vec low = splat(epilogue.bounds.low);
  const Vec high = splat(epilogue.bounds.high);
  const ByteVec zero_point = hn::Set(kBytes, static_cast<uint8_t>(static_cast<int>(how.zero_point)));

  const Vec product_low = splat(how.product_bounds.low);
  const Vec product_high = splat(how.product_bounds.high);
  const Vec product_scale = splat(how.product_scale);
  const Vec residual_scale = splat(how.residual_scale);
  // Flipping the top bit of a signed byte adds 128 and makes it unsigned, so one loop serves both kinds.
  const ByteVec flip = hn::Set(kBytes, block.is_residual_signed ? 128 : 0);
  const Vec offset = splat(block.is_residual_signed ? how.offset - 128 * how.residual_scale : how.offset);

  const auto* const residual = static_cast<const uint8_t*>(block.residual);
  auto* const out = static_cast<uint8_t*>(block.out);
  for_each_scaled(block, [&](Vec value, int64_t at, auto lanes) HWY_ATTR {
    if constexpr (kHasResidual) {
      const Vec product = round_to_nearest(saturate(value, product_low, product_high));
      const Vec addend = to_floats(hn::Xor(lanes.load(residual + at), flip));
      value = hn::MulAdd(product, product_scale, hn::MulAdd(addend, residual_scale, offset));
    }
    const IntVec rounded = hn::BitCast(kInts, saturate(value, low, high) + splat(kRoundingBias));
    lanes.store(low_bytes(rounded) + zero_point, out + at);
  });
}

void rescale_in_fixed_point(const RescaleBlock& block) {
  const ir::Requantisation& how = *block.epilogue->rescale.fixed_point;
  const auto* const multipliers = static_cast<const int32_t*>(block.scales);
  const auto* const shifts = static_cast<const int32_t*>(block.shifts);
  for_each_vector(block.columns, [&](int64_t first, auto lanes) HWY_ATTR {
    if (are_small_factors(multipliers + first, shifts + first, lanes.size())) {
      requantise_columns(block, requantiser_for(block, first, lanes), first, lanes);
      return;
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      const int32_t* const sums = block.sums + row * block.sums_stride;
      uint8_t* const out = static_cast<uint8_t*>(block.out) + row * block.out_stride;
      for (int64_t i = first; i < first + lanes.size(); ++i)
        out[i] = ir::reference::requantise_sum(sums[i], multipliers[i], shifts[i], how);
    }
  });
}

}  // namespace

void rescale(const RescaleBlock& block) {
  const ir::Rescale& how = block.epilogue->rescale;
  if (how.fixed_point) return rescale_in_fixed_point(block);
  if (how.to == DType::kFloat32) return rescale_to_floats(block);
  if (block.residual != nullptr) return rescale_to_bytes<true>(block);
  rescale_to_bytes<false>(block);
}

void requantise_scalars(int32_t* sums, const int32_t* multipliers, const int32_t* shifts, int64_t count,
                        const ir::Requantisation& how) {
  for (int64_t i = 0; i < count; ++i)
    sums[i] = ir::reference::requantise_sum(sums[i], multipliers[i], shifts[i], how);
}

}  // namespace hr::cpu::HWY_NAMESPACE
