#include "formats/tensorflow/ordering.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "base/hash.h"
#include "base/interrupt.h"

namespace hr::tensorflow {
namespace {

class CallInliner {
 public:
  explicit CallInliner(const File& file) : file_(file) {}

  std::vector<Node> run() {
    for (const Node& node : file_.nodes) add(node, /*depth=*/0);
    return std::move(nodes_);
  }

 private:
  static constexpr int kMaxDepth = 32;
  static constexpr size_t kMaxBytes = 64 << 20;

  void add(Node node, int depth) {
    const bool is_partitioned = node.op == "PartitionedCall" || node.op == "StatefulPartitionedCall";
    const auto called = file_.functions.find(is_partitioned ? node.function("f") : node.op);
    if (called == file_.functions.end()) return nodes_.push_back(std::move(node));
    if (depth == kMaxDepth) fail<ModelError>("its functions call each other more than ", kMaxDepth, " deep");
    spend(called->second.size());
    Function function = read_function(called->second);
    if (function.arguments.size() != node.inputs.size())
      fail<ModelError>("node ", quote(node.name), " has ", count_of(node.inputs.size(), "input"),
                       ", but its function takes ", function.arguments.size());
    for (size_t i = 0; i < node.inputs.size(); ++i)
      nodes_.push_back({name_inside(node, function.arguments[i]), "Identity", {node.inputs[i]}});
    // What nothing in a function reads is no output of the graph, so the call waits for it all.
    Node results = {node.name, "IdentityN", std::move(function.results), node.controls};
    for (const std::string_view argument : function.arguments)
      results.controls.push_back(name_inside(node, argument));
    for (Port& port : results.inputs) port.node = name_inside(node, port.node);
    for (Node& inner : function.nodes) {
      inner.name = name_inside(node, inner.name);
      inner.controls.clear();
      for (Port& port : inner.inputs) port.node = name_inside(node, port.node);
      results.controls.push_back(inner.name);
      add(std::move(inner), depth + 1);
    }
    nodes_.push_back(std::move(results));
  }

  std::string name_inside(const Node& call, std::string_view name) {
    spend(call.name.size());
    return join(call.name, "/", name);
  }

  void spend(size_t bytes) {
    poll_after(static_cast<int64_t>(bytes));
    spent_ += bytes;
    if (spent_ > kMaxBytes + 4 * library_bytes_)
      fail<ModelError>("with its functions laid out, the graph grows by more than 64 MiB");
  }

  static size_t bytes_of_functions(const File& file) {
    size_t bytes = 0;
    for (const auto& [name, function] : file.functions) bytes += function.size();
    return bytes;
  }

  const File& file_;
  const size_t library_bytes_ = bytes_of_functions(file_);
  size_t spent_ = 0;
  std::vector<Node> nodes_;
};

}  // namespace

std::vector<Node> inline_calls(const File& file) { return CallInliner(file).run(); }

static std::vector<const Node*> unread_results(const std::vector<Node>& nodes, bool counts_controls) {
  std::unordered_set<std::string_view, TextHash> read;
  for (const Node& node : nodes) {
    for (const Port& port : node.inputs) read.insert(port.node);
    if (counts_controls) read.insert(node.controls.begin(), node.controls.end());
  }
  static constexpr std::string_view kWithoutResult[] = {"Assert", "Const", "NoOp", "Placeholder", "PrintV2"};
  std::vector<const Node*> outputs;
  for (const Node& node : nodes) {
    // An assertion stands inside a condition of this name.
    const bool guards_assertion = node.name.find("AssertGuard") != std::string::npos;
    const bool has_result = std::ranges::count(kWithoutResult, node.op) == 0 && !guards_assertion;
    if (has_result && !read.contains(node.name)) outputs.push_back(&node);
  }
  return outputs;
}

// What another node only waits for is usually a side effect, unless there is nothing else.
std::vector<const Node*> find_outputs(const std::vector<Node>& nodes) {
  std::vector<const Node*> outputs = unread_results(nodes, /*counts_controls=*/true);
  if (outputs.empty()) outputs = unread_results(nodes, /*counts_controls=*/false);
  return outputs;
}

// Without recursion, since a graph may be one long chain.
std::vector<const Node*> nodes_needed_for(const std::vector<const Node*>& outputs,
                                          const std::vector<Node>& nodes) {
  struct Visit {
    const Node* node;
    size_t next_input = 0;
    bool has_begun = false;
    bool has_ended = false;
  };
  std::unordered_map<std::string_view, Visit, TextHash> visits;
  for (const Node& node : nodes) {
    const bool is_new = visits.emplace(node.name, Visit{&node}).second;
    if (!is_new) fail<ModelError>("two nodes are named ", quote(node.name));
  }
  std::vector<const Node*> order;
  for (const Node* output : outputs) {
    std::vector<Visit*> path = {&visits.at(output->name)};
    while (!path.empty()) {
      poll_after(64);
      Visit& visit = *path.back();
      visit.has_begun = true;
      // It is how a loop leads back. Loops are unsupported, and the error about that says more.
      const bool closes_loop = visit.node->op == "NextIteration";
      if (closes_loop || visit.next_input == visit.node->inputs.size()) {
        visit.has_ended = true;
        order.push_back(visit.node);
        path.pop_back();
        continue;
      }
      const std::string& name = visit.node->inputs[visit.next_input].node;
      ++visit.next_input;
      const auto source = visits.find(name);
      if (source == visits.end())
        fail<ModelError>("node ", quote(visit.node->name), " reads ", quote(name), ", which does not exist");
      if (source->second.has_ended) continue;
      if (source->second.has_begun) fail<ModelError>("node ", quote(name), " depends on itself");
      path.push_back(&source->second);
    }
  }
  return order;
}

}  // namespace hr::tensorflow
