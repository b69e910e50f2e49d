#include "graph/functions.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "base/fail.h"

namespace hr {
namespace {

// A few nested calls can stand for more nodes, and longer names, than memory holds.
constexpr int64_t kMaxCopiedNodes = 1 << 20;
constexpr int64_t kMaxCopiedBytes = 1 << 30;
constexpr int kMaxCallDepth = 64;

// What a copy of an attribute or a list of names allocates. A tensor is shared.
template <class T>
size_t heap_bytes(const T& value) {
  if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    size_t bytes = 0;
    for (const std::string& text : value) bytes += sizeof(std::string) + text.size();
    return bytes;
  } else if constexpr (requires { value[0]; }) {
    return value.size() * sizeof(value[0]);
  } else {
    return 0;
  }
}

// Roughly what a copy takes. Subgraphs are shared.
int64_t bytes_of(const NodeDef& node) {
  size_t bytes = sizeof(node) + node.op.size() + node.domain.size() + node.name.size() + node.overload.size();
  bytes += heap_bytes(node.inputs) + heap_bytes(node.outputs);
  for (const auto& [name, value] : node.attributes) {
    bytes += sizeof(value) + name.size();
    bytes += std::visit([](const auto& alternative) { return heap_bytes(alternative); }, value);
  }
  for (const auto& [name, type] : node.types) bytes += sizeof(std::string) + name.size() + type.size();
  return static_cast<int64_t>(bytes);
}

class CopyBudget {
 public:
  void spend(int64_t bytes) {
    bytes_left_ -= bytes;
    if (bytes_left_ < 0)
      fail<ModelError>("its functions expand to more than ", kMaxCopiedBytes >> 30, " GiB");
  }

 private:
  int64_t bytes_left_ = kMaxCopiedBytes;
};

// Copies a function's body for one call. Its inputs and outputs get the caller's names, and all other
// values get unique ones.
class BodyCopier {
 public:
  BodyCopier(const NodeDef& call, const FunctionDef& function, int64_t serial, CopyBudget& budget)
      : call_(call), function_(function), suffix_(join(" of ", call.op, " ", serial)), budget_(budget) {
    const GraphDef& body = function.body;
    if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size())
      fail<ModelError>(describe(call), " has more inputs or outputs than its function");
    for (size_t i = 0; i < body.inputs.size(); ++i)
      names_[body.inputs[i].name] = i < call.inputs.size() ? call.inputs[i] : "";
  }

  GraphDef copy_body() {
    // An output that is an input, or an earlier output, already has a name, and needs an Identity.
    std::vector<NodeDef> identities;
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      if (call_.outputs[i].empty()) continue;
      const auto [known, is_new] = names_.try_emplace(function_.body.outputs[i].name, call_.outputs[i]);
      if (!is_new)
        identities.push_back({.op = "Identity", .inputs = {known->second}, .outputs = {call_.outputs[i]}});
    }
    GraphDef result = renamed(function_.body);
    result.nodes.insert(result.nodes.end(), identities.begin(), identities.end());
    return result;
  }

 private:
  void rename(std::string& name) const {
    if (name.empty()) return;
    const auto found = names_.find(name);
    name = found != names_.end() ? found->second : name + suffix_;
    budget_.spend(std::ssize(name));
  }

  GraphDef renamed(GraphDef graph) {
    budget_.spend(static_cast<int64_t>(sizeof(graph) + graph.weights.size() * sizeof(WeightDef)));
    for (TensorSpec& spec : graph.inputs) rename(spec.name);
    for (TensorSpec& spec : graph.outputs) rename(spec.name);
    for (WeightDef& weight : graph.weights) rename(weight.name);
    for (NodeDef& node : graph.nodes) {
      for (std::string& name : node.inputs) rename(name);
      for (std::string& name : node.outputs) rename(name);
      if (!call_.name.empty()) node.name = join(call_.name, "/", node.name.empty() ? node.op : node.name);
      for (auto& [name, subgraph] : node.subgraphs) subgraph = std::make_shared<GraphDef>(renamed(*subgraph));
      forward_attributes(node);
      budget_.spend(bytes_of(node));
    }
    return graph;
  }

  // The call overrides the defaults. What neither gives is left out.
  void forward_attributes(NodeDef& node) const {
    for (const auto& [name, parameter] : node.references) {
      for (const NodeDef* source : {&function_.defaults, &call_}) {
        if (source->attributes.contains(parameter)) node.attributes[name] = source->attributes.at(parameter);
        if (source->subgraphs.contains(parameter)) node.subgraphs[name] = source->subgraphs.at(parameter);
      }
    }
    node.references.clear();
  }

  const NodeDef& call_;
  const FunctionDef& function_;
  const std::string suffix_;
  CopyBudget& budget_;
  std::unordered_map<std::string, std::string> names_;
};

class Inliner {
 public:
  explicit Inliner(const Functions& functions) : functions_(functions) {}

  // The number of nodes that the calls in `graph` stand for. Throws if there are too many. Nothing is
  // copied, so that refusal is quick.
  int64_t count_copies(const GraphDef& graph, int depth) {
    int64_t total = 0;
    for (const NodeDef& node : graph.nodes) {
      check_depth(node, depth);
      for (const auto& [name, subgraph] : node.subgraphs) total += count_copies(*subgraph, depth + 1);
      if (const FunctionDef* function = callee_of(node)) {
        if (!node_counts_.contains(function))
          node_counts_[function] = std::ssize(function->body.nodes) + count_copies(function->body, depth + 1);
        total += node_counts_[function];
      }
      if (total > kMaxCopiedNodes)
        fail<ModelError>("its functions expand to more than ", kMaxCopiedNodes, " nodes");
    }
    return total;
  }

  void expand(GraphDef& graph, int depth) {
    std::vector<NodeDef> nodes = std::exchange(graph.nodes, {});
    for (NodeDef& node : nodes) {
      check_depth(node, depth);
      const FunctionDef* function = callee_of(node);
      if (function == nullptr) {
        expand_subgraphs(node, depth);
        graph.nodes.push_back(std::move(node));
        continue;
      }
      ++calls_;
      GraphDef body = BodyCopier(node, *function, calls_, budget_).copy_body();
      expand(body, depth + 1);
      std::ranges::move(body.nodes, std::back_inserter(graph.nodes));
      graph.weights.insert(graph.weights.end(), body.weights.begin(), body.weights.end());
    }
  }

 private:
  static void check_depth(const NodeDef& node, int depth) {
    if (depth <= kMaxCallDepth) return;
    fail<ModelError>(describe(node), " is more than ", kMaxCallDepth,
                     " calls deep; a function must not call itself");
  }

  const FunctionDef* callee_of(const NodeDef& node) const {
    const auto found = functions_.find({node.domain, node.op, node.overload});
    return found != functions_.end() ? &found->second : nullptr;
  }

  void expand_subgraphs(NodeDef& node, int depth) {
    for (auto& [name, subgraph] : node.subgraphs) {
      // A subgraph that was forwarded as an attribute is copied for each of its uses.
      for (const NodeDef& inner : subgraph->nodes) budget_.spend(bytes_of(inner));
      const auto expanded = std::make_shared<GraphDef>(*subgraph);
      expand(*expanded, depth + 1);
      subgraph = expanded;
    }
  }

  const Functions& functions_;
  int64_t calls_ = 0;
  CopyBudget budget_;
  std::map<const FunctionDef*, int64_t> node_counts_;
};

}  // namespace

void inline_functions(GraphDef& graph, const Functions& functions) {
  if (functions.empty()) return;
  Inliner inliner(functions);
  inliner.count_copies(graph, 0);
  inliner.expand(graph, 0);
}

}  // namespace hr
