// Operators that run between two stages, on actual values: those that handle sequences or subgraphs,
// and those whose results have sizes that only the data can tell.
#pragma once

#include <functional>

#include "headrace/operator.h"
#include "lower/lowering.h"

namespace hr::lower {

using Sequence = std::vector<Tensor>;

class HostCall : public NodeView {
 public:
  HostCall(const NodeDef& node, int64_t opset, Data inputs)
      : NodeView(node, opset), inputs(std::move(inputs)) {}

  bool has(size_t input) const { return input < inputs.size() && inputs[input].index() != 0; }
  /// These throw ModelError if the input is of another kind.
  const Tensor& tensor(size_t input) const;
  Sequence& sequence(size_t input);
  /// The one value of an input, or `fallback` if it is left out or empty.
  int64_t integer_in(size_t input, std::optional<int64_t> fallback = {}) const;
  double number_in(size_t input, double fallback) const;

  /// The operator may move from them.
  Data inputs;
  /// Runs the node's subgraph, if it has one.
  std::function<Data(Data)> body;
  const OperatorFunction* custom = nullptr;
};

/// `role` names the value in the ModelError, if it is not a tensor.
const Tensor& as_tensor(const Datum& datum, std::string_view role);
/// The elements, converted. `T` is double, float, int64_t or uint8_t (for bool).
template <class T>
std::vector<T> elements_of(const Tensor& tensor);

/// Copies of the parts at `indices` along `axis`, which must be in range.
Tensor take(const Tensor& tensor, int64_t axis, std::span<const int64_t> indices);
/// The same for one index, without the axis.
Tensor take_one(const Tensor& tensor, int64_t axis, int64_t index);
/// Joins at least one tensor along `axis`, or along a new axis there.
Tensor join_tensors(const Sequence& parts, int64_t axis, bool is_new_axis);

}  // namespace hr::lower
