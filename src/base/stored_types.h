// The element types that C++ lacks. Each is made from a double and gives its `value()`.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace hr::stored {

/// The bits of `size`, rounded to nearest even, in a float with no upper limit to its exponent.
inline int rounded_magnitude(double size, int fraction_bits, int bias) {
  // A fraction that rounds up to the next power of two carries into the exponent by itself.
  const int exponent = size == 0 ? 1 - bias : std::max(std::ilogb(size), 1 - bias);
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(size, fraction_bits - exponent)));
  return ((exponent + bias - 1) << fraction_bits) + units;
}

/// float16 and bfloat16. To and from float there are no branches, so that loops vectorise.
template <int kFractionBits>
struct Half {
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1, kShift = 23 - kFractionBits;
  static constexpr int kOne = 1 << kFractionBits, kInfinity = 0x8000 - kOne, kNan = kInfinity | kOne / 2;

  Half() = default;
  explicit Half(double value) {
    int magnitude = std::isnan(value) ? kNan : kInfinity;
    if (std::isfinite(value))
      magnitude = std::min(rounded_magnitude(std::abs(value), kFractionBits, kBias), kInfinity);
    bits = static_cast<uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }
  explicit Half(float value) {
    const auto whole = std::bit_cast<uint32_t>(value);
    const auto size = static_cast<int32_t>(whole & 0x7FFFFFFF), finite = std::min(size, 0x7F800000);
    const int32_t rounded = finite - ((127 - kBias) << 23) + (1 << (kShift - 1)) - 1 + (size >> kShift & 1);
    int32_t magnitude = std::min(rounded >> kShift, kInfinity);
    if constexpr (kBias < 127) {
      // Beside 0.5, a float's last bit has the size of a subnormal half's.
      const int32_t subnormal = std::bit_cast<int32_t>(std::abs(value) + 0.5F) - std::bit_cast<int32_t>(0.5F);
      magnitude ^= (magnitude ^ subnormal) & -static_cast<int32_t>(size < (128 - kBias) << 23);
    }
    bits = static_cast<uint16_t>((size > finite ? kNan : magnitude) | (whole >> 16 & 0x8000));
  }

  float value() const {
    const int32_t magnitude = bits & 0x7FFF, moved = magnitude << kShift;
    int32_t size = magnitude >= kInfinity ? moved | 0x7F800000 : moved + ((127 - kBias) << 23);
    if constexpr (kBias < 127) {
      const auto subnormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
      size ^= (size ^ subnormal) & -static_cast<int32_t>(magnitude < kOne);
    }
    return std::bit_cast<float>(size | (bits & 0x8000) << 16);
  }

  uint16_t bits;
};

/// Which bit patterns of a TinyFloat are not numbers.
enum class Specials { kIeee, kAllOnesIsNan, kMinusZeroIsNan, kNone };

/// A float of up to 8 bits. What is too large becomes an infinity, or else NaN, or else the largest.
template <int kBits, int kFractionBits, int kBias, Specials kSpecials>
struct TinyFloat {
  static constexpr int kSign = 1 << (kBits - 1), kOne = 1 << kFractionBits;
  static constexpr int kLargest = kSign - 1 -
                                  (kSpecials == Specials::kIeee           ? kOne
                                   : kSpecials == Specials::kAllOnesIsNan ? 1
                                                                          : 0);

  TinyFloat() = default;
  explicit TinyFloat(double value) {
    constexpr int kOverflow = kSpecials == Specials::kNone ? kLargest : kLargest + 1;
    int magnitude = kOverflow;
    if (std::isfinite(value))
      magnitude = std::min(rounded_magnitude(std::abs(value), kFractionBits, kBias), kOverflow);
    if (std::isnan(value) && kSpecials == Specials::kIeee) magnitude |= kOne / 2;
    if (std::isnan(value) && kSpecials == Specials::kNone) magnitude = 0;
    const bool has_sign = std::signbit(value) && (magnitude > 0 || kSpecials != Specials::kMinusZeroIsNan);
    bits = static_cast<uint8_t>(magnitude | (has_sign ? kSign : 0));
  }

  float value() const {
    const int magnitude = bits & (kSign - 1), exponent = magnitude >> kFractionBits;
    if (kSpecials == Specials::kMinusZeroIsNan && bits == kSign) return NAN;
    float size = std::ldexp(static_cast<float>(magnitude % kOne + (exponent > 0 ? kOne : 0)),
                            std::max(exponent, 1) - kBias - kFractionBits);
    if (magnitude > kLargest)
      size = kSpecials == Specials::kIeee && magnitude == kLargest + 1 ? INFINITY : NAN;
    return (bits & kSign) != 0 ? -size : size;
  }

  uint8_t bits;
};

/// float8_e8m0fnu. It rounds down, and what is too large becomes NaN.
struct PowerOfTwo {
  PowerOfTwo() = default;
  explicit PowerOfTwo(double value)
      : bits(std::isfinite(value) ? static_cast<uint8_t>(std::clamp(std::ilogb(value), -127, 128) + 127)
                                  : 255) {}
  double value() const { return bits == 255 ? NAN : std::ldexp(1.0, bits - 127); }

  uint8_t bits;
};

/// An integer in the low bits of a byte.
template <int kBits, bool kSigned>
struct TinyInteger {
  static constexpr int kMask = (1 << kBits) - 1, kSign = kSigned ? 1 << (kBits - 1) : 0;

  TinyInteger() = default;
  explicit TinyInteger(double value)
      : bits(std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) & kMask : 0) {}
  int value() const { return ((bits & kMask) ^ kSign) - kSign; }

  uint8_t bits;
};

/// Files may hold any non-zero byte for true, which C++'s bool may not.
struct Boolean {
  Boolean() = default;
  explicit Boolean(double value) : byte(value != 0 ? 1 : 0) {}
  int value() const { return byte != 0 ? 1 : 0; }

  uint8_t byte;
};

}  // namespace hr::stored
