#include "formats/tflite/frame.h"

#include <utility>

#include "base/fail.h"

namespace hr::tflite {

static constexpr int64_t kMaxOperators = 200'000;

Frame::Frame() {
  GraphDef model = {.name = "graph", .opsets = {{"", Graph::kDefaultOpset}}};
  graph_ = std::make_shared<GraphBuilder>(std::move(model));
}

Frame::Frame(Frame& outer, Kind kind)
    : graph_(std::make_shared<GraphBuilder>(GraphDef{.name = "subgraph"}, outer.graph_)),
      outer_(&outer),
      kind_(kind) {}

Value Frame::input(DType dtype) { return graph_->input({graph_->free_name("given"), dtype}); }

Value Frame::scalar_input(DType dtype) {
  return graph_->input({graph_->free_name("given"), dtype, std::vector<Dim>()});
}

void Frame::output(const Value& value) { graph_->output(local(value), ""); }

Value Frame::local(const Value& value) { return graph_->op({.op = "Identity"}, {value}, 1)[0]; }

Value Frame::weight(const TensorInfo& tensor) {
  if (outer_ != nullptr) return outer_->weight(tensor);
  Value& known = weights_[&tensor];
  if (is_given(known)) return known;
  WeightDef weight = tensor.constant.value_or(WeightDef());
  weight.name = graph_->free_name(tensor.spec.name.empty() ? "weight" : tensor.spec.name);
  known = graph_->weight(std::move(weight));
  return known;
}

void Frame::declare(const std::string& key, const std::string& name, const Tensor& initial) {
  if (is_declared(key)) return;
  GraphBuilder& model = outermost().builder();
  outermost().variables_[key] = model.variable(model.free_name(name.empty() ? "state" : name), initial);
}

Value Frame::read(const std::string& key) {
  if (const auto found = current_.find(key); found != current_.end()) return found->second;
  if (kind_ == kModel) return variables_.at(key);
  const Value outside = outer_->read(key);
  const Value inside = kind_ == kLoop ? input(outside.dtype()) : local(outside);
  if (kind_ == kLoop) carried_.push_back(key);
  current_[key] = inside;
  return inside;
}

void Frame::write(const std::string& key, const Value& value) {
  read(key);  // So that a loop carries it.
  current_[key] = value;
  written_.insert(key);
}

void Frame::note_unsupported(const std::string& what, const std::string& where) {
  unsupported_[what].push_back(where);
}

void Frame::count_operator() {
  ++operators_;
  if (operators_ > kMaxOperators)
    fail<ModelError>("with its subgraphs laid out, it has more than ", kMaxOperators, " operators");
}

Value Frame::declare_input(TensorSpec spec, const TensorInfo& tensor) {
  spec.name = graph_->free_name(spec.name.empty() ? "input" : spec.name);
  // Converters write a batch of 1 where they were told none, and LiteRT lets its callers resize it.
  if (!tensor.has_shape_signature && !tensor.shape.empty() && tensor.shape[0] == 1)
    any_batch_.insert(spec.name);
  return graph_->input(std::move(spec));
}

void Frame::declare_output(TensorSpec spec) {
  spec.name = graph_->free_name(spec.name.empty() ? "output" : spec.name);
  graph_->reserve(spec.name);
  outputs_.push_back(std::move(spec));
}

GraphDef Frame::finish(const Values& outputs) {
  for (const std::string& key : written_) graph_->assign(variables_.at(key), current_.at(key));
  GraphDef graph = graph_->graph();
  graph.outputs = outputs_;
  graph.any_batch = any_batch_;
  for (size_t i = 0; i < outputs.size(); ++i)
    graph.nodes.push_back({.op = "Identity", .inputs = {outputs[i].name()}, .outputs = {outputs_[i].name}});
  for (const auto& [what, places] : unsupported_) {
    graph.unsupported.push_back(join(what, ", in ", places[0], and_others(places.size())));
  }
  return graph;
}

}  // namespace hr::tflite
