// From the Graph Engine's operators to ONNX's.
#pragma once

#include "compat/graphs/definition.h"
#include "headrace/variable.h"

namespace hr::compat {

struct DeclaredInputs {
  std::vector<TensorSpec> specs;
  /// A Data may leave its description to the tensors that it gets.
  std::vector<bool> is_described;
};

DeclaredInputs declared_inputs(const Snapshot& graph);
/// Throws InputError if an input has no description.
std::vector<TensorSpec> all_described(DeclaredInputs inputs);
/// Both throw InputError on an unknown name. `text` is as for `parse_shapes`.
TensorSpec& input_named(std::vector<TensorSpec>& inputs, const std::string& name);
void set_shapes(std::vector<TensorSpec>& inputs, const std::string& text);

/// `known` describes the variables that do not describe themselves. Throws ModelError.
GraphDef translate(const Snapshot& graph, std::vector<TensorSpec> inputs, const NamedVariables& known);

/// One operator, as its rule sees it.
class Call {
 public:
  Call(Graph& graph, const Snapshot& source, const Snapshot::Node& node, std::map<std::string, Value> inputs)
      : graph_(graph), source_(source), node_(node), inputs_(std::move(inputs)) {}

  const std::string& type() const { return node_.type; }
  bool has(const std::string& input) const { return inputs_.contains(input); }
  const Value& operator[](const std::string& input) const { return inputs_.at(input); }
  /// Those that are connected, in order.
  std::vector<Value> inputs() const;
  /// The contents of an input that must be a Const.
  std::vector<int64_t> constant(const std::string& input) const;
  /// As this operator describes the input, or with `asks_source` as its source does.
  ge::Format format(const std::string& input, bool asks_source) const;

  bool is_set(const std::string& attribute) const { return node_.attributes.contains(attribute); }
  bool knows(const std::string& attribute) const { return node_.find(attribute) != nullptr; }
  template <class T>
  const T& get(const std::string& attribute) const {
    return std::get<T>(*node_.find(attribute));
  }
  std::string text(const std::string& attribute) const { return text_of(get<ge::AscendString>(attribute)); }

  Value op(const std::string& type, const std::vector<Value>& inputs, const Attributes& attributes = {});
  Value integers(const std::vector<int64_t>& values) { return graph_.constant(Tensor::of(values)); }

 private:
  Graph& graph_;
  const Snapshot& source_;
  const Snapshot::Node& node_;
  std::map<std::string, Value> inputs_;
  bool has_used_name_ = false;
  int helpers_ = 0;
};

/// For any operator but those that hold or assign data.
Value apply_rule(Call& call);

}  // namespace hr::compat
