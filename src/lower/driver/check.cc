#include "lower/driver/check.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/fail.h"
#include "lower/driver/custom.h"

namespace hr::lower {
namespace {

struct AttributeKindRow {
  AttributeKind kind;
  std::string_view name_in_table;
  std::string_view description;
};

// The first seven are in the order of Attribute's alternatives.
constexpr AttributeKindRow kAttributeKinds[] = {
    {AttributeKind::kInt, "int", "an integer"},
    {AttributeKind::kFloat, "float", "a float"},
    {AttributeKind::kString, "string", "a string"},
    {AttributeKind::kTensor, "tensor", "a tensor"},
    {AttributeKind::kInts, "ints", "a list of integers"},
    {AttributeKind::kFloats, "floats", "a list of floats"},
    {AttributeKind::kStrings, "strings", "a list of strings"},
    {AttributeKind::kDType, "dtype", "an integer"},
    {AttributeKind::kGraph, "graph", "a graph"},
};

// Builders write 1 for 1.0 and cannot give an empty list a kind. Floats get the precision of a file.
void coerce(Attribute& value, AttributeKind kind) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    if (kind == AttributeKind::kFloat) value = static_cast<double>(*integer);
  } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    if (kind == AttributeKind::kFloats) {
      value = std::vector<double>(integers->begin(), integers->end());
    } else if (kind == AttributeKind::kStrings && integers->empty()) {
      value = std::vector<std::string>();
    }
  }
  if (auto* number = std::get_if<double>(&value)) *number = static_cast<float>(*number);
}

void expect_kind(const std::string& name, const Attribute& value, AttributeKind kind) {
  const AttributeKindRow& found = kAttributeKinds[value.index()];
  if (found.kind == (kind == AttributeKind::kDType ? AttributeKind::kInt : kind)) return;
  const AttributeKindRow* wanted = std::ranges::find(kAttributeKinds, kind, &AttributeKindRow::kind);
  fail<ModelError>("attribute ", quote(name), " is ", found.description, ", but must be ",
                   wanted->description);
}

void conform_attributes(NodeDef& node, const Lowering& lowering) {
  if (lowering.attributes == kAnyAttributes) {
    if (!node.subgraphs.empty()) fail<ModelError>("a custom operator cannot have a subgraph");
    return;
  }
  const std::map<std::string_view, AttributeKind> kinds = attribute_kinds(lowering);
  for (const auto& [name, kind] : kinds) {
    if (kind == AttributeKind::kGraph && !node.subgraphs.contains(std::string(name)))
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
    if (kind_of(name) != AttributeKind::kGraph)
      fail<ModelError>("attribute ", quote(name), " cannot be a graph");
  }
  for (auto& [name, value] : node.attributes) {
    const AttributeKind kind = kind_of(name);
    coerce(value, kind);
    expect_kind(name, value, kind);
    // Reading it refuses an element type that Headrace lacks.
    if (kind == AttributeKind::kDType) NodeView(node, lowering.since).dtype(name, DType::kFloat32);
  }
}

std::string describe_count(Lowering::InputCount count) {
  if (count.max == count.min) return join(count.min);
  return count.max == kMany ? join(count.min, " or more") : join(count.min, " to ", count.max);
}

void conform_node(NodeDef& node, const Lowering& lowering) {
  // A loop's inputs pair up with its body's, so there even the last ones that are left out count.
  if (node.subgraphs.empty()) {
    while (!node.inputs.empty() && node.inputs.back().empty()) node.inputs.pop_back();
  }
  while (std::ssize(node.outputs) > lowering.outputs && node.outputs.back().empty()) node.outputs.pop_back();
  if (std::ssize(node.inputs) < lowering.inputs.min || std::ssize(node.inputs) > lowering.inputs.max) {
    fail<ModelError>("it has ", count_of(node.inputs.size(), "input"), ", but takes ",
                     describe_count(lowering.inputs));
  }
  if (std::ssize(node.outputs) > lowering.outputs) {
    fail<ModelError>("it has ", count_of(node.outputs.size(), "output"),
                     ", but Headrace supports only the first ", lowering.outputs);
  }
  conform_attributes(node, lowering);
  if (lowering.check != nullptr) lowering.check(NodeView(node, lowering.since));
}

// Nothing if the node is supported. Otherwise the text, perhaps empty, that follows its operator's name.
std::optional<std::string> problem_of(const GraphDef& model, NodeDef node) {
  const Lowering* lowering = find_lowering(model, node);
  if (lowering == nullptr) {
    const std::span<const Lowering> rows = lowerings_of(node.domain, node.op);
    return rows.empty() || node.domain == kDecoderDomain
               ? ""
               : join(" (it is supported from opset ", rows[0].since, ")");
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
    const std::optional<std::string> problem = problem_of(model, node);
    if (!problem) continue;
    const std::string name = join(printable(node.domain), node.domain.empty() ? "" : ".", printable(node.op));
    found[join("operator ", name, " at opset ", opset_of(model, node), *problem)].push_back(&node);
  }
}

}  // namespace

std::map<std::string_view, AttributeKind> attribute_kinds(const Lowering& lowering) {
  std::map<std::string_view, AttributeKind> kinds;
  std::string_view rest = lowering.attributes;
  while (!rest.empty()) {
    const std::string_view entry = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
    const size_t colon = entry.find(':');
    const AttributeKindRow* row =
        std::ranges::find(kAttributeKinds, entry.substr(colon + 1), &AttributeKindRow::name_in_table);
    HR_ASSERT(row != std::end(kAttributeKinds));
    kinds[entry.substr(0, colon)] = row->kind;
  }
  return kinds;
}

int64_t opset_of(const GraphDef& model, const NodeDef& node) {
  const auto found = model.opsets.find(node.domain);
  return found == model.opsets.end() ? 0 : found->second;
}

const Lowering* find_lowering(const GraphDef& model, const NodeDef& node) {
  if (node.domain == kDecoderDomain && !model.is_decoder) return nullptr;
  if (const Lowering* built_in = find_lowering(node.domain, node.op, opset_of(model, node))) return built_in;
  return find_custom(node) ? &custom_lowering() : nullptr;
}

std::vector<std::string> list_unsupported(const GraphDef& model) {
  std::vector<std::string> lines;
  if (const int64_t opset = opset_of(model, NodeDef{.domain = ""}); opset > kNewestOpset)
    lines.push_back(join("opset ", opset, " (the newest known is ", kNewestOpset, "; export with that one)"));
  if (std::ranges::count(model.nodes, "com.microsoft.nchwc", &NodeDef::domain) > 0) {
    lines.emplace_back(
        "a layout that ONNX Runtime chose for one CPU (use the file from before it was optimised)");
  }
  NodesByProblem by_problem;
  find_unsupported_nodes(model, model, by_problem);
  for (const auto& [problem, nodes] : by_problem) {
    lines.push_back(join(problem, ", in ", describe(*nodes[0]), and_others(nodes.size())));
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
