#include "graph/variables.h"

#include <algorithm>

#include "base/fail.h"

namespace hr {

static constexpr int64_t kOwnDomainVersion = 1;

void assign_variable(GraphDef& graph, const std::string& name, const std::string& next) {
  const auto found = std::ranges::find(graph.variables, name, &VariableDef::name);
  if (found == graph.variables.end())
    fail<ModelError>(quote(name), " is not a variable of this graph, so it cannot be assigned");
  if (!found->next.empty())
    fail<ModelError>("variable ", quote(name), " is assigned twice; a run can give it one new value");
  found->next = next;
}

static bool declares_variable(const NodeDef& node) {
  if (node.domain != kOwnDomain || node.op != "Variable" || node.outputs.size() != 1) return false;
  const auto value = node.attributes.find("value");
  return value != node.attributes.end() && std::holds_alternative<Tensor>(value->second);
}

static bool assigns_variable(const NodeDef& node) {
  return node.domain == kOwnDomain && node.op == "Assign" && node.inputs.size() == 2;
}

void variables_from_nodes(GraphDef& graph) {
  const auto version = graph.opsets.find(kOwnDomain);
  if (version == graph.opsets.end()) return;
  if (version->second > kOwnDomainVersion) {
    fail<ModelError>("it uses version ", version->second,
                     " of Headrace's operators, but this Headrace reads version ", kOwnDomainVersion);
  }
  for (const NodeDef& node : graph.nodes) {
    if (declares_variable(node))
      graph.variables.push_back({node.outputs[0], std::get<Tensor>(node.attributes.at("value"))});
  }
  for (const NodeDef& node : graph.nodes) {
    if (assigns_variable(node)) assign_variable(graph, node.inputs[0], node.inputs[1]);
  }
  std::erase_if(graph.nodes,
                [](const NodeDef& node) { return declares_variable(node) || assigns_variable(node); });
}

GraphDef with_variables_as_nodes(GraphDef graph) {
  std::vector<NodeDef> declarations;
  for (const VariableDef& variable : graph.variables) {
    graph.opsets[kOwnDomain] = kOwnDomainVersion;
    declarations.push_back({.op = "Variable",
                            .domain = kOwnDomain,
                            .outputs = {variable.name},
                            .attributes = {{"value", variable.initial}}});
    if (!variable.next.empty())
      graph.nodes.push_back({.op = "Assign", .domain = kOwnDomain, .inputs = {variable.name, variable.next}});
  }
  graph.nodes.insert(graph.nodes.begin(), declarations.begin(), declarations.end());
  graph.variables.clear();
  return graph;
}

}  // namespace hr
