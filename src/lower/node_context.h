// What a lowering sees of the node that it lowers: its attributes, and its inputs as IR values.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "graph/graph_def.h"
#include "ir/builder.h"

namespace hr::lower {

using ir::Builder;
using ir::Op;
using ir::Value;
using ir::Values;

inline constexpr int64_t kNewestOpset = 29;

/// A node's attributes. Their kinds were checked when the model was opened.
class NodeView {
 public:
  NodeView(const NodeDef& def, int64_t opset, const void* prepared = nullptr)
      : def_(def), opset_(opset), prepared_(prepared) {}

  const NodeDef& def() const { return def_; }
  int64_t opset() const { return opset_; }
  size_t output_count() const { return def_.outputs.size(); }
  /// Whether the node has this optional output.
  bool wants(size_t output) const { return output < def_.outputs.size() && !def_.outputs[output].empty(); }

  bool is_prepared() const { return prepared_ != nullptr; }
  /// What the `prepare` of the node's row has made.
  template <class T>
  const T& prepared() const {
    HR_ASSERT(prepared_ != nullptr);
    return *static_cast<const T*>(prepared_);
  }

  /// Null if the attribute is absent.
  template <class T>
  const T* find(std::string_view name) const {
    const auto found = def_.attributes.find(name);
    return found == def_.attributes.end() ? nullptr : &std::get<T>(found->second);
  }
  /// Empty if the attribute is absent.
  template <class T>
  std::span<const T> items(std::string_view name) const {
    const auto* found = find<std::vector<T>>(name);
    return found != nullptr ? std::span<const T>(*found) : std::span<const T>();
  }
  /// Without a fallback, the attribute is required. The same holds below.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  /// An integer that must be from 1 to 2^30.
  int64_t count(std::string_view name, std::optional<int64_t> fallback = {}) const;
  std::vector<int64_t> integers(std::string_view name,
                                std::optional<std::vector<int64_t>> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  /// The fallback is rounded to float32, as an attribute in a file is.
  double number(std::string_view name, double fallback) const;
  /// Empty if the attribute is absent.
  std::vector<double> numbers(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  std::string text(std::string_view name, std::optional<std::string> fallback = {}) const;
  /// A string that must be one of `choices`. The first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  /// For a feature that Headrace lacks. Throws ModelError unless the integer attribute is 0 or absent.
  void refuse_flag(std::string_view name) const;
  /// Throws ModelError if the optional input is given.
  void refuse_input(size_t input, std::string_view name) const;

 private:
  const NodeDef& def_;
  int64_t opset_;
  const void* prepared_;
};

/// What a graph is lowered for. A trainer needs one program, so kEvaluate and kTrain unroll loops. Only
/// kTrain applies dropout and normalises by the statistics of the batch. kAnalyse is kRun with attention
/// spelled out, as a trainer has it, for proofs that follow plain operations.
enum class Mode : uint8_t { kRun, kAnalyse, kEvaluate, kTrain };

/// A node's attributes and inputs. The number of inputs was checked when the model was opened.
class NodeContext : public NodeView {
 public:
  NodeContext(const Builder& b, const NodeView& node, const Values& inputs, Value entropy = {},
              Mode mode = Mode::kRun)
      : NodeView(node), b_(b), inputs_(inputs), entropy_(entropy), mode_(mode) {}

  bool trains() const { return mode_ == Mode::kTrain; }
  /// Whether the program goes straight to the passes and a back end.
  bool only_runs() const { return mode_ == Mode::kRun; }
  bool is_for_trainer() const { return mode_ == Mode::kEvaluate || trains(); }

  const Values& inputs() const { return inputs_; }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  /// Throws ModelError if the input is left out.
  Value input(size_t index) const;
  /// Also throws ShapeError unless the input has `shape`, in which -1 stands for any size.
  Value input(size_t index, const Shape& shape) const;
  /// No value if the input is left out.
  Value optional(size_t input) const { return has(input) ? inputs_[input] : Value(); }
  /// The operand of kRandom, which differs from run to run. The node's row must set `is_random`.
  Value entropy() const { return entropy_; }

  /// The contents of an input that the node's row lists under `by_value`.
  std::vector<int64_t> integers_in(size_t input) const;
  std::vector<double> numbers_in(size_t input) const;
  int64_t integer_in(size_t input) const;
  double number_in(size_t input) const;
  /// A list that older opsets give as an attribute and newer ones as an input.
  std::optional<std::vector<int64_t>> list(std::string_view attribute, size_t input) const;
  /// The attribute `axis`, as a non-negative axis of the first input.
  int64_t axis(std::optional<int64_t> fallback) const;

  /// Lowers another operator of the standard, with this node's attributes and outputs.
  Values as(Builder& b, std::string_view op, const Values& inputs, int64_t opset = kNewestOpset) const;

 private:
  Tensor contents_of_list(size_t input) const;
  void expect_scalar(size_t input) const;

  const Builder& b_;
  const Values& inputs_;
  Value entropy_;
  Mode mode_;
};

/// Counts a negative axis from the end. Throws ShapeError if it is out of range.
int64_t wrap_axis(int64_t axis, int64_t rank);
/// The same for several, which must all differ.
Axes wrap_axes(Axes axes, int64_t rank);

}  // namespace hr::lower
