#include "graph/graph_def.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <string_view>
#include <unordered_map>

#include "base/dtype_traits.h"
#include "base/fail.h"

namespace hr {

std::optional<DType> dtype_from_onnx(int64_t code) {
  for (const DType dtype : all_dtypes()) {
    if (traits(dtype).onnx_code == code) return dtype;
  }
  return std::nullopt;
}

int32_t onnx_code_of(DType dtype) { return traits(dtype).onnx_code; }

std::string onnx_type_name(int64_t code) {
  enum Code : uint8_t { kUndefined = 0, kComplex64 = 14, kComplex128 = 15 };
  if (code == kUndefined) return "undefined";
  if (code == kComplex64 || code == kComplex128) return "complex";
  return join("number ", code);
}

std::string describe(const NodeDef& node) {
  const std::string op = printable(node.op);
  if (!node.name.empty()) return join("node ", quote(node.name), " (", op, ")");
  return node.outputs.empty() ? join("a ", op, " node")
                              : join("the ", op, " node that makes ", quote(node.outputs[0]));
}

// For each node, the nodes that make what it or its subgraphs read. Sorts those subgraphs on the way.
static std::vector<std::vector<int>> find_producers(GraphDef& graph, std::set<std::string>& undefined) {
  constexpr int kGiven = -1;
  std::unordered_map<std::string_view, int> made_by;
  const auto define = [&](const std::string& name, int node) {
    if (name.empty()) return;
    const bool is_new = made_by.emplace(name, node).second;
    if (!is_new) fail<ModelError>("two values are named ", quote(name));
  };
  for (const TensorSpec& input : graph.inputs) define(input.name, kGiven);
  for (const WeightDef& weight : graph.weights) define(weight.name, kGiven);
  for (const VariableDef& variable : graph.variables) define(variable.name, kGiven);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) define(output, i);
  }
  for (const TensorSpec& output : graph.outputs) {
    if (!made_by.contains(output.name)) undefined.insert(output.name);
  }
  std::vector<std::vector<int>> producers(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto read = [&](const std::string& name) {
      const auto found = made_by.find(name);
      if (found == made_by.end() && !name.empty()) undefined.insert(name);
      if (found != made_by.end() && found->second != kGiven) producers[i].push_back(found->second);
    };
    std::ranges::for_each(graph.nodes[i].inputs, read);
    for (auto& [name, subgraph] : graph.nodes[i].subgraphs) {
      const auto sorted = std::make_shared<GraphDef>(*subgraph);
      std::ranges::for_each(sort_nodes(*sorted), read);
      subgraph = sorted;
    }
  }
  return producers;
}

// A node that still waits may only be downstream of a cycle. Walking back long enough ends inside one.
static int find_node_on_cycle(const std::vector<std::vector<int>>& producers,
                              const std::vector<size_t>& waiting) {
  auto node = static_cast<int>(std::ranges::max_element(waiting) - waiting.begin());
  std::vector<bool> seen(waiting.size());
  while (!seen[node]) {
    seen[node] = true;
    node = *std::ranges::find_if(producers[node], [&](int producer) { return waiting[producer] > 0; });
  }
  return node;
}

std::set<std::string> sort_nodes(GraphDef& graph) {
  std::set<std::string> undefined;
  const std::vector<std::vector<int>> producers = find_producers(graph, undefined);
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<std::vector<int>> readers(count);
  // How many of its producers each node still waits for.
  std::vector<size_t> waiting(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < count; ++i) {
    for (const int producer : producers[i]) readers[producer].push_back(i);
    waiting[i] = producers[i].size();
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<NodeDef> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const int reader : readers[next]) {
      --waiting[reader];
      if (waiting[reader] == 0) ready.push(reader);
    }
  }
  if (std::ssize(sorted) < count) {
    const int node = find_node_on_cycle(producers, waiting);
    fail<ModelError>("the graph has a cycle through ", describe(graph.nodes[node]));
  }
  graph.nodes = std::move(sorted);
  return undefined;
}

}  // namespace hr
