// TFLite's arithmetic on quantised data.
#pragma once

#include <functional>

#include "formats/tflite/call.h"

namespace hr::tflite {

/// In the schema's order.
enum class Activation : uint8_t { kNone, kRelu, kReluN1To1, kRelu6, kTanh };

Activation activation_in(const Call& call, int slot);
Value activate(const Value& x, Activation activation);

/// The numbers that a tensor's codes stand for, as they are held.
struct Grid {
  explicit Grid(const TensorInfo& tensor);
  /// Plain integers.
  explicit Grid(DType dtype);
  bool operator==(const Grid&) const = default;

  /// Saturates at these numbers.
  Grid within(double least, double greatest) const;
  Grid within(Activation activation) const;

  Value real(const Value& codes) const;
  Value codes(const Value& real) const;
  /// The codes less the zero point.
  Value centred(const Value& codes, DType to = DType::kInt32) const;
  Tensor zero_code() const;

  DType dtype;
  float scale = 1;
  int64_t zero = 0, low, high;
};

/// Of data in the file's own type, per tensor or per channel.
Value dequantise(const Value& stored, const TensorInfo& tensor);

/// A factor as multiplier * 2^(shift - 31).
struct FixedPoint {
  explicit FixedPoint(double factor);
  int32_t multiplier = 0, shift = 0;
};

/// Most of TFLite's kernels round the product with the multiplier, and then again when they shift it.
enum class Rounding : uint8_t { kOnce, kTwice };

/// (sums + bias) * factor, as codes of `to`. There is one factor, or one for each place on the last axis.
Value requantise(const Value& sums, const std::vector<double>& factors, const Grid& to,
                 Rounding rounding = Rounding::kTwice, const Value& bias = {});
Value requantise(const Value& sums, const Argument& multipliers, const Argument& shifts, const Grid& to,
                 Rounding rounding = Rounding::kTwice, const Value& bias = {});

using Pointwise = std::function<Value(const Values& operands)>;

/// Applies `function` to the first `count` inputs, as they are held. If those are bytes, it is applied to all
/// codes when the model is compiled, and a run only looks the results up. They must then be bytes too.
Value tabulate(const Call& call, size_t count, const Pointwise& function);
/// The same for a function of real numbers, whether the inputs are quantised or not.
Value map_real(const Call& call, size_t count, const Pointwise& function);

/// Floats on their way into a product with int8 weights: x is about (steps - zero) * scale.
struct DynamicCodes {
  DynamicCodes(const Value& x, const Axes& axes, bool is_asymmetric);
  Value real() const { return (is_given(zero) ? steps - zero : steps) * scale; }
  /// The steps as uint8, 128 larger. The clamp changes nothing, but shows that the cast is safe.
  Value bytes() const { return cast(clamp(steps + 128, 0, 255), DType::kUInt8); }

  /// All are float32. There may be no zero point.
  Value steps, zero, scale;
};

/// Whether floats meet quantised weights.
bool is_hybrid(const Call& call, size_t x, size_t weights);
/// The floats `x` times the transposed matrix at input `weights`, which may be quantised.
Value project(const Call& call, const Value& x, size_t weights, bool is_asymmetric);
/// The exact sums for codes of `grid`.
Value project_codes(const Call& call, const Value& x, const Grid& grid, size_t weights);
/// The zero point of 8-bit weights, in their own type.
Tensor zero_of_weights(const TensorInfo& weights);

}  // namespace hr::tflite
