// Host operators run between two stages, on actual values. They are those that handle sequences or
// subgraphs, and those whose results have sizes that only the data can tell.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "headrace/operator.h"
#include "lower/lowering.h"

namespace hr::lower {

using Sequence = std::vector<Tensor>;

/// One run of a host operator: its node's attributes, and the values of its inputs.
class HostCall : public NodeView {
 public:
  HostCall(const NodeView& node, StringTable& strings, Data inputs)
      : NodeView(node), strings(strings), inputs(std::move(inputs)) {}

  bool has(size_t input) const {
    return input < inputs.size() && !std::holds_alternative<std::monostate>(inputs[input]);
  }
  /// These throw ModelError if the input is of another kind.
  const Tensor& tensor(size_t input) const;
  Sequence& sequence(size_t input);
  const Map& map(size_t input) const;
  /// The one value of an input, or `fallback` if it is left out or empty.
  int64_t integer_in(size_t input, std::optional<int64_t> fallback = {}) const;
  double number_in(size_t input, double fallback) const;

  /// The run's, which gives meaning to the ids in tensors of strings.
  StringTable& strings;
  /// The operator may move from them.
  Data inputs;
  /// Runs the node's subgraph, if it has one.
  std::function<Data(Data)> body;
  /// The registered function, if it is a custom operator.
  const OperatorFunction* custom = nullptr;
};

/// Throws a ModelError, which calls the value `role`, if it is not a tensor.
const Tensor& as_tensor(const Datum& datum, std::string_view role);
/// The elements, converted. `T` is double, float, int64_t or uint8_t (for bool).
template <class T>
std::vector<T> elements_of(const Tensor& tensor);

/// As numpy.take: copies of the slices at `indices` along `axis`. The indices must be in range.
Tensor take(const Tensor& tensor, int64_t axis, std::span<const int64_t> indices);
/// The same for one index, without the axis.
Tensor take_one(const Tensor& tensor, int64_t axis, int64_t index);
/// These join at least one tensor, along an axis that they have and along a new one.
Tensor concat_tensors(const Sequence& parts, int64_t axis);
Tensor stack_tensors(const Sequence& parts, int64_t axis);

}  // namespace hr::lower
