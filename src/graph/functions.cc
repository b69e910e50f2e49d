#include "graph/functions.h"

#include <unordered_map>

#include "base/fail.h"

namespace hr {
namespace {

// A few nested calls can stand for more nodes, and longer names, than memory holds.
constexpr int64_t kMostCopies = 1 << 20, kMostCopiedBytes = 1 << 30;
constexpr int kDeepest = 64;

// Roughly what a copy takes. Tensors and subgraphs are shared.
int64_t bytes_of(const NodeDef& node) {
  size_t bytes = sizeof(node) + node.op.size() + node.domain.size() + node.name.size() + node.overload.size();
  const auto add = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      for (const std::string& text : value) bytes += sizeof(std::string) + text.size();
    } else if constexpr (requires { value[0]; }) {
      bytes += value.size() * sizeof(value[0]);
    }
  };
  add(node.inputs), add(node.outputs);
  for (const auto& [name, value] : node.attributes)
    bytes += sizeof(value) + name.size(), std::visit(add, value);
  for (const auto& [name, type] : node.types) bytes += sizeof(std::string) + name.size() + type.size();
  return static_cast<int64_t>(bytes);
}

struct Budget {
  int64_t left = kMostCopiedBytes;

  void spend(int64_t bytes) {
    if ((left -= bytes) < 0)
      fail<ModelError>("its functions expand to more than ", kMostCopiedBytes >> 30, " GiB");
  }
};

// One call: its function's body, under names that are the caller's or else unique.
class Instance {
 public:
  Instance(const NodeDef& call, const FunctionDef& function, int64_t serial, Budget& budget)
      : call_(call), function_(function), suffix_(join(" of ", call.op, " ", serial)), budget_(budget) {
    const GraphDef& body = function.body;
    if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
      fail<ModelError>(describe(call), " has more inputs or outputs than its function");
    }
    for (size_t i = 0; i < body.inputs.size(); ++i)
      names_[body.inputs[i].name] = i < call.inputs.size() ? call.inputs[i] : "";
  }

  GraphDef body() {
    // An output that is an input, or an earlier output, already has a name.
    std::vector<NodeDef> copies;
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      if (call_.outputs[i].empty()) continue;
      const auto [known, is_new] = names_.try_emplace(function_.body.outputs[i].name, call_.outputs[i]);
      if (!is_new)
        copies.push_back({.op = "Identity", .inputs = {known->second}, .outputs = {call_.outputs[i]}});
    }
    GraphDef result = bound(function_.body);
    result.nodes.insert(result.nodes.end(), copies.begin(), copies.end());
    return result;
  }

 private:
  void rename(std::string& name) const {
    const auto found = names_.find(name);
    if (!name.empty()) name = found != names_.end() ? found->second : name + suffix_;
    budget_.spend(std::ssize(name));
  }

  GraphDef bound(GraphDef graph) {
    budget_.spend(static_cast<int64_t>(sizeof(graph) + graph.weights.size() * sizeof(WeightDef)));
    for (TensorSpec& spec : graph.inputs) rename(spec.name);
    for (TensorSpec& spec : graph.outputs) rename(spec.name);
    for (WeightDef& weight : graph.weights) rename(weight.name);
    for (NodeDef& node : graph.nodes) {
      for (std::string& name : node.inputs) rename(name);
      for (std::string& name : node.outputs) rename(name);
      if (!call_.name.empty()) node.name = join(call_.name, "/", node.name.empty() ? node.op : node.name);
      for (auto& [name, subgraph] : node.subgraphs) subgraph = std::make_shared<GraphDef>(bound(*subgraph));
      forward_attributes(node);
      budget_.spend(bytes_of(node));
    }
    return graph;
  }

  // What neither the call nor the defaults give is left out.
  void forward_attributes(NodeDef& node) const {
    for (const auto& [name, formal] : node.references) {
      for (const NodeDef* giver : {&function_.defaults, &call_}) {
        if (giver->attributes.contains(formal)) node.attributes[name] = giver->attributes.at(formal);
        if (giver->subgraphs.contains(formal)) node.subgraphs[name] = giver->subgraphs.at(formal);
      }
    }
    node.references.clear();
  }

  const NodeDef& call_;
  const FunctionDef& function_;
  const std::string suffix_;
  Budget& budget_;
  std::unordered_map<std::string, std::string> names_;
};

struct Inliner {
  const Functions& functions;
  int64_t calls = 0;
  Budget budget = {};
  std::map<const FunctionDef*, int64_t> counts = {};

  static void check_depth(const NodeDef& node, int depth) {
    if (depth > kDeepest)
      fail<ModelError>(describe(node), " is more than ", kDeepest,
                       " calls deep; a function must not call itself");
  }

  // The nodes that the calls in `graph` stand for. Nothing is copied, so a refusal is quick.
  int64_t count(const GraphDef& graph, int depth) {
    int64_t total = 0;
    for (const NodeDef& node : graph.nodes) {
      check_depth(node, depth);
      for (const auto& [name, subgraph] : node.subgraphs) total += count(*subgraph, depth + 1);
      if (const auto found = functions.find({node.domain, node.op, node.overload});
          found != functions.end()) {
        const FunctionDef& function = found->second;
        if (!counts.contains(&function))
          counts[&function] = std::ssize(function.body.nodes) + count(function.body, depth + 1);
        total += counts[&function];
      }
      if (total > kMostCopies) fail<ModelError>("its functions expand to more than ", kMostCopies, " nodes");
    }
    return total;
  }

  void expand(GraphDef& graph, int depth) {
    std::vector<NodeDef> nodes = std::move(graph.nodes);
    graph.nodes.clear();
    for (NodeDef& node : nodes) {
      check_depth(node, depth);
      const auto found = functions.find({node.domain, node.op, node.overload});
      if (found == functions.end()) {
        for (auto& [name, subgraph] : node.subgraphs) {
          // One that is forwarded may stand in many places.
          for (const NodeDef& inner : subgraph->nodes) budget.spend(bytes_of(inner));
          const auto expanded = std::make_shared<GraphDef>(*subgraph);
          expand(*expanded, depth + 1);
          subgraph = expanded;
        }
        graph.nodes.push_back(std::move(node));
        continue;
      }
      GraphDef body = Instance(node, found->second, ++calls, budget).body();
      expand(body, depth + 1);
      graph.nodes.insert(graph.nodes.end(), std::make_move_iterator(body.nodes.begin()),
                         std::make_move_iterator(body.nodes.end()));
      graph.weights.insert(graph.weights.end(), body.weights.begin(), body.weights.end());
    }
  }
};

}  // namespace

void inline_functions(GraphDef& graph, const Functions& functions) {
  if (functions.empty()) return;
  Inliner inliner = {functions};
  inliner.count(graph, 0), inliner.expand(graph, 0);
}

}  // namespace hr
