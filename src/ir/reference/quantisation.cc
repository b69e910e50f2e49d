// To, from and between quantised values.
#include "ir/quantisation.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/element.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

// Stores `function(x, scale, zero point)` for each element. The arithmetic is that of float32.
template <class Function>
void map_with_scale(const Node& node, Operands in, void* out, Function function) {
  const Store<double> write = storer<double>(node.type.dtype);
  const std::array loaders = {loader<double>(in[0].type->dtype), loader<double>(in[1].type->dtype),
                              loader<double>(in[2].type->dtype)};
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    const auto read = [&](size_t i) {
      return static_cast<float>(
          loaders[i](in[i].data, position_in(in[i].type->shape, index, node.type.rank())));
    };
    write(out, position, function(read(0), read(1), read(2)));
  });
}

void quantise(const Node& node, Operands in, void* out) {
  const Bounds range = saturation_bounds(node.type.dtype);
  map_with_scale(node, in, out, [&](float x, float scale, float zero_point) {
    return clamp(std::nearbyint(x / scale) + zero_point, range);
  });
}

void dequantise(const Node& node, Operands in, void* out) {
  map_with_scale(node, in, out,
                 [](float x, float scale, float zero_point) { return (x - zero_point) * scale; });
}

// Ties round away from 0.
int64_t rounding_shift_right(int64_t x, int bits) {
  const int64_t half = (int64_t{1} << bits) / 2;
  const int64_t magnitude = (std::abs(x) + half) >> bits;
  return x < 0 ? -magnitude : magnitude;
}

// gemmlowp's SaturatingRoundingDoublingHighMul, followed by its RoundingDivideByPOT.
int64_t scale_rounding_twice(int32_t sum, int32_t multiplier, int32_t shift) {
  const int64_t raised = std::clamp<int64_t>(sum * (int64_t{1} << std::max(shift, 0)), INT32_MIN, INT32_MAX);
  const int64_t high_half = (raised * multiplier + (1 << 30)) >> 31;
  return rounding_shift_right(high_half, std::max(-shift, 0));
}

void requantise(const Node& node, Operands in, void* out) {
  const int32_t* sums = elements<int32_t>(in[0]);
  const int32_t* multipliers = elements<int32_t>(in[1]);
  const int32_t* shifts = elements<int32_t>(in[2]);
  const auto& attrs = node.get<Requantisation>();
  const Store<int64_t> write = storer<int64_t>(node.type.dtype);
  const int64_t size = node.type.size();
  const int64_t columns = node.type.shape.back();
  for (int64_t row_start = 0; row_start < size; row_start += columns) {
    for (int64_t i = 0; i < columns; ++i)
      write(out, row_start + i, requantise_sum(sums[row_start + i], multipliers[i], shifts[i], attrs));
  }
}

void lookup(const Node& node, Operands in, void* out) {
  const uint8_t* table = elements<uint8_t>(in[0]);
  const int64_t size = node.type.size();
  for (int64_t i = 0; i < size; ++i) {
    int entry = 0;
    for (const Operand& operand : in.subspan(1)) entry = 256 * entry + elements<uint8_t>(operand)[i];
    static_cast<uint8_t*>(out)[i] = table[entry];
  }
}

}  // namespace

int32_t requantise_sum(int32_t sum, int32_t multiplier, int32_t shift, const Requantisation& attrs) {
  shift = std::clamp(shift, -31, 30);
  const int64_t scaled = attrs.rounds_twice ? scale_rounding_twice(sum, multiplier, shift)
                                            : rounding_shift_right(int64_t{sum} * multiplier, 31 - shift);
  return static_cast<int32_t>(std::clamp(scaled + attrs.zero_point, attrs.low, attrs.high));
}

Form quantisation_form(Op op) {
  switch (op) {
    case Op::kQuantise: return quantise;
    case Op::kDequantise: return dequantise;
    case Op::kRequantise: return requantise;
    case Op::kLookup: return lookup;
    default: return nullptr;
  }
}

}  // namespace hr::ir::reference
