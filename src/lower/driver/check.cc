#include "lower/driver/check.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "lower/driver/custom.h"

namespace hr::lower {
namespace {

// Builders write 1 for 1.0 and cannot give an empty list a kind. Floats get the precision of a file.
void coerce(Attribute& value, char kind) {
  const auto* integers = std::get_if<std::vector<int64_t>>(&value);
  if (kind == 'f' && std::holds_alternative<int64_t>(value))
    value = static_cast<double>(std::get<int64_t>(value));
  if (kind == 'F' && integers != nullptr) value = std::vector<double>(integers->begin(), integers->end());
  if (kind == 'S' && integers != nullptr && integers->empty()) value = std::vector<std::string>();
  if (auto* number = std::get_if<double>(&value)) *number = static_cast<float>(*number);
}

void conform_attributes(NodeDef& node, const Lowering& lowering) {
  constexpr std::string_view kKinds = "ifstIFS";  // In the order of Attribute's alternatives.
  constexpr std::string_view kKindNames[] = {
      "an integer",         "a float",          "a string",         "a tensor",
      "a list of integers", "a list of floats", "a list of strings"};
  if (lowering.attributes == kAnyAttributes) {
    if (!node.subgraphs.empty()) fail<ModelError>("a custom operator cannot have a subgraph");
    return;
  }
  const std::map<std::string_view, char> kinds = attribute_kinds(lowering);
  for (const auto& [name, kind] : kinds) {
    if (kind == 'g' && !node.subgraphs.contains(std::string(name)))
      fail<ModelError>("it needs a graph for attribute ", quote(name));
  }
  if (!node.references.empty()) fail<ModelError>("it forwards an attribute, but is not inside a function");
  const auto kind_of = [&](const std::string& name) {
    if (const auto found = kinds.find(name); found != kinds.end()) return found->second;
    std::vector<std::string_view> names;
    for (const auto& known : kinds) names.push_back(known.first);
    fail<ModelError>("it has no attribute ", quote(name), " at this opset; its attributes are ", names);
  };
  for (const auto& [name, subgraph] : node.subgraphs) {
    if (kind_of(name) != 'g') fail<ModelError>("attribute ", quote(name), " cannot be a graph");
  }
  for (auto& [name, value] : node.attributes) {
    const char kind = kind_of(name) == 'd' ? 'i' : kind_of(name);
    coerce(value, kind);
    if (kind_of(name) == 'd' && std::holds_alternative<int64_t>(value))
      NodeView(node, 0).dtype(name, DType::kFloat32);
    if (kKinds[value.index()] == kind) continue;
    fail<ModelError>("attribute ", quote(name), " is ", kKindNames[value.index()], ", but must be ",
                     kind == 'g' ? "a graph" : kKindNames[kKinds.find(kind)]);
  }
}

void conform_node(NodeDef& node, const Lowering& lowering) {
  // A loop's inputs pair up with its body's, so there even the last ones that are left out count.
  while (!node.inputs.empty() && node.inputs.back().empty() && node.subgraphs.empty()) node.inputs.pop_back();
  while (std::ssize(node.outputs) > lowering.outputs && node.outputs.back().empty()) node.outputs.pop_back();
  const auto [least, most] = lowering.inputs;
  if (std::ssize(node.inputs) < least || std::ssize(node.inputs) > most) {
    fail<ModelError>("it has ", count_of(node.inputs.size(), "input"), ", but takes ", least,
                     most == least   ? ""
                     : most == kMany ? " or more"
                                     : join(" to ", most));
  }
  if (std::ssize(node.outputs) > lowering.outputs) {
    fail<ModelError>("it has ", count_of(node.outputs.size(), "output"),
                     ", but Headrace supports only the first ", lowering.outputs);
  }
  conform_attributes(node, lowering);
  if (lowering.check != nullptr) lowering.check(NodeView(node, lowering.since));
}

// What is wrong with the node, to follow its operator's name; nothing if it is supported.
std::optional<std::string> problem_of(const GraphDef& model, NodeDef node) {
  const Lowering* lowering = find_lowering(model, node);
  if (lowering == nullptr) {
    const std::span<const Lowering> rows = lowerings_of(node.domain, node.op);
    return rows.empty() ? "" : join(" (it is supported from opset ", rows[0].since, ")");
  }
  try {
    conform_node(node, *lowering);
    return std::nullopt;
  } catch (const ModelError& error) {
    return join(" (", error.what(), ")");
  }
}

using NodesByProblem = std::map<std::string, std::vector<const NodeDef*>>;

void find_unsupported_nodes(const GraphDef& model, const GraphDef& graph, NodesByProblem& found) {
  for (const NodeDef& node : graph.nodes) {
    for (const auto& [name, subgraph] : node.subgraphs) find_unsupported_nodes(model, *subgraph, found);
    if (const std::optional<std::string> problem = problem_of(model, node)) {
      found[join("operator ", printable(node.domain), node.domain.empty() ? "" : ".", printable(node.op),
                 " at opset ", opset_of(model, node), *problem)]
          .push_back(&node);
    }
  }
}

}  // namespace

std::map<std::string_view, char> attribute_kinds(const Lowering& lowering) {
  std::map<std::string_view, char> kinds;
  for (std::string_view rest = lowering.attributes; !rest.empty();) {
    const size_t colon = rest.find(':');
    const size_t end = std::min(rest.find(' '), rest.size());
    const bool is_list = rest[end - 1] == 's';
    kinds[rest.substr(0, colon)] = static_cast<char>(is_list ? rest[colon + 1] - 'a' + 'A' : rest[colon + 1]);
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return kinds;
}

int64_t opset_of(const GraphDef& model, const NodeDef& node) {
  const auto found = model.opsets.find(node.domain);
  return found == model.opsets.end() ? 0 : found->second;
}

const Lowering* find_lowering(const GraphDef& model, const NodeDef& node) {
  const Lowering* own = find_lowering(node.domain, node.op, opset_of(model, node));
  return own == nullptr && find_custom(node) ? &custom_lowering() : own;
}

std::vector<std::string> list_unsupported(const GraphDef& model) {
  std::vector<std::string> lines;
  if (const int64_t opset = opset_of(model, {}); opset > kNewestOpset) {
    lines.push_back(join("opset ", opset, " (the newest known is ", kNewestOpset, "; export with that one)"));
  }
  if (std::ranges::count(model.nodes, "com.microsoft.nchwc", &NodeDef::domain) > 0)
    lines.emplace_back(
        "a layout that ONNX Runtime chose for one CPU (use the file from before it was optimised)");
  NodesByProblem nodes;
  find_unsupported_nodes(model, model, nodes);
  for (const auto& [problem, users] : nodes) {
    lines.push_back(join(problem, ", in ", describe(*users[0]),
                         users.size() > 1 ? join(" and ", users.size() - 1, " more") : ""));
  }
  const std::set<std::string> features(model.unsupported.begin(), model.unsupported.end());
  lines.insert(lines.end(), features.begin(), features.end());
  return lines;
}

void conform(const GraphDef& model, GraphDef& graph) {
  for (NodeDef& node : graph.nodes) {
    conform_node(node, *find_lowering(model, node));
    for (auto& [name, subgraph] : node.subgraphs) {
      const auto conformed = std::make_shared<GraphDef>(*subgraph);
      conform(model, *conformed);
      subgraph = conformed;
    }
  }
}

}  // namespace hr::lower
