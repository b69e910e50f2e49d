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

/// One node, as its lowering sees it. Counts of inputs and kinds of attributes are already checked.
class Call {
 public:
  Call(const Builder& b, const NodeDef& node, int64_t opset, const Values& inputs)
      : b_(b), node_(node), opset_(opset), inputs_(inputs) {}

  int64_t opset() const { return opset_; }
  const Values& inputs() const { return inputs_; }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  Value input(size_t index) const;
  size_t output_count() const { return node_.outputs.size(); }

  /// The contents of an input that the table row lists under `by_value`.
  std::vector<int64_t> integers_in(size_t input) const;
  int64_t integer_in(size_t input) const;
  double number_in(size_t input) const;

  /// Null if it is absent.
  template <class T>
  const T* find(std::string_view name) const {
    const auto found = node_.attributes.find(name);
    return found == node_.attributes.end() ? nullptr : &std::get<T>(found->second);
  }
  /// Without a fallback, the attribute is required.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  std::vector<int64_t> integers(std::string_view name,
                                std::optional<std::vector<int64_t>> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double number(std::string_view name, double fallback) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  /// One of `choices`; the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// A list that older opsets give as an attribute and newer ones as an input.
  std::optional<std::vector<int64_t>> list(std::string_view attribute, size_t input) const;
  /// The attribute `axis`, as an axis of the first input.
  int64_t axis(std::optional<int64_t> fallback) const;

 private:
  const Builder& b_;
  const NodeDef& node_;
  int64_t opset_;
  const Values& inputs_;
};

/// Wraps a negative axis around. Throws ShapeError if it is out of range.
int64_t wrap_axis(int64_t axis, int64_t rank);
/// The same, and refuses repeats.
Axes wrap_axes(Axes axes, int64_t rank);

inline constexpr int kMany = 1 << 20;

struct Lowering {
  std::string_view op;
  /// The row serves from this opset until the next row of the same operator.
  int64_t since;
  Values (*lower)(Builder& b, const Call& call);
  struct {
    int least, most;
  } inputs = {1, 1};
  /// `name:kind` for each attribute. The kinds are i, f, s and t (tensor), and I, F and S for lists.
  std::string_view attributes = {};
  /// A bit for each input whose contents decide a shape or a choice. If they are not known when
  /// compiling, the model runs up to this node first.
  uint32_t by_value = 0;
  int outputs = 1;
  std::string_view domain = {};
};

constexpr uint32_t inputs_from(int first, int last) { return (2U << last) - (1U << first); }
constexpr uint32_t only_input(int index) { return 1U << index; }

/// Every row, sorted by domain, operator and opset.
std::span<const Lowering> all_lowerings();
/// The rows of one operator.
std::span<const Lowering> lowerings_of(std::string_view domain, std::string_view op);

std::span<const Lowering> activation_lowerings();
std::span<const Lowering> arithmetic_lowerings();
std::span<const Lowering> constant_lowerings();
std::span<const Lowering> indexing_lowerings();
std::span<const Lowering> normalisation_lowerings();
std::span<const Lowering> product_lowerings();
std::span<const Lowering> reduction_lowerings();
std::span<const Lowering> shape_lowerings();
std::span<const Lowering> window_lowerings();

template <Op kOp>
Values lower_unary(Builder& b, const Call& call) {
  return {b.unary(kOp, call.input(0))};
}

}  // namespace hr::lower
