// Goes through a subgraph's operators, and gives each to its rule.
#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {
namespace {

constexpr int kDeepestCall = 32;

const Rule* find_rule(const Operator& op) {
  const auto find_in = [&](std::span<const Rule> rules) {
    const auto found = std::ranges::find(rules, op.name, &Rule::name);
    return found != rules.end() ? &*found : nullptr;
  };
  if (op.is_custom) return find_in(mediapipe_rules());
  for (RuleTable* table :
       {activation_rules, arithmetic_rules, circle_rules, control_rules, image_rules, indexing_rules,
        product_rules, recurrent_rules, reduction_rules, shape_rules, source_rules}) {
    if (const Rule* rule = find_in(table())) return rule;
  }
  return nullptr;
}

Values call_custom(const Call& call, const Operator& op) {
  if (op.outputs.empty()) throw Unsupported("without outputs");
  Values inputs;
  for (size_t i = 0; i < call.inputs(); ++i) inputs.push_back(call.has(i) ? call.stored(i) : Value());
  Values results = call.site.frame.graph().op(
      {.op = op.name, .domain = "tflite", .attributes = custom_attributes(op.custom_options)}, inputs,
      call.outputs());
  // Always a node, because the builder cannot know what type the function gives.
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = tflite::op("Cast", {results[i]}, {{"to", onnx_code_of(call.result(i).spec.dtype)}});
  return results;
}

Value conformed(const Value& result, const TensorInfo& tensor) {
  if (tensor.is_quantised() && is_float(result.dtype())) return Grid(tensor).codes(result);
  return result.dtype() == held_type(tensor.spec.dtype) ? result : as_held(cast(result, tensor.spec.dtype));
}

void translate(const Site& site, int64_t subgraph, const Operator& op, Bindings& bindings) {
  const Rule* rule = find_rule(op);
  if (rule == nullptr && !op.is_custom) throw Unsupported("");
  if (!op.is_custom && !site.file.is_circle) refuse_unknown_options(op);
  const Call call(site, subgraph, op,
                  rule != nullptr && rule->options == op.options_tag ? op.options : FlatTable(), bindings);
  const Values results = rule != nullptr ? rule->translate(call) : call_custom(call, op);
  if (results.size() < call.outputs())
    fail<ModelError>("it has ", count_of(call.outputs(), "output"), ", but makes ", results.size());
  for (size_t i = 0; i < call.outputs(); ++i) {
    if (is_given(results[i])) call.bind(i, {conformed(results[i], call.result(i))});
  }
}

}  // namespace

Bindings lay_out(Site site, int64_t subgraph, const Bindings& inputs) {
  if (++site.depth > kDeepestCall)
    fail<ModelError>("its subgraphs call each other more than ", kDeepestCall, " deep");
  const Subgraph& graph = site.file.subgraph(subgraph);
  if (inputs.size() != graph.inputs.size()) {
    fail<ModelError>("subgraph ", subgraph, " takes ", count_of(graph.inputs.size(), "input"), ", but gets ",
                     inputs.size());
  }
  Frame& model = site.frame.outermost();
  Bindings bindings(graph.tensors.size());
  for (size_t i = 0; i < inputs.size(); ++i) bindings[graph.inputs[i]] = inputs[i];
  for (size_t i = 0; i < graph.operators.size(); ++i) {
    const Operator& op = graph.operators[i];
    const std::string place = join(site.prefix, op.name, ":", subgraph > 0 ? join(subgraph, ":") : "", i);
    model.count_operator();
    model.graph().set_label(place);
    try {
      translate(site, subgraph, op, bindings);
    } catch (const Unsupported& missing) {
      model.note_unsupported(
          join("operator ", printable(op.name), missing.lack.empty() ? "" : " ", missing.lack), quote(place));
      for (const int64_t output : op.outputs) {
        const Tensor nothing = Tensor::empty(held_type(graph.tensors[output].spec.dtype), {0});
        bindings[output] = {model.graph().constant(nothing, ""), place};
      }
    } catch (const Error& error) {
      fail<ModelError>("operator ", quote(place), ": ", error.what());
    }
  }
  model.graph().set_label("");
  const Operator end = {.inputs = graph.outputs};
  const Call call(site, subgraph, end, {}, bindings);
  Bindings outputs;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Binding& made = bindings[graph.outputs[i]];
    outputs.push_back(is_given(made.value) || !made.resource.empty() ? made : Binding{call[i]});
  }
  return outputs;
}

}  // namespace hr::tflite
