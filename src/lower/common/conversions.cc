#include "lower/common/conversions.h"

#include <string_view>

#include "base/dtype_traits.h"
#include "base/element.h"

namespace hr::lower {

// float8_e8m0fnu holds only powers of two. The IR's cast rounds down, so the other modes start from that.
static Value cast_to_power_of_two(Builder& b, const NodeContext& node, Value x) {
  constexpr double kLargest = 0x1p127;
  const Value magnitude = b.unary(Op::kAbs, b.cast(x, DType::kFloat64));
  const Value in_range = b.min(magnitude, b.scalar_like(magnitude, kLargest));
  const Value below = b.cast(b.cast(in_range, DType::kFloat8E8M0), DType::kFloat64);

  const std::string_view mode = node.choice("round_mode", {"up", "down", "nearest"});
  const double threshold = mode == "nearest" ? 1.5 : 2;
  const Value rounds_up =
      mode == "up" ? b.less(below, magnitude) : b.less_equal(b.mul(below, threshold), magnitude);
  Value power = b.select(rounds_up, b.mul(below, 2), below);
  if (node.flag("saturate", true)) power = b.min(power, b.scalar_like(power, kLargest));
  return b.cast(power, DType::kFloat8E8M0);
}

Value cast_saturating(Builder& b, const NodeContext& node, Value x, DType to) {
  if (!is_tiny_float(to) || b.dtype(x) == to) return b.cast(x, to);
  if (to == DType::kFloat8E8M0) return cast_to_power_of_two(b, node, x);
  if (!node.flag("saturate", true)) return b.cast(x, to);
  const auto largest = static_cast<float>(range_of(to).second);
  const Value wide = b.dtype(x) == DType::kFloat64 ? x : b.cast(x, DType::kFloat32);
  return b.cast(b.clamp(wide, -largest, largest), to);
}

}  // namespace hr::lower
