#include "formats/tflite/subgraph.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"

namespace hr::tflite {
namespace {

constexpr int kMaxSubgraphDepth = 32;

const Rule* find_in(std::span<const Rule> rules, std::string_view name) {
  const auto found = std::ranges::find(rules, name, &Rule::name);
  return found != rules.end() ? &*found : nullptr;
}

const Rule* find_rule(const Operator& op) {
  if (op.is_custom) return find_in(mediapipe_rules(), op.name);
  for (const std::span<const Rule> rules :
       {activation_rules(), arithmetic_rules(), circle_rules(), control_rules(), generator_rules(),
        image_rules(), indexing_rules(), product_rules(), recurrent_rules(), reduction_rules(),
        shape_rules()}) {
    if (const Rule* rule = find_in(rules, op.name)) return rule;
  }
  return nullptr;
}

// A node of the domain "tflite", for which the user registers a function.
Values translate_custom(const OperatorContext& ctx, const Operator& custom) {
  if (custom.outputs.empty()) throw Unsupported("without outputs");
  Values inputs;
  for (size_t i = 0; i < ctx.input_count(); ++i) inputs.push_back(ctx.has(i) ? ctx.stored(i) : Value());
  NodeDef node = {
      .op = custom.name, .domain = "tflite", .attributes = custom_attributes(custom.custom_options)};
  Values results = ctx.scope.frame.builder().op(std::move(node), inputs, ctx.output_count());
  // Not `cast`, which trusts the builder's idea of the type. That cannot know what the function gives.
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = op("Cast", {results[i]}, {{"to", onnx_code_of(ctx.result(i).spec.dtype)}});
  return results;
}

Value held_as(const Value& result, const TensorInfo& tensor) {
  if (tensor.is_quantised() && is_float(result.dtype())) return QuantisedType(tensor).quantise(result);
  return result.dtype() == held_type(tensor.spec.dtype) ? result : as_held(cast(result, tensor.spec.dtype));
}

void translate_operator(const Scope& scope, int64_t subgraph, const Operator& op, Bindings& bindings) {
  const Rule* rule = find_rule(op);
  if (rule == nullptr && !op.is_custom) throw Unsupported("");
  if (!op.is_custom && !scope.file.is_circle) refuse_unknown_options(op);
  const bool has_expected_options = rule != nullptr && rule->options_tag == op.options_tag;
  const OperatorContext ctx(scope, subgraph, op, has_expected_options ? op.options : FlatTable(), bindings);
  const Values results = rule != nullptr ? rule->translate(ctx) : translate_custom(ctx, op);
  if (results.size() < ctx.output_count())
    fail<ModelError>("it has ", count_of(ctx.output_count(), "output"), ", but makes ", results.size());
  for (size_t i = 0; i < ctx.output_count(); ++i) {
    if (is_given(results[i])) ctx.bind(i, {held_as(results[i], ctx.result(i))});
  }
}

// An output that no operator makes is a constant or a state, and is read as an operator's input would be.
Bindings subgraph_outputs(const Scope& scope, int64_t subgraph, Bindings& bindings) {
  const Operator reader = {.inputs = scope.file.subgraph(subgraph).outputs};
  const OperatorContext ctx(scope, subgraph, reader, {}, bindings);
  Bindings outputs;
  for (size_t i = 0; i < reader.inputs.size(); ++i) {
    const Binding& binding = bindings[reader.inputs[i]];
    outputs.push_back(binding.is_data() || !binding.resource.empty() ? binding : Binding{ctx.input(i)});
  }
  return outputs;
}

}  // namespace

Bindings inline_subgraph(Scope scope, int64_t subgraph, const Bindings& inputs) {
  ++scope.depth;
  if (scope.depth > kMaxSubgraphDepth)
    fail<ModelError>("its subgraphs call each other more than ", kMaxSubgraphDepth, " deep");
  const Subgraph& graph = scope.file.subgraph(subgraph);
  if (inputs.size() != graph.inputs.size()) {
    fail<ModelError>("subgraph ", subgraph, " takes ", count_of(graph.inputs.size(), "input"), ", but gets ",
                     inputs.size());
  }
  Frame& model = scope.frame.outermost();
  Bindings bindings(graph.tensors.size());
  for (size_t i = 0; i < inputs.size(); ++i) bindings[graph.inputs[i]] = inputs[i];
  for (size_t i = 0; i < graph.operators.size(); ++i) {
    const Operator& op = graph.operators[i];
    const std::string label = join(scope.prefix, op.name, ":", subgraph > 0 ? join(subgraph, ":") : "", i);
    model.count_operator();
    model.builder().set_label(label);
    try {
      translate_operator(scope, subgraph, op, bindings);
    } catch (const Unsupported& missing) {
      const std::string_view space = missing.detail.empty() ? "" : " ";
      model.note_unsupported(join("operator ", printable(op.name), space, missing.detail), quote(label));
      // Placeholders let the later operators be checked too.
      for (const int64_t output : op.outputs) {
        const Tensor nothing = Tensor::empty(held_type(graph.tensors[output].spec.dtype), {0});
        bindings[output] = {.value = model.builder().constant(nothing, ""), .resource = label};
      }
    } catch (const Error& error) {
      fail<ModelError>("operator ", quote(label), ": ", error.what());
    }
  }
  model.builder().set_label("");
  return subgraph_outputs(scope, subgraph, bindings);
}

}  // namespace hr::tflite
