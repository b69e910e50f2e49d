#include "lower/driver/source.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/hash.h"
#include "lower/common/literals.h"
#include "lower/driver/check.h"
#include "lower/driver/custom.h"

namespace hr::lower {

static void refuse_unsupported(const GraphDef& graph) {
  const std::vector<std::string> lines = list_unsupported(graph);
  if (lines.empty()) return;
  std::string message = "the model uses what Headrace does not support:";
  for (const std::string& line : lines) message += "\n  " + line;
  fail<ModelError>(message, "\n`headrace ops` lists the supported operators");
}

// A small weight is keyed by its contents, and a large one by `index`, which spares reading it.
static ir::Literal literal_of(const WeightDef& weight, size_t index) {
  const bool is_large = weight.tensor.size() > Builder::kSmall;
  Hasher hasher;
  hasher.add(weight.tensor.dtype());
  hasher.add(weight.tensor.shape());
  if (is_large) {
    hasher.add(index);
  } else {
    hasher.add_bytes(weight.tensor.data(), weight.tensor.byte_size());
  }
  ir::Literal literal = {
      .tensor = weight.tensor, .key = hasher.finish(), .file = weight.file.get(), .is_weight = is_large};
  if (is_large) literal.magnitude = std::make_shared<std::optional<double>>();
  return literal;
}

// Turns the graph's names into the numbers of a Source's nodes, values and blocks.
class Source::Resolver {
 public:
  explicit Resolver(Source& source) : source_(source) {}

  // The names that one graph defines. An If's branch has a scope, but no block, of its own.
  struct Scope {
    Scope* outer = nullptr;
    int32_t block = 0;
    int32_t guard = kNone;
    std::unordered_map<std::string_view, int32_t> ids;
    // For the first scope of a block: the outer values that its extra inputs stand for.
    std::vector<int32_t> captured;
  };

  Scope add_block(const GraphDef& graph, Scope* outer) {
    Scope scope = {.outer = outer, .block = static_cast<int32_t>(source_.blocks_.size())};
    source_.blocks_.emplace_back();
    for (const TensorSpec& input : graph.inputs) add_input(scope, input.name);
    for (const VariableDef& variable : graph.variables) add_input(scope, variable.name);
    std::vector<int32_t> outputs = add_graph(graph, scope);
    for (const VariableDef& variable : graph.variables) {
      if (variable.next.empty()) continue;
      const int32_t next = find(scope, variable.next);
      if (next == kNone) {
        fail<ModelError>("variable ", quote(variable.name), " is assigned ", quote(variable.next),
                         ", which nothing in the graph makes");
      }
      outputs.push_back(next);
    }
    Block& block = block_of(scope);
    block.outputs = std::move(outputs);
    drop_dead_nodes(block);
    mark_last_uses(block);
    return scope;
  }

 private:
  Block& block_of(const Scope& scope) { return source_.blocks_[scope.block]; }
  int32_t next_node() const { return static_cast<int32_t>(source_.nodes_.size()); }

  int32_t new_value(ValueInfo info = {}) {
    source_.values_.push_back(std::move(info));
    return static_cast<int32_t>(source_.values_.size()) - 1;
  }

  int32_t define(Scope& scope, std::string_view name, ValueInfo info = {}) {
    const int32_t value = new_value(std::move(info));
    scope.ids[name] = value;
    return value;
  }

  int32_t add_input(Scope& scope, std::string_view name) {
    const int32_t value = define(scope, name);
    block_of(scope).inputs.push_back(value);
    return value;
  }

  bool is_static(int32_t value) const { return value == kNone || source_.values_[value].is_static(); }

  // A value from outside the block becomes an input of it, unless it is static.
  int32_t find(Scope& scope, std::string_view name) {
    if (name.empty()) return kNone;
    if (const auto found = scope.ids.find(name); found != scope.ids.end()) return found->second;
    if (scope.outer == nullptr) return kNone;
    const int32_t outer = find(*scope.outer, name);
    if (is_static(outer) || scope.outer->block == scope.block) return outer;
    scope.captured.push_back(outer);
    return add_input(scope, name);
  }

  // Gives its outputs.
  std::vector<int32_t> add_graph(const GraphDef& graph, Scope& scope) {
    for (const WeightDef& weight : graph.weights) {
      ValueInfo info = {.weight = is_string(weight.dtype())
                                      ? keyed_by_contents(source_.strings_.encode(weight.tensor))
                                      : literal_of(weight, source_.values_.size())};
      may_have_strings_ |= is_string(weight.dtype());
      if (weight.packed) info.unpacked = ir::Type{weight.dtype(), weight.shape()};
      define(scope, weight.name, std::move(info));
    }
    for (const NodeDef& def : graph.nodes) add_node(def, scope);
    std::vector<int32_t> outputs;
    for (const TensorSpec& output : graph.outputs) {
      const int32_t value = find(scope, output.name);
      if (value == kNone) fail<ModelError>("nothing in the graph makes its output ", quote(output.name));
      outputs.push_back(value);
    }
    return outputs;
  }

  void add_node(const NodeDef& def, Scope& scope) {
    const GraphDef& model = source_.graph_;
    Node node = {.def = &def,
                 .lowering = find_lowering(model, def),
                 .opset = opset_of(model, def),
                 .guard = scope.guard};
    if (node.lowering == &custom_lowering()) node.custom = find_custom(def);
    for (const std::string& name : def.inputs) {
      const int32_t value = find(scope, name);
      if (value == kNone && !name.empty())
        fail<ModelError>(describe(def), " reads ", quote(name), ", which nothing in the graph makes");
      node.inputs.push_back(value);
    }
    prepare(node);
    // Only If has two subgraphs, and only the loops have one.
    if (def.subgraphs.size() == 2) add_branches(node, scope);
    if (def.subgraphs.size() == 1) {
      const Scope body = add_block(*def.subgraphs.begin()->second, &scope);
      node.body = body.block;
      node.inputs.insert(node.inputs.end(), body.captured.begin(), body.captured.end());
    }

    const bool is_static_node = depends_on_weights_alone(node);
    const ValueInfo info = {.static_node = is_static_node ? next_node() : kNone};
    for (const std::string& name : def.outputs)
      node.outputs.push_back(name.empty() ? kNone : define(scope, name, info));
    if (!is_static_node) block_of(scope).nodes.push_back(next_node());
    source_.nodes_.push_back(std::move(node));
  }

  void prepare(Node& node) {
    if (node.lowering->prepare == nullptr) return;
    try {
      node.prepared = node.lowering->prepare(node.view(), source_.strings_);
    } catch (const Error& error) {
      fail<ModelError>(describe(*node.def), ": ", error.what());
    }
    may_have_strings_ |= node.prepared != nullptr;
  }

  // A static node is lowered wherever it is read, so it must never need the host.
  bool may_cast_strings(const Node& node) const {
    if (node.lowering->cast_strings == nullptr) return false;
    return may_have_strings_ || is_string(node.view().dtype("to", DType::kFloat32));
  }

  bool depends_on_weights_alone(const Node& node) const {
    if (node.lowering->code.lower == nullptr || node.lowering->is_random || may_cast_strings(node))
      return false;
    return std::ranges::all_of(node.inputs, [&](int32_t input) { return is_static(input); });
  }

  // Adds the fork and the branches of an If, and leaves `node` as the merge.
  void add_branches(Node& node, Scope& scope) {
    const int32_t then_guard = new_value();
    const int32_t else_guard = new_value();
    Node fork = node;
    fork.role = Node::kFork;
    fork.outputs = {then_guard, else_guard};
    block_of(scope).nodes.push_back(next_node());
    source_.nodes_.push_back(std::move(fork));

    node.role = Node::kMerge;
    node.inputs = {then_guard};
    add_branch(node, "then_branch", then_guard, scope);
    add_branch(node, "else_branch", else_guard, scope);
  }

  void add_branch(Node& merge, const std::string& attribute, int32_t guard, Scope& scope) {
    const NodeDef& def = *merge.def;
    const GraphDef& branch = *def.subgraphs.at(attribute);
    if (!branch.inputs.empty() || branch.outputs.size() != def.outputs.size()) {
      fail<ModelError>(describe(def), ": each branch must have no inputs and ",
                       count_of(def.outputs.size(), "output"));
    }
    Scope inner = {.outer = &scope, .block = scope.block, .guard = guard};
    const std::vector<int32_t> results = add_graph(branch, inner);
    merge.inputs.insert(merge.inputs.end(), results.begin(), results.end());
  }

  void drop_dead_nodes(Block& block) {
    std::unordered_set<int32_t> needed(block.outputs.begin(), block.outputs.end());
    const auto is_needed = [&](int32_t value) { return value != kNone && needed.contains(value); };
    std::vector<int32_t> live;
    for (auto id = block.nodes.rbegin(); id != block.nodes.rend(); ++id) {
      const Node& node = source_.nodes_[*id];
      if (std::ranges::none_of(node.outputs, is_needed)) continue;
      needed.insert(node.inputs.begin(), node.inputs.end());
      needed.insert(node.guard);
      live.push_back(*id);
    }
    block.nodes.assign(live.rbegin(), live.rend());
  }

  void mark_last_uses(const Block& block) {
    const auto use = [&](int32_t value, int32_t position) {
      if (value != kNone) source_.values_[value].last_use = position;
    };
    const auto end = static_cast<int32_t>(block.nodes.size());
    for (int32_t position = 0; position < end; ++position) {
      const Node& node = source_.nodes_[block.nodes[position]];
      for (const int32_t input : node.inputs) use(input, position);
      use(node.guard, position);
    }
    for (const int32_t output : block.outputs) use(output, end);
  }

  Source& source_;
  // Whether a static value so far may be a string.
  bool may_have_strings_ = false;
};

Source::Source(GraphDef graph) : graph_(std::move(graph)) {
  refuse_unsupported(graph_);
  const auto is_assigned = [](const VariableDef& variable) { return !variable.next.empty(); };
  if (graph_.outputs.empty() && std::ranges::none_of(graph_.variables, is_assigned))
    fail<ModelError>("the graph has no outputs");
  conform(graph_, graph_);
  sort_nodes(graph_);
  Resolver(*this).add_block(graph_, nullptr);
}

void Source::key_weights(const std::function<Digest(const Tensor&)>& key_of) {
  for (ValueInfo& value : values_) {
    if (value.weight && value.weight->is_weight) value.weight->key = key_of(value.weight->tensor);
  }
}

}  // namespace hr::lower
