// The element types that C++ lacks. Each is made from a double and gives its `value()`.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace hr::stored {

/// The exponent and fraction fields of a number that is not negative, rounded to nearest even, in a float
/// with no upper limit to its exponent.
inline int rounded_magnitude(double number, int fraction_bits, int bias) {
  const int least_exponent = 1 - bias;
  const int exponent = number == 0 ? least_exponent : std::max(std::ilogb(number), least_exponent);
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(number, fraction_bits - exponent)));
  // The significand's leading 1 adds one to the exponent field, and so does a fraction that rounds up to 2.
  return ((exponent + bias - 1) << fraction_bits) + significand;
}

/// `condition ? yes : no`, in a form that the compiler cannot turn into a branch.
inline int32_t blend(bool condition, int32_t yes, int32_t no) {
  const int32_t mask = -static_cast<int32_t>(condition);
  return no ^ ((no ^ yes) & mask);
}

/// float16 and bfloat16. To and from float there are no branches, so that loops vectorise.
template <int kFractionBits>
struct Half {
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr int kSign = 0x8000;
  static constexpr int kSmallestNormal = 1 << kFractionBits;
  static constexpr int kInfinity = kSign - kSmallestNormal;
  static constexpr int kNan = kInfinity | kSmallestNormal / 2;

  // How a float32 differs.
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr int kExponentOffset = (127 - kBias) << 23;
  static constexpr int kFloatInfinity = 0x7F800000;

  Half() = default;

  explicit Half(double value) {
    int magnitude = std::isnan(value) ? kNan : kInfinity;
    if (std::isfinite(value))
      magnitude = std::min(rounded_magnitude(std::abs(value), kFractionBits, kBias), kInfinity);
    bits = static_cast<uint16_t>(magnitude | (std::signbit(value) ? kSign : 0));
  }

  explicit Half(float value) {
    const auto float_bits = std::bit_cast<uint32_t>(value);
    const auto float_magnitude = static_cast<int32_t>(float_bits & 0x7FFFFFFF);
    const int32_t without_nan = std::min(float_magnitude, kFloatInfinity);
    // Just under a half, or a whole half if the last bit that is kept is odd: ties go to even.
    const int32_t rounding = (1 << (kDroppedBits - 1)) - 1 + ((float_magnitude >> kDroppedBits) & 1);
    int32_t magnitude = std::min((without_nan - kExponentOffset + rounding) >> kDroppedBits, kInfinity);
    if constexpr (kExponentOffset > 0) {
      // Beside 0.5, a float's last bit has the size of a subnormal half's.
      const int32_t subnormal = std::bit_cast<int32_t>(std::abs(value) + 0.5F) - std::bit_cast<int32_t>(0.5F);
      const bool is_subnormal = float_magnitude < kExponentOffset + (1 << 23);
      magnitude = blend(is_subnormal, subnormal, magnitude);
    }
    const bool is_nan = float_magnitude > without_nan;
    bits = static_cast<uint16_t>((is_nan ? kNan : magnitude) | ((float_bits >> 16) & kSign));
  }

  float value() const {
    const int32_t magnitude = bits & (kSign - 1);
    const int32_t widened = magnitude << kDroppedBits;
    int32_t float_magnitude = magnitude >= kInfinity ? widened | kFloatInfinity : widened + kExponentOffset;
    if constexpr (kExponentOffset > 0) {
      const auto subnormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
      float_magnitude = blend(magnitude < kSmallestNormal, subnormal, float_magnitude);
    }
    return std::bit_cast<float>(float_magnitude | ((bits & kSign) << 16));
  }

  uint16_t bits;
};

/// Which bit patterns of a TinyFloat are not numbers.
enum class Specials { kIeee, kAllOnesIsNan, kMinusZeroIsNan, kNone };

/// A float of up to 8 bits. What is too large becomes an infinity, or else NaN, or else the largest.
template <int kBits, int kFractionBits, int kBias, Specials kSpecials>
struct TinyFloat {
  static constexpr int kSign = 1 << (kBits - 1);
  static constexpr int kSmallestNormal = 1 << kFractionBits;

  /// How many of the highest magnitudes stand for infinity or NaN.
  static constexpr int reserved_magnitudes() {
    if (kSpecials == Specials::kIeee) return kSmallestNormal;
    return kSpecials == Specials::kAllOnesIsNan ? 1 : 0;
  }
  static constexpr int kLargest = kSign - 1 - reserved_magnitudes();

  TinyFloat() = default;
  explicit TinyFloat(double value) {
    constexpr int kOverflow = kSpecials == Specials::kNone ? kLargest : kLargest + 1;
    int magnitude = kOverflow;
    if (std::isfinite(value))
      magnitude = std::min(rounded_magnitude(std::abs(value), kFractionBits, kBias), kOverflow);
    if (std::isnan(value) && kSpecials == Specials::kIeee) magnitude |= kSmallestNormal / 2;
    if (std::isnan(value) && kSpecials == Specials::kNone) magnitude = 0;
    const bool has_sign = std::signbit(value) && (magnitude > 0 || kSpecials != Specials::kMinusZeroIsNan);
    bits = static_cast<uint8_t>(magnitude | (has_sign ? kSign : 0));
  }

  float value() const {
    if (kSpecials == Specials::kMinusZeroIsNan && bits == kSign) return NAN;
    const float absolute = absolute_value(bits & (kSign - 1));
    return (bits & kSign) != 0 ? -absolute : absolute;
  }

  static float absolute_value(int magnitude) {
    if (kSpecials == Specials::kIeee && magnitude == kLargest + 1) return INFINITY;
    if (magnitude > kLargest) return NAN;
    const int exponent = magnitude >> kFractionBits;
    const int leading_one = exponent > 0 ? kSmallestNormal : 0;
    const int significand = leading_one + magnitude % kSmallestNormal;
    return std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - kBias - kFractionBits);
  }

  uint8_t bits;
};

/// float8_e8m0fnu. It rounds down, and what is too large becomes NaN.
struct PowerOfTwo {
  static constexpr int kBias = 127;
  static constexpr uint8_t kNan = 255;

  PowerOfTwo() = default;
  explicit PowerOfTwo(double value) : bits(kNan) {
    if (std::isfinite(value))
      bits = static_cast<uint8_t>(std::clamp(std::ilogb(value), -kBias, kNan - kBias) + kBias);
  }
  double value() const { return bits == kNan ? NAN : std::ldexp(1.0, bits - kBias); }

  uint8_t bits;
};

/// An integer in the low bits of a byte.
template <int kBits, bool kSigned>
struct TinyInteger {
  static constexpr int kMask = (1 << kBits) - 1;
  static constexpr int kSign = kSigned ? 1 << (kBits - 1) : 0;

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
