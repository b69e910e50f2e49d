// One operator, as the rule that translates it sees it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compat/graphs/snapshot.h"
#include "headrace/graph.h"

namespace hr::compat {

inline bool is_constant(const Snapshot::Node& node) {
  return node.type == "Const" || node.type == "Constant";
}
inline bool is_variable(const Snapshot::Node& node) { return node.type == "Variable"; }
/// Of a constant or a variable.
const ge::Tensor& value_attribute(const Snapshot::Node& node);
/// Of a Data or a Variable, which programs describe at either end. Null if there is none.
const ge::TensorDesc* find_description(const Snapshot::Node& node);

class RuleContext {
 public:
  /// `inputs` are the values of `graph` for the inputs of `node`, by name.
  RuleContext(Graph& graph, const Snapshot& source, const Snapshot::Node& node,
              std::map<std::string, Value> inputs)
      : graph_(graph), source_(source), node_(node), inputs_(std::move(inputs)) {}

  const std::string& type() const { return node_.type; }

  bool has_input(const std::string& name) const { return inputs_.contains(name); }
  const Value& input(const std::string& name) const { return inputs_.at(name); }
  /// Those that are connected, in order.
  std::vector<Value> inputs() const;
  /// The contents of an input that must be a Const of integers.
  std::vector<int64_t> constant_input(const std::string& name) const;
  /// As this operator describes the input. FORMAT_ND if it does not.
  ge::Format input_format(const std::string& name) const;
  /// As the input's producer describes it, or FORMAT_ND.
  ge::Format producer_format(const std::string& name) const;

  /// Whether the program has set it.
  bool is_set(const std::string& attribute) const { return node_.attributes.contains(attribute); }
  /// Whether it is set, or this type of operator has a default for it.
  bool has_attribute(const std::string& attribute) const {
    return node_.find_attribute(attribute) != nullptr;
  }
  template <class T>
  const T& get(const std::string& attribute) const {
    return std::get<T>(*node_.find_attribute(attribute));
  }
  std::string get_text(const std::string& attribute) const {
    return text_of(get<ge::AscendString>(attribute));
  }

  /// Adds an ONNX node.
  Value op(const std::string& type, const std::vector<Value>& inputs, const Attributes& attributes = {});
  Value integers(const std::vector<int64_t>& values) { return graph_.constant(Tensor::of(values)); }

 private:
  const Snapshot::Node& producer_of(const std::string& input) const {
    return source_.nodes[node_.inputs.at(input).node];
  }

  Graph& graph_;
  const Snapshot& source_;
  const Snapshot::Node& node_;
  std::map<std::string, Value> inputs_;
  bool is_name_taken_ = false;
  int helper_count_ = 0;
};

}  // namespace hr::compat
