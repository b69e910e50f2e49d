// Integer arithmetic on quantised data.
#include <algorithm>

#include "base/element.h"
#include "ir/reference_parts.h"

namespace hr::ir::reference {

static int64_t shifted_right(int64_t x, int bits) {
  const int64_t size = (std::abs(x) + (int64_t{1} << bits >> 1)) >> bits;
  return x < 0 ? -size : size;
}

int32_t requantised(int32_t sum, int32_t multiplier, int32_t shift, const Requantising& how) {
  shift = std::clamp(shift, -31, 30);
  const auto rounded_twice = [&] {
    const int64_t widened =
        std::clamp<int64_t>(sum * (int64_t{1} << std::max(shift, 0)), INT32_MIN, INT32_MAX);
    return shifted_right((widened * multiplier + (1 << 30)) >> 31, std::max(-shift, 0));
  };
  const int64_t steps =
      how.rounds_twice ? rounded_twice() : shifted_right(int64_t{sum} * multiplier, 31 - shift);
  return static_cast<int32_t>(std::clamp(steps + how.zero, how.low, how.high));
}

void requantise(const Node& node, Operands in, void* out) {
  const auto words = [&](size_t i) { return static_cast<const int32_t*>(in[i].data); };
  const Store<int64_t> write = storer<int64_t>(node.type.dtype);
  const auto& how = node.get<Requantising>();
  for (int64_t row = 0, size = node.type.size(), columns = node.type.shape.back(); row < size;
       row += columns) {
    for (int64_t i = 0; i < columns; ++i)
      write(out, row + i, requantised(words(0)[row + i], words(1)[i], words(2)[i], how));
  }
}

void lookup(const Node& node, Operands in, void* out) {
  const auto bytes = [&](size_t i) { return static_cast<const uint8_t*>(in[i].data); };
  for (int64_t i = 0, size = node.type.size(); i < size; ++i)
    static_cast<uint8_t*>(out)[i] = bytes(0)[in.size() == 2 ? bytes(1)[i] : 256 * bytes(1)[i] + bytes(2)[i]];
}

}  // namespace hr::ir::reference
