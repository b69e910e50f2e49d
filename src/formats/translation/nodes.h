// Short ways to write ONNX nodes. A node goes into the innermost graph that its inputs belong to. Shapes are
// not known yet, so sizes are values too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "headrace/error.h"
#include "headrace/graph.h"

namespace hr::translation {

using Values = std::vector<Value>;

/// Thrown for what Headrace lacks. The reader goes on, so that one error can list it all.
class Unsupported : public ModelError {
 public:
  /// The message serves where no operator is to blame.
  explicit Unsupported(const std::string& detail)
      : ModelError("Headrace does not support a graph " + detail), detail(detail) {}
  /// Such as "with strings", or nothing if the whole operator is missing.
  std::string detail;
};

/// An ONNX operator's name, as a template's argument.
template <size_t kSize>
struct OnnxName {
  constexpr OnnxName(const char (&given)[kSize]) { std::copy_n(given, kSize, text); }
  char text[kSize] = {};
};

/// A value, or a constant that is yet to be made. A Shape stands for a list of int64.
struct Argument {
  Argument(Value value) : value(std::move(value)) {}
  Argument(Tensor tensor) : tensor(std::move(tensor)) {}
  Argument(const Shape& list) : tensor(Tensor::of(list)) {}

  Value value;
  std::optional<Tensor> tensor;
};
using Arguments = std::vector<Argument>;

/// As the end of a range: that of the axis.
inline constexpr int64_t kToEnd = INT64_MAX;

/// At least one input must be a value.
Values multi_op(const std::string& type, const Arguments& inputs, size_t outputs, Attributes attributes = {});
Value op(const std::string& type, const Arguments& inputs, Attributes attributes = {});
/// In the graph of `neighbour`.
Value constant(const Value& neighbour, const Tensor& tensor);
/// False for an optional input that is left out.
inline bool is_given(const Value& value) { return !value.name().empty(); }

Value cast(const Value& x, DType to);
Value transpose(const Value& x, const Axes& order);
/// The permutation that moves `count` axes, from `from` on, so that they start at `to`.
Axes moving_axes(int64_t rank, int64_t from, int64_t count, int64_t to);
Value reshape(const Value& x, const Argument& shape);
/// To one axis.
Value flatten(const Value& x);
/// From one element to no axis.
Value as_scalar(const Value& x);
Value unsqueeze(const Value& x, const Axes& axes);
Value squeeze(const Value& x, const Axes& axes);
/// [begin, end) along `axis`.
Value slice(const Value& x, int64_t begin, int64_t end = kToEnd, int64_t axis = 0);
/// The slice at `index`, without the axis.
Value pick(const Value& x, int64_t index, int64_t axis = 0);
Value gather(const Argument& x, const Argument& indices, int64_t axis = 0);
Value concat(const Arguments& parts, int64_t axis = 0);
/// The sizes of axes [begin, end).
Value shape_of(const Value& x, int64_t begin = 0, int64_t end = kToEnd);
/// The sizes of the axes of `x` that follow as many as `leading` has.
Value shape_after(const Value& x, const Value& leading);
/// As a list of one.
Value size_along(const Value& x, int64_t axis);
/// 0, 1, ..., end - 1 as int64.
Value iota(const Value& end);
/// `number`, in the type of `like`.
Value filled(const Value& like, double number, const Value& shape);
/// `kind` is "Sum", "Mean" and so on. The axes keep size 1.
Value reduce(const std::string& kind, const Value& x, const Axes& axes);

Value less(const Value& a, const Value& b);
Value is_negative(const Value& x);
Value where(const Value& condition, const Value& yes, const Value& no);
Value at_least(const Value& x, double low);
Value clamp(const Value& x, double low, double high);
/// Ties go away from zero, as everywhere in TFLite's quantisation.
Value round_away(const Value& x);

}  // namespace hr::translation
