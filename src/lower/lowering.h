// How one operator becomes IR: a short function and a table row.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph_def.h"
#include "ir/builder.h"

namespace hr::lower {

using ir::Builder;
using ir::Op;
using ir::Value;
using ir::Values;

inline constexpr int64_t kNewestOpset = 29;

inline constexpr std::string_view kMicrosoft = "com.microsoft";

/// A node's attributes, whose kinds are already checked.
class NodeView {
 public:
  NodeView(const NodeDef& node, int64_t opset) : node_(node), opset_(opset) {}

  const NodeDef& def() const { return node_; }
  int64_t opset() const { return opset_; }
  size_t output_count() const { return node_.outputs.size(); }
  bool wants(size_t output) const { return output < node_.outputs.size() && !node_.outputs[output].empty(); }

  /// Null if it is absent.
  template <class T>
  const T* find(std::string_view name) const {
    const auto found = node_.attributes.find(name);
    return found == node_.attributes.end() ? nullptr : &std::get<T>(found->second);
  }
  /// Without a fallback, the attribute is required.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  /// The same for one that must be from 1 to 2^30.
  int64_t count(std::string_view name, std::optional<int64_t> fallback = {}) const;
  std::vector<int64_t> integers(std::string_view name,
                                std::optional<std::vector<int64_t>> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double number(std::string_view name, double fallback) const;
  /// Empty if it is absent.
  std::vector<double> numbers(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  /// One of `choices`; the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  /// For what Headrace lacks. They throw ModelError if an integer attribute is not 0, or an input is given.
  void refuse_flag(std::string_view name) const;
  void refuse_input(size_t input, std::string_view name) const;

 private:
  const NodeDef& node_;
  int64_t opset_;
};

/// A trainer needs one program, so its loops are unrolled. Only kTrain drops out and uses a batch's
/// statistics.
enum class Mode : uint8_t { kRun, kEvaluate, kTrain };

/// One node, as its lowering sees it. The count of its inputs is already checked.
class NodeContext : public NodeView {
 public:
  NodeContext(const Builder& b, const NodeDef& node, int64_t opset, const Values& inputs, Value entropy = {},
              Mode mode = Mode::kRun)
      : NodeView(node, opset), b_(b), inputs_(inputs), entropy_(entropy), mode_(mode) {}

  bool trains() const { return mode_ == Mode::kTrain; }

  const Values& inputs() const { return inputs_; }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  Value input(size_t index) const;
  /// Throws ShapeError unless the input has `shape`, in which -1 stands for any size.
  Value input(size_t index, const Shape& shape) const;
  /// No value if it is left out.
  Value optional(size_t input) const { return has(input) ? inputs_[input] : Value(); }
  /// The operand of kRandom, for a row that `is_random`.
  Value entropy() const { return entropy_; }

  /// The contents of an input that the table row lists under `by_value`.
  std::vector<int64_t> integers_in(size_t input) const;
  std::vector<double> numbers_in(size_t input) const;
  int64_t integer_in(size_t input) const;
  double number_in(size_t input) const;
  /// A list that older opsets give as an attribute and newer ones as an input.
  std::optional<std::vector<int64_t>> list(std::string_view attribute, size_t input) const;
  /// The attribute `axis`, as an axis of the first input.
  int64_t axis(std::optional<int64_t> fallback) const;

  /// Lowers another operator of the standard, with this node's attributes and outputs.
  Values as(Builder& b, std::string_view op, const Values& inputs, int64_t opset = kNewestOpset) const;

 private:
  const Builder& b_;
  const Values& inputs_;
  Value entropy_;
  Mode mode_;
};

class HostCall;
using Data = std::vector<Datum>;

/// Wraps a negative axis around. Throws ShapeError if it is out of range.
int64_t wrap_axis(int64_t axis, int64_t rank);
/// The same, and refuses repeats.
Axes wrap_axes(Axes axes, int64_t rank);

inline constexpr int kMany = 1 << 20;
inline constexpr std::string_view kAnyAttributes = "*";

/// An operator becomes IR, or else runs on the host between two stages.
struct Code {
  constexpr Code() = default;
  constexpr Code(Values (*lower)(Builder& b, const NodeContext& node)) : lower(lower) {}
  constexpr Code(Data (*host)(HostCall& call)) : host(host) {}

  Values (*lower)(Builder& b, const NodeContext& node) = nullptr;
  Data (*host)(HostCall& call) = nullptr;
};

struct Lowering {
  std::string_view op;
  /// The row serves from this opset until the next row of the same operator.
  int64_t since;
  Code code;
  struct {
    int least, most;
  } inputs = {1, 1};
  /// `name:kind` for each attribute. The kinds are int, float, string, tensor, dtype (an element type)
  /// and graph (which is required), and ints, floats and strings for lists.
  std::string_view attributes = {};
  /// A bit for each input whose contents decide a shape or a choice. If they are not known when
  /// compiling, the model runs up to this node first.
  uint32_t by_value = 0;
  int outputs = 1;
  std::string_view domain = {};
  /// It uses random numbers.
  bool is_random = false;
  /// It runs on the host, but while compiling if its inputs are constant.
  bool is_foldable = false;
  /// Throws ModelError on a use of the operator that Headrace lacks, when the model is opened.
  void (*check)(const NodeView& node) = nullptr;
};

constexpr uint32_t inputs_from(int first, int last) { return (2U << last) - (1U << first); }
constexpr uint32_t only_input(int index) { return 1U << index; }

/// Every row, sorted by domain, operator and opset.
std::span<const Lowering> all_lowerings();
/// The rows of one operator.
std::span<const Lowering> lowerings_of(std::string_view domain, std::string_view op);

/// The one that serves at `opset`, or null.
const Lowering* find_lowering(std::string_view domain, std::string_view op, int64_t opset);

/// The rows of each file.
using Table = std::span<const Lowering>();
Table activation_lowerings, arithmetic_lowerings, attention_lowerings, bit_lowerings, code_lowerings,
    constant_lowerings, control_lowerings, convolution_lowerings, einsum_lowerings, fused_attention_lowerings,
    fused_lowerings, indexing_lowerings, loss_lowerings, normalisation_lowerings, pool_lowerings,
    product_lowerings, quantisation_lowerings, quantised_product_lowerings, random_lowerings, rare_lowerings,
    recurrent_lowerings, reduction_lowerings, resize_lowerings, sampling_lowerings, scatter_lowerings,
    selection_lowerings, sequence_lowerings, shape_lowerings, signal_lowerings;

template <Op kOp>
Values lower_unary(Builder& b, const NodeContext& node) {
  return {b.unary(kOp, node.input(0))};
}

template <Op kOp>
Values lower_chain(Builder& b, const NodeContext& node) {
  Value result = node.input(0);
  for (size_t i = 1; i < node.inputs().size(); ++i) result = b.binary(kOp, result, node.input(i));
  return {result};
}

}  // namespace hr::lower
