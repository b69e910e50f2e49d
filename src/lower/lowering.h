// The table of operators. An operator is a row, which says what its nodes may look like, and a function,
// which turns a node into IR.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/string_table.h"
#include "lower/node_context.h"

namespace hr::lower {

/// The domain of ONNX Runtime's own operators.
inline constexpr std::string_view kMicrosoft = "com.microsoft";
/// As a number of inputs or outputs: any.
inline constexpr int kMany = 1 << 20;
/// As a row's attributes: any, unchecked.
inline constexpr std::string_view kAnyAttributes = "*";

class HostCall;
using Data = std::vector<Datum>;

/// What an operator has made of its attributes, once for all shapes and runs.
using Prepared = std::shared_ptr<const void>;

/// An operator's function. It either emits IR, or computes the results on the host, between two stages.
struct Code {
  constexpr Code() = default;
  constexpr Code(Values (*lower)(Builder& b, const NodeContext& node)) : lower(lower) {}
  constexpr Code(Data (*host)(HostCall& call)) : host(host) {}

  Values (*lower)(Builder& b, const NodeContext& node) = nullptr;
  Data (*host)(HostCall& call) = nullptr;
};

/// A row of the table.
struct Lowering {
  struct InputCount {
    int min;
    int max;
  };

  std::string_view op;
  /// The row serves from this opset until that of the operator's next row.
  int64_t since;
  Code code;
  InputCount inputs = {1, 1};
  /// `name:kind` for each attribute, with spaces in between. The kinds are int, float, string, tensor,
  /// dtype (an element type), graph (which is required), and ints, floats and strings for lists.
  std::string_view attributes = {};
  /// The inputs whose contents decide a shape or a choice, as `only_input` or `inputs_from` gives them. If
  /// those contents are not known when compiling, the model first runs up to this node.
  uint32_t by_value = 0;
  /// The most outputs that a node may have.
  int outputs = 1;
  /// Empty for the standard's operators.
  std::string_view domain = {};
  /// It uses random numbers, so it is not constant even if its inputs are.
  bool is_random = false;
  /// It runs on the host, but is computed while compiling if its inputs are constant.
  bool is_foldable = false;
  /// Called when the model is opened. Throws ModelError on a use of the operator that Headrace lacks.
  void (*check)(const NodeView& node) = nullptr;
  /// Called when the model is opened, for attributes that are large or must be parsed. It adds the strings
  /// that the operator knows to the model's table. Throws ModelError if the node is malformed.
  Prepared (*prepare)(const NodeView& node, StringTable& strings) = nullptr;
  /// For a cast: it runs on the host in place of `code`, where numbers become strings or the reverse.
  Data (*cast_strings)(HostCall& call) = nullptr;
};

/// As a row's `prepare`: makes a `T`, which the operator's function gets from `NodeView::prepared`.
template <class T>
Prepared prepare_as(const NodeView& node, StringTable& strings) {
  if constexpr (std::is_constructible_v<T, const NodeView&, StringTable&>) {
    return std::make_shared<const T>(node, strings);
  } else {
    return std::make_shared<const T>(node);
  }
}

constexpr uint32_t only_input(int index) { return 1U << index; }
/// Includes `last`.
constexpr uint32_t inputs_from(int first, int last) { return (2U << last) - (1U << first); }

/// Every row, sorted by domain, operator and opset.
std::span<const Lowering> all_lowerings();
/// The rows of one operator.
std::span<const Lowering> lowerings_of(std::string_view domain, std::string_view op);
/// The row that serves at `opset`, or null.
const Lowering* find_lowering(std::string_view domain, std::string_view op, int64_t opset);

// Each file of operators gives its rows through one of these, which lowering.cc lists.

// In operators/
std::span<const Lowering> activation_lowerings();
std::span<const Lowering> arithmetic_lowerings();
std::span<const Lowering> attention_lowerings();
std::span<const Lowering> bit_lowerings();
std::span<const Lowering> constant_lowerings();
std::span<const Lowering> convolution_lowerings();
std::span<const Lowering> decoder_lowerings();
std::span<const Lowering> einsum_lowerings();
std::span<const Lowering> fused_attention_lowerings();
std::span<const Lowering> fused_lowerings();
std::span<const Lowering> group_query_attention_lowerings();
std::span<const Lowering> indexing_lowerings();
std::span<const Lowering> loss_lowerings();
std::span<const Lowering> normalisation_lowerings();
std::span<const Lowering> pool_lowerings();
std::span<const Lowering> product_lowerings();
std::span<const Lowering> random_lowerings();
std::span<const Lowering> recurrent_lowerings();
std::span<const Lowering> reduction_lowerings();
std::span<const Lowering> resize_lowerings();
std::span<const Lowering> rotary_lowerings();
std::span<const Lowering> sampling_lowerings();
std::span<const Lowering> scatter_lowerings();
std::span<const Lowering> shape_lowerings();
std::span<const Lowering> signal_lowerings();

// In quantisation/
std::span<const Lowering> fixed_point_lowerings();
std::span<const Lowering> quantisation_lowerings();
std::span<const Lowering> quantised_product_lowerings();

// In tabular/
std::span<const Lowering> encoder_lowerings();
std::span<const Lowering> linear_model_lowerings();
std::span<const Lowering> map_lowerings();
std::span<const Lowering> preprocessing_lowerings();
std::span<const Lowering> svm_lowerings();
std::span<const Lowering> tree_lowerings();

// In strings/
std::span<const Lowering> ngram_lowerings();
std::span<const Lowering> string_lowerings();
std::span<const Lowering> tokenizer_lowerings();

// In host/
std::span<const Lowering> control_lowerings();
std::span<const Lowering> rare_lowerings();
std::span<const Lowering> selection_lowerings();
std::span<const Lowering> sequence_lowerings();

/// For an operator that is one element-wise operation.
template <Op kOp>
Values lower_unary(Builder& b, const NodeContext& node) {
  return {b.unary(kOp, node.input(0))};
}

/// Combines all inputs by a binary operation, from left to right.
template <Op kOp>
Values lower_chain(Builder& b, const NodeContext& node) {
  Value result = node.input(0);
  for (size_t i = 1; i < node.inputs().size(); ++i) result = b.binary(kOp, result, node.input(i));
  return {result};
}

}  // namespace hr::lower
