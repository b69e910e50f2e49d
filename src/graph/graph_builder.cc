#include "graph/graph_builder.h"

#include <algorithm>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "graph/result_type.h"
#include "graph/variables.h"

namespace hr {

GraphBuilder::GraphBuilder(GraphDef graph, std::shared_ptr<GraphBuilder> outer)
    : graph_(std::move(graph)), outer_(std::move(outer)) {
  for (const TensorSpec& input : graph_.inputs) names_.insert(input.name);
  for (const TensorSpec& output : graph_.outputs) output_names_.insert(output.name);
  for (const WeightDef& weight : graph_.weights) names_.insert(weight.name);
  for (const VariableDef& variable : graph_.variables) names_.insert(variable.name);
  for (const NodeDef& node : graph_.nodes) names_.insert(node.outputs.begin(), node.outputs.end());
}

std::string GraphBuilder::unused_name(const std::string& stem) {
  const std::unordered_set<std::string>& names = outermost().names_;
  for (size_t serial = names.size();; ++serial) {
    std::string name = join(stem, "_", serial);
    if (!names.contains(name)) return name;
  }
}

std::string GraphBuilder::free_name(const std::string& wanted) {
  return outermost().names_.contains(wanted) ? unused_name(wanted) : wanted;
}

Value GraphBuilder::new_value(std::string name, DType dtype) {
  if (name.empty()) fail<ModelError>("an input or a variable needs a name");
  const bool is_new = outermost().names_.insert(name).second;
  if (!is_new) fail<ModelError>("the graph already has a value named ", quote(name), "; choose another name");
  Value value;
  value.graph_ = shared_from_this();
  value.name_ = std::move(name);
  value.dtype_ = dtype;
  return value;
}

void GraphBuilder::expect_visible(const Value& value) const {
  if (!sees(value.graph_.get())) fail<ModelError>("value ", quote(value.name_), " is not part of this graph");
}

Value GraphBuilder::input(TensorSpec spec) {
  Value value = new_value(spec.name, spec.dtype);
  graph_.inputs.push_back(std::move(spec));
  graph_.flatbuffer.reset();
  return value;
}

Value GraphBuilder::weight(WeightDef weight) {
  Value value = new_value(weight.name, weight.dtype());
  graph_.weights.push_back(std::move(weight));
  return value;
}

Value GraphBuilder::constant(const Tensor& tensor, const std::string& name) {
  return weight({name.empty() ? unused_name("constant") : name, tensor.clone()});
}

Value GraphBuilder::variable(const std::string& name, const Tensor& initial) {
  if (is_string(initial.dtype()))
    fail<InputError>("variable ", quote(name), " must hold numbers, not strings");
  if (outer_)
    fail<ModelError>("a subgraph cannot have variables; make ", quote(name), " in the outermost graph");
  Value value = new_value(name, initial.dtype());
  graph_.variables.push_back({name, initial.clone()});
  return value;
}

void GraphBuilder::assign(const Value& variable, const Value& value) {
  expect_visible(variable);
  expect_visible(value);
  assign_variable(graph_, variable.name_, value.name_);
  graph_.flatbuffer.reset();
}

// A reduction takes its axes either way, but a saved file must follow its opset.
void GraphBuilder::move_axes_to_input(NodeDef& node) {
  const auto found = node.attributes.find("axes");
  if (!node.op.starts_with("Reduce") || node.inputs.size() != 1 || found == node.attributes.end()) return;
  const auto* axes = std::get_if<std::vector<int64_t>>(&found->second);
  const int64_t input_since = node.op == "ReduceSum" ? 13 : 18;
  if (axes == nullptr || outermost().graph_.opsets[""] < input_since) return;
  node.inputs.push_back(constant(Tensor::of(*axes), "").name_);
  node.attributes.erase(found);
}

// From "com.microsoft.Gelu" to its domain and its name.
static void split_off_domain(NodeDef& node) {
  const size_t dot = node.op.rfind('.');
  if (dot == std::string::npos || !node.domain.empty()) return;
  node.domain = node.op.substr(0, dot);
  if (node.domain == "ai.onnx") node.domain.clear();
  node.op.erase(0, dot + 1);
}

// Version 5 of the machine learning domain adds TreeEnsemble, and drops the two older tree operators.
static void import_domain_of(const NodeDef& node, GraphDef& graph) {
  graph.opsets.try_emplace(node.domain, node.domain == kMlDomain ? 4 : 1);
  if (node.domain == kMlDomain && node.op == "TreeEnsemble") graph.opsets[kMlDomain] = 5;
}

// ONNX requires all outputs of some operators, whether they are read or not.
static size_t required_outputs(const NodeDef& node) {
  if (node.domain == kMlDomain && node.op.ends_with("Classifier")) return 2;
  if (!node.domain.empty()) return 1;
  if (node.op == "TopK" || node.op == "StringSplit") return 2;
  if (node.op == "DynamicQuantizeLinear") return 3;
  return 1;
}

std::vector<Value> GraphBuilder::add_outputs(NodeDef& node, const std::vector<Value>& inputs, size_t count) {
  InputTypes input_types;
  for (const Value& input : inputs)
    input_types.push_back(input.name_.empty() ? std::nullopt : std::optional(input.dtype_));
  std::vector<Value> results;
  for (size_t i = 0; i < std::max(count, required_outputs(node)); ++i) {
    const TensorSpec type = result_type(node, input_types, i);
    Value value = new_value(unused_name(node.op), type.dtype);
    value.is_sequence_ = type.is_sequence;
    value.key_dtype_ = type.key_dtype;
    node.outputs.push_back(value.name_);
    if (i < count) results.push_back(std::move(value));
  }
  return results;
}

std::vector<Value> GraphBuilder::op(NodeDef node, const std::vector<Value>& inputs, size_t outputs) {
  if (outputs == 0) fail<ModelError>(printable(node.op), " needs at least one output");
  for (const Value& input : inputs) {
    // Arithmetic on an outer and an inner value belongs to the inner graph.
    if (input.graph_ && input.graph_.get() != this && input.graph_->sees(this))
      return input.graph_->op(std::move(node), inputs, outputs);
  }
  split_off_domain(node);
  if (!node.domain.empty()) import_domain_of(node, outermost().graph_);
  for (const Value& input : inputs) {
    if (input.graph_) expect_visible(input);
    node.inputs.push_back(input.name_);
  }
  for (auto& [name, attribute] : node.attributes) {
    if (auto* tensor = std::get_if<Tensor>(&attribute)) *tensor = tensor->clone();
  }
  if (node.domain.empty()) move_axes_to_input(node);
  std::vector<Value> results = add_outputs(node, inputs, outputs);
  if (!outermost().label_.empty()) node.name = join(outermost().label_, "/", node.outputs[0]);
  graph_.nodes.push_back(std::move(node));
  return results;
}

Value GraphBuilder::alias(const Value& value, const std::string& name) {
  expect_visible(value);
  graph_.nodes.push_back({.op = "Identity", .name = name, .inputs = {value.name_}, .outputs = {name}});
  return new_value(name, value.dtype_);
}

// The standard's Identity takes no maps, so they are made once more.
static NodeDef node_that_renames(const GraphDef& graph, const std::string& from, const std::string& to) {
  for (const NodeDef& node : graph.nodes) {
    if (node.op != "ZipMap" || node.outputs != std::vector{from}) continue;
    NodeDef copy = node;
    copy.name.clear();
    copy.outputs = {to};
    return copy;
  }
  return {.op = "Identity", .inputs = {from}, .outputs = {to}};
}

void GraphBuilder::output(const Value& value, const std::string& name) {
  expect_visible(value);
  graph_.flatbuffer.reset();
  std::string chosen = name;
  // A subgraph cannot give an outer value under that value's own name.
  if (chosen.empty()) chosen = value.graph_.get() == this ? value.name_ : unused_name("output");
  if (output_names_.contains(chosen)) {
    fail<ModelError>("the graph already has an output named ", quote(chosen), "; choose another name");
  }
  if (chosen != value.name_) {
    new_value(chosen, value.dtype_);
    graph_.nodes.push_back(node_that_renames(graph_, value.name_, chosen));
  }
  output_names_.insert(chosen);
  graph_.outputs.push_back({.name = chosen,
                            .dtype = value.dtype_,
                            .is_sequence = value.is_sequence_,
                            .key_dtype = value.key_dtype_});
}

Value Value::constant_like(double number) const {
  if (!graph_) fail<ModelError>("an empty Value cannot be used in arithmetic");
  if (!is_float(dtype_) && first_inexact(Tensor::scalar(number), dtype_) >= 0) {
    fail<InputError>(quote(name_), " is ", dtype_, ", which cannot hold ", number,
                     "; cast it to a float type first");
  }
  return graph_->constant(scalar_of(dtype_, number), "");
}

Value Value::graph_op(const std::string& type, const std::vector<Value>& inputs) const {
  if (!graph_) fail<ModelError>("an empty Value cannot be used in arithmetic");
  return graph_->op({.op = type}, inputs, 1)[0];
}

Graph::Graph(int opset)
    : builder_(std::make_shared<GraphBuilder>(GraphDef{.name = "graph", .opsets = {{"", opset}}})) {}

Value Graph::input(const std::string& name, DType dtype, std::vector<Dim> shape) {
  return builder_->input({name, dtype, std::move(shape)});
}

Value Graph::constant(const Tensor& tensor, const std::string& name) {
  return builder_->constant(tensor, name);
}

Value Graph::variable(const std::string& name, const Tensor& initial) {
  return builder_->variable(name, initial);
}

void Graph::assign(const Value& variable, const Value& value) { builder_->assign(variable, value); }

Value Graph::op(const std::string& type, const std::vector<Value>& inputs, const Attributes& attributes,
                const std::string& name) {
  return multi_op(type, inputs, 1, attributes, name)[0];
}

std::vector<Value> Graph::multi_op(const std::string& type, const std::vector<Value>& inputs, size_t outputs,
                                   const Attributes& attributes, const std::string& name,
                                   const std::map<std::string, Graph>& subgraphs) {
  NodeDef node = {.op = type, .name = name, .attributes = attributes};
  for (const auto& [attribute, inner] : subgraphs) {
    if (inner.builder_->outer() != builder_.get())
      fail<ModelError>(quote(attribute), " must be a graph that this graph's subgraph() made");
    node.subgraphs[attribute] = std::make_shared<GraphDef>(inner.builder_->graph());
  }
  return builder_->op(std::move(node), inputs, outputs);
}

Graph Graph::subgraph() {
  return Graph(std::make_shared<GraphBuilder>(GraphDef{.name = "subgraph"}, builder_));
}

void Graph::output(const Value& value, const std::string& name) { builder_->output(value, name); }

}  // namespace hr
