#include "compat/graphs/translate.h"

#include <map>
#include <optional>
#include <utility>

#include "compat/common/parsing.h"
#include "compat/graphs/rule_context.h"
#include "compat/graphs/rules.h"
#include "compat/graphs/tensors.h"
#include "graph/graph_builder.h"

namespace hr::compat {
namespace {

// An operator reads a variable as the assignments that it depends on have left it. So each assignment makes a
// new version of its variable, and each node knows the latest versions that it can see.
class Translator {
 public:
  Translator(const Snapshot& source, const NamedVariables& session_variables)
      : source_(source), session_variables_(session_variables), results_(source.nodes.size()) {}

  GraphDef run(std::vector<TensorSpec> inputs) {
    GraphBuilder& builder = GraphBuilder::of(graph_);
    for (size_t i = 0; i < inputs.size(); ++i)
      results_[source_.inputs[i]].value = builder.input(std::move(inputs[i]));
    // Variables come first, so that no other value takes their names.
    for (size_t i = 0; i < source_.nodes.size(); ++i) {
      if (is_variable(source_.nodes[i])) add_node(i);
    }
    for (size_t i = 0; i < source_.nodes.size(); ++i) {
      if (!is_variable(source_.nodes[i]) && !source_.nodes[i].is_data()) add_node(i);
    }
    for (const auto& [variable, version] : latest_) graph_.assign(results_[variable].value, version.value);
    for (size_t i = 0; i < source_.outputs.size(); ++i)
      graph_.output(read(source_.outputs[i].node, latest_), builder.free_name(join("output", i)));
    return builder.graph();
  }

 private:
  struct Version {
    /// Counts up with each assignment in the graph.
    int number = 0;
    Value value;
  };
  /// By the index of the variable's node.
  using Versions = std::map<size_t, Version>;

  struct NodeResult {
    Value value;
    /// The variable that the node is, or that it assigns.
    std::optional<size_t> variable;
    Versions visible;
  };

  Value read(size_t node, const Versions& versions) const {
    const auto assigned = versions.find(node);
    return assigned != versions.end() ? assigned->second.value : results_[node].value;
  }

  void add_node(size_t index) {
    const Snapshot::Node& node = source_.nodes[index];
    NodeResult& result = results_[index];
    try {
      if (is_variable(node)) {
        result.value = graph_.variable(node.name, initial_value(node));
        result.variable = index;
      } else if (is_constant(node)) {
        GraphBuilder& builder = GraphBuilder::of(graph_);
        result.value = builder.weight({builder.free_name(node.name), view_of(value_attribute(node))});
      } else {
        add_operator(node, result);
      }
    } catch (const Error& error) {
      fail<ModelError>(describe(node), ": ", error.what());
    }
  }

  Tensor initial_value(const Snapshot::Node& variable) const {
    if (variable.inputs.contains("x"))
      fail<ModelError>("its input only carries a description; give it a value with Assign");
    if (value_attribute(variable).GetSize() > 0) return view_of(value_attribute(variable));
    if (const ge::TensorDesc* desc = find_description(variable)) {
      const TensorSpec spec = spec_of(*desc);
      return Tensor::zeros(spec.dtype, fixed_shape(spec));
    }
    if (session_variables_.contains(variable.name)) return session_variables_.at(variable.name).get();
    fail<ModelError>("it needs a value, or a description from update_output_desc_y");
  }

  Versions versions_visible_to(const Snapshot::Node& node) const {
    std::vector<size_t> producers = node.control_inputs;
    for (const auto& [name, output] : node.inputs) producers.push_back(output.node);
    Versions visible;
    for (const size_t producer : producers) {
      for (const auto& [variable, version] : results_[producer].visible) {
        if (version.number > visible[variable].number) visible[variable] = version;
      }
    }
    return visible;
  }

  void add_operator(const Snapshot::Node& node, NodeResult& result) {
    result.visible = versions_visible_to(node);
    std::map<std::string, Value> inputs;
    for (const auto& [name, output] : node.inputs) inputs[name] = read(output.node, result.visible);
    RuleContext context(graph_, source_, node, std::move(inputs));
    if (node.type.starts_with("Assign")) {
      add_assignment(node, context, result);
    } else {
      result.value = apply_rule(context);
    }
  }

  void add_assignment(const Snapshot::Node& node, RuleContext& context, NodeResult& result) {
    result.variable = results_[node.inputs.at("ref").node].variable;
    if (!result.variable) fail<ModelError>("its input \"ref\" must be a Variable");
    const size_t variable = *result.variable;
    if (node.type == "Assign") {
      result.value = context.op("Identity", {context.input("value")});
    } else {
      const char* update = node.type == "AssignAdd" ? "Add" : "Sub";
      result.value = context.op(update, {read(variable, latest_), context.input("value")});
    }
    ++assignment_count_;
    latest_[variable] = {assignment_count_, result.value};
    result.visible[variable] = latest_[variable];
  }

  const Snapshot& source_;
  const NamedVariables& session_variables_;
  Graph graph_;
  /// One for each node of the source.
  std::vector<NodeResult> results_;
  Versions latest_;
  int assignment_count_ = 0;
};

}  // namespace

DeclaredInputs declared_inputs(const Snapshot& graph) {
  if (graph.parsed) return {graph.parsed->inputs, std::vector(graph.input_count(), true)};
  DeclaredInputs inputs;
  for (const size_t index : graph.inputs) {
    const Snapshot::Node& node = graph.nodes[index];
    const ge::TensorDesc* desc = find_description(node);
    TensorSpec spec = desc != nullptr ? spec_of(*desc) : TensorSpec();
    spec.name = node.name;
    inputs.specs.push_back(std::move(spec));
    inputs.is_described.push_back(desc != nullptr);
  }
  return inputs;
}

std::vector<TensorSpec> complete_specs(DeclaredInputs inputs) {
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
    if (input.name == name) return input;
    names.push_back(input.name);
  }
  fail<InputError>("the graph has no input ", quote(name), names.empty() ? "" : suggest(name, names));
}

void set_input_shapes(std::vector<TensorSpec>& inputs, const std::string& text) {
  for (const auto& [name, shape] : parse_shapes(text))
    input_named(inputs, name).shape.emplace(shape.begin(), shape.end());
}

GraphDef translate(const Snapshot& graph, std::vector<TensorSpec> inputs,
                   const NamedVariables& session_variables) {
  if (!graph.parsed) return Translator(graph, session_variables).run(std::move(inputs));
  GraphDef parsed = *graph.parsed;
  parsed.inputs = std::move(inputs);
  return parsed;
}

}  // namespace hr::compat
