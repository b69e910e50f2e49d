// Short ways to write ONNX nodes. A node goes into the innermost graph that its inputs belong to.
#pragma once

#include "base/shape.h"
#include "graph/graph_builder.h"

namespace hr::tflite {

using Values = std::vector<Value>;

/// A value, or a constant that is yet to be made. A Shape stands for a list of int64.
struct Argument {
  Argument(Value value) : value(std::move(value)) {}
  Argument(Tensor tensor) : tensor(std::move(tensor)) {}
  Argument(const Shape& list) : tensor(Tensor::of(list)) {}

  Value value;
  std::optional<Tensor> tensor;
};
using Arguments = std::vector<Argument>;

/// At least one input must be a value.
Values multi_op(const std::string& type, const Arguments& inputs, size_t outputs, Attributes attributes = {});
Value op(const std::string& type, const Arguments& inputs, Attributes attributes = {});
/// In the graph of `neighbour`.
Value constant(const Value& neighbour, const Tensor& tensor);
inline bool is_given(const Value& value) { return !value.name().empty(); }

Value cast(const Value& x, DType to);
Value transpose(const Value& x, const Axes& order);
Value reshape(const Value& x, const Argument& shape);
Value flat(const Value& x);
Value unsqueeze(const Value& x, const Axes& axes);
Value squeeze(const Value& x, const Axes& axes);
/// [begin, end) along `axis`.
Value part(const Value& x, int64_t begin, int64_t end = INT64_MAX, int64_t axis = 0);
/// The same with the axis dropped.
Value pick(const Value& x, int64_t index, int64_t axis = 0);
Value concat(const Arguments& parts, int64_t axis = 0);
/// Sizes [begin, end) of its shape.
Value sizes(const Value& x, int64_t begin = 0, int64_t end = INT64_MAX);
/// A list of one.
Value size_along(const Value& x, int64_t axis);
/// 0, 1, ... as int64.
Value count_to(const Value& end);
/// `number`, in the type of `like`.
Value filled(const Value& like, double number, const Value& shape);
/// `kind` is "Sum", "Mean" and so on. The axes keep size 1.
Value reduce(const std::string& kind, const Value& x, const Axes& axes);

Value less(const Value& a, const Value& b);
Value where(const Value& condition, const Value& yes, const Value& no);
Value at_least(const Value& x, double low);
Value clamp(const Value& x, double low, double high);
/// Ties go away from zero, as everywhere in TFLite's quantisation.
Value round_away(const Value& x);

}  // namespace hr::tflite
