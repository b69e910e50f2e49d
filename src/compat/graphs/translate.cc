#include "compat/graphs/translate.h"

#include <algorithm>

#include "base/element.h"
#include "compat/common/options.h"
#include "compat/graphs/tensors.h"
#include "graph/graph_builder.h"

namespace hr::compat {
namespace {

using Node = Snapshot::Node;

bool is_constant(const Node& node) { return node.type == "Const" || node.type == "Constant"; }

const ge::Tensor& value_of(const Node& node) { return std::get<ge::Tensor>(*node.find("value")); }

const ge::TensorDesc* own_desc(const Node& node) {
  return node.input_descs.contains("x") ? &node.input_descs.at("x")
         : node.output_desc             ? &*node.output_desc
                                        : nullptr;
}

// An operator reads a variable as the assignments that it depends on have left it.
class Translator {
 public:
  Translator(const Snapshot& source, const NamedVariables& known)
      : source_(source), known_(known), made_(source.nodes.size()) {}

  GraphDef run(std::vector<TensorSpec> inputs) {
    GraphBuilder& builder = GraphBuilder::of(graph_);
    for (size_t i = 0; i < inputs.size(); ++i)
      made_[source_.inputs[i]].value = builder.input(std::move(inputs[i]));
    // First, so that no value's name takes theirs.
    for (const bool takes_variables : {true, false}) {
      for (size_t i = 0; i < made_.size(); ++i) {
        const Node& node = source_.nodes[i];
        try {
          if ((node.type == "Variable") == takes_variables && !node.is_data())
            takes_variables ? add_variable(i) : add(node, made_[i]);
        } catch (const Error& error) {
          fail<ModelError>(describe(node), ": ", error.what());
        }
      }
    }
    for (const auto& [variable, version] : latest_) graph_.assign(made_[variable].value, version.value);
    for (size_t i = 0; i < source_.outputs.size(); ++i)
      graph_.output(read(source_.outputs[i].node, latest_), builder.free_name(join("output", i)));
    return builder.graph();
  }

 private:
  struct Version {
    int serial = 0;
    Value value;
  };
  /// By the variable's node.
  using Versions = std::map<size_t, Version>;
  struct Made {
    Value value;
    /// The variable that it is, or that it has assigned.
    std::optional<size_t> variable;
    Versions seen;
  };

  Value read(size_t node, const Versions& seen) const {
    return seen.contains(node) ? seen.at(node).value : made_[node].value;
  }

  void add_variable(size_t index) {
    const Node& node = source_.nodes[index];
    const ge::TensorDesc* desc = own_desc(node);
    if (node.inputs.contains("x"))
      fail<ModelError>("its input only carries a description; give it a value with Assign");
    const bool has_value = value_of(node).GetSize() > 0;
    if (!has_value && desc == nullptr && !known_.contains(node.name))
      fail<ModelError>("it needs a value, or a description from update_output_desc_y");
    const Tensor initial = has_value ? view_of(value_of(node))
                           : desc != nullptr
                               ? Tensor::zeros(spec_of(*desc).dtype, fixed_shape(spec_of(*desc)))
                               : known_.at(node.name).get();
    made_[index] = {graph_.variable(node.name, initial), index};
  }

  void add(const Node& node, Made& made) {
    if (is_constant(node))
      return void(made.value = GraphBuilder::of(graph_).weight(
                      {GraphBuilder::of(graph_).free_name(node.name), view_of(value_of(node))}));
    std::vector<size_t> sources = node.controls;
    for (const auto& [name, link] : node.inputs) sources.push_back(link.node);
    for (const size_t source : sources) {
      for (const auto& [variable, version] : made_[source].seen) {
        if (version.serial > made.seen[variable].serial) made.seen[variable] = version;
      }
    }
    std::map<std::string, Value> inputs;
    for (const auto& [name, link] : node.inputs) inputs[name] = read(link.node, made.seen);
    Call call(graph_, source_, node, std::move(inputs));
    if (!node.type.starts_with("Assign")) return void(made.value = apply_rule(call));

    made.variable = made_[node.inputs.at("ref").node].variable;
    if (!made.variable) fail<ModelError>("its input \"ref\" must be a Variable");
    made.value = node.type == "Assign"
                     ? call.op("Identity", {call["value"]})
                     : call.op(node.type.substr(6), {read(*made.variable, latest_), call["value"]});
    made.seen[*made.variable] = latest_[*made.variable] = {++assignments_, made.value};
  }

  const Snapshot& source_;
  const NamedVariables& known_;
  Graph graph_;
  std::vector<Made> made_;
  Versions latest_;
  int assignments_ = 0;
};

}  // namespace

DeclaredInputs declared_inputs(const Snapshot& graph) {
  if (graph.parsed) return {graph.parsed->inputs, std::vector(graph.input_count(), true)};
  DeclaredInputs inputs;
  for (const size_t index : graph.inputs) {
    const Node& node = graph.nodes[index];
    const ge::TensorDesc* desc = own_desc(node);
    inputs.specs.emplace_back(desc != nullptr ? spec_of(*desc) : TensorSpec()).name = node.name;
    inputs.is_described.push_back(desc != nullptr);
  }
  return inputs;
}

std::vector<TensorSpec> all_described(DeclaredInputs inputs) {
  for (size_t i = 0; i < inputs.specs.size(); ++i) {
    if (!inputs.is_described[i])
      fail<InputError>("input ", quote(inputs.specs[i].name),
                       " has no type or shape; call update_input_desc_x on its Data");
  }
  return std::move(inputs.specs);
}

TensorSpec& input_named(std::vector<TensorSpec>& inputs, const std::string& name) {
  std::vector<std::string> names;
  for (TensorSpec& input : inputs) {
    if (names.emplace_back(input.name) == name) return input;
  }
  fail<InputError>("the graph has no input ", quote(name), names.empty() ? "" : suggest(name, names));
}

void set_shapes(std::vector<TensorSpec>& inputs, const std::string& text) {
  for (const auto& [name, shape] : parse_shapes(text))
    input_named(inputs, name).shape.emplace(shape.begin(), shape.end());
}

GraphDef translate(const Snapshot& graph, std::vector<TensorSpec> inputs, const NamedVariables& known) {
  if (!graph.parsed) return Translator(graph, known).run(std::move(inputs));
  GraphDef parsed = *graph.parsed;
  parsed.inputs = std::move(inputs);
  return parsed;
}

std::vector<Value> Call::inputs() const {
  std::vector<Value> values;
  for (const std::string& name : node_.input_names()) {
    if (has(name)) values.push_back((*this)[name]);
  }
  return values;
}

std::vector<int64_t> Call::constant(const std::string& input) const {
  const Node& source = source_.nodes[node_.inputs.at(input).node];
  if (!is_constant(source) || !is_integer((*this)[input].dtype()))
    fail<ModelError>("its input ", quote(input), " must be a Const of integers");
  const Tensor values = convert(view_of(value_of(source)), DType::kInt64);
  return {values.values<int64_t>().begin(), values.values<int64_t>().end()};
}

ge::Format Call::format(const std::string& input, bool asks_source) const {
  const Node& source = source_.nodes[node_.inputs.at(input).node];
  std::vector<ge::Format> said;
  if (node_.input_descs.contains(input)) said.push_back(node_.input_descs.at(input).GetFormat());
  if (asks_source && source.output_desc) said.push_back(source.output_desc->GetFormat());
  if (asks_source && (source.is_data() || source.type == "Variable") && own_desc(source) != nullptr)
    said.push_back(own_desc(source)->GetFormat());
  if (asks_source && (is_constant(source) || source.type == "Variable"))
    said.push_back(value_of(source).GetTensorDesc().GetFormat());
  std::erase(said, ge::FORMAT_ND);
  return said.empty() ? ge::FORMAT_ND : said[0];
}

// The node that does the work gets the operator's own name, which a profile then shows.
Value Call::op(const std::string& type, const std::vector<Value>& inputs, const Attributes& attributes) {
  static constexpr std::string_view kHelpers[] = {"Transpose", "Einsum",          "Cast",   "Shape",
                                                  "Concat",    "ConstantOfShape", "Reshape"};
  const bool is_helper = std::ranges::count(kHelpers, type) > 0 && !node_.type.starts_with(type);
  const bool takes_name = !is_helper && !std::exchange(has_used_name_, true);
  return graph_.op(type, inputs, attributes,
                   takes_name ? node_.name : join(node_.name, "/", type, ++helpers_));
}

}  // namespace hr::compat
