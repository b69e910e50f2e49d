// TFLite's arithmetic on quantised data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "formats/tflite/operator_context.h"

namespace hr::tflite {

/// A fused activation, in the schema's order.
enum class Activation : uint8_t { kNone, kRelu, kReluN1To1, kRelu6, kTanh };

Activation activation_in(const OperatorContext& ctx, int slot);
Value activate(const Value& x, Activation activation);

/// The type, scale, zero point and range of a tensor that is quantised as a whole, in its held form.
struct QuantisedType {
  explicit QuantisedType(const TensorInfo& tensor);
  /// Plain integers, with a scale of 1.
  explicit QuantisedType(DType dtype);
  bool operator==(const QuantisedType&) const = default;

  /// The same, but it saturates at these real numbers.
  QuantisedType within(double least, double greatest) const;
  QuantisedType within(Activation activation) const;

  Value dequantise(const Value& values) const;
  /// Ties round away from zero, so this is not ONNX's QuantizeLinear.
  Value quantise(const Value& real) const;
  /// The values less the zero point.
  Value centred(const Value& values, DType to = DType::kInt32) const;
  Tensor zero_point_tensor() const;

  DType dtype;
  float scale = 1;
  int64_t zero_point = 0;
  /// The least and the greatest quantised value.
  int64_t low, high;
};

/// Of data in the file's own type, per tensor or per channel.
Value dequantise(const Value& stored, const TensorInfo& tensor);

/// A factor as multiplier * 2^(shift - 31).
struct FixedPoint {
  explicit FixedPoint(double factor);
  int32_t multiplier = 0;
  int32_t shift = 0;
};

/// Most of TFLite's kernels round the product with the multiplier, and then again when they shift it.
enum class Rounding : uint8_t { kOnce, kTwice };

/// (sums + bias) * factor, as values of `to`. There is one factor, or one for each place on the last axis.
Value requantise(const Value& sums, const std::vector<double>& factors, const QuantisedType& to,
                 Rounding rounding = Rounding::kTwice, const Value& bias = {});
Value requantise(const Value& sums, const Argument& multipliers, const Argument& shifts,
                 const QuantisedType& to, Rounding rounding = Rounding::kTwice, const Value& bias = {});

using Pointwise = std::function<Value(const Values& operands)>;

/// Applies `function` to the first `count` inputs, in their held form. If they and the result are bytes, it
/// is applied to all 256 values when the model is compiled, and a run only looks the results up.
Value tabulate(const OperatorContext& ctx, size_t count, const Pointwise& function);
/// The same for a function of real numbers, whether the inputs are quantised or not.
Value map_real(const OperatorContext& ctx, size_t count, const Pointwise& function);

/// Floats that are quantised during the run, on their way into a product with int8 weights.
struct DynamicallyQuantised {
  /// The places that differ only along `axes` share a scale and a zero point.
  DynamicallyQuantised(const Value& x, const Axes& axes, bool is_asymmetric);

  Value dequantised() const;
  /// The values as uint8, in the held form.
  Value bytes() const;

  /// All are float32, and the values are in the range of int8. There is no zero point unless it is
  /// asymmetric.
  Value values, zero_point, scale;
};

/// Whether floats meet quantised weights.
bool is_hybrid(const OperatorContext& ctx, size_t x, size_t weights);
/// The floats `x` times the transposed matrix at input `weights`, which may be quantised.
Value project(const OperatorContext& ctx, const Value& x, size_t weights, bool is_asymmetric);
/// The same for `x` of a quantised `type`. It gives the exact sums.
Value project_quantised(const OperatorContext& ctx, const Value& x, const QuantisedType& type,
                        size_t weights);
/// The zero point of 8-bit weights, in their own type.
Tensor zero_point_of_weights(const TensorInfo& weights);

}  // namespace hr::tflite
