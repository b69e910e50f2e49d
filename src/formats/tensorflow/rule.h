// The table of TensorFlow's operators. A rule is a row, and a function that turns a node into ONNX nodes.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/tensorflow/file.h"
#include "formats/translation/nodes.h"

namespace hr::tensorflow {

using namespace translation;

/// A value, and the little that is known of it before a run. The file has no shapes, but ONNX takes some
/// things as attributes that TensorFlow reads from tensors.
struct Operand {
  Operand(Value value = {}) : value(std::move(value)) {}

  /// Its one element, if that is constant and could be an axis.
  std::optional<int64_t> small_integer() const {
    if (!integers || integers->size() != 1 || std::abs(static_cast<double>(integers->front())) > kMaxRank)
      return std::nullopt;
    return integers->front();
  }

  Value value;
  /// Only a constant has it.
  std::optional<Shape> shape;
  /// The elements, if they are a few constant integers.
  std::optional<Shape> integers;
  /// The last element, which may be constant even if others are not, as in a shape with an open batch.
  std::optional<int64_t> last_integer;
  /// The size of the last axis.
  std::optional<int64_t> last_size;
  /// If it was stacked, the number of its parts.
  std::optional<int64_t> stacked;
};
using Operands = std::vector<Operand>;

/// What a rule sees of the node that it translates. Asking for an input that is missing throws ModelError.
struct RuleContext {
  const Operand& operand(size_t index) const;
  Value input(size_t index) const { return operand(index).value; }
  Value as_int64(size_t index) const { return cast(input(index), DType::kInt64); }
  /// These throw Unsupported unless the input is constant enough.
  const Shape& constant_integers(size_t index) const;
  int64_t constant_integer(size_t index) const;
  const Shape& constant_shape(size_t index, int64_t rank) const;
  int64_t list_length(size_t index) const;
  /// An attribute that gives the number of outputs.
  size_t output_count(std::string_view attribute) const;

  const Node& node;
  Operands inputs;
};

struct Rule {
  std::string_view name;
  Operands (*translate)(const RuleContext& ctx);
  /// Its result has the channels of its inputs, which tells the groups of a later convolution.
  bool keeps_channels = false;
};

inline constexpr bool kKeepsChannels = true;

inline Operands operands_of(const Values& values) { return {values.begin(), values.end()}; }

// Each file in rules/ gives its rows through one of these.
std::span<const Rule> array_rules();
std::span<const Rule> elementwise_rules();
std::span<const Rule> network_rules();
std::span<const Rule> reduction_rules();

}  // namespace hr::tensorflow
