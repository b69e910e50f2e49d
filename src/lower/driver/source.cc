#include "lower/driver/source.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"
#include "base/file.h"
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

static bool has_seven_bits(const WeightDef& weight) {
  if (weight.tensor.dtype() != DType::kInt8) return false;
  if (weight.file) weight.file->check_unchanged();
  const std::span<const int8_t> values = weight.tensor.values<int8_t>();
  // In blocks of one size, which the compiler vectorises.
  constexpr size_t kBlock = 256;
  const auto is_wide = [](int8_t value) {
    return static_cast<uint8_t>(static_cast<uint8_t>(value + 64) > 128);
  };
  size_t at = 0;
  for (; at + kBlock <= values.size(); at += kBlock) {
    uint8_t wide = 0;
    for (size_t i = 0; i < kBlock; ++i) wide |= is_wide(values[at + i]);
    if (wide != 0) return false;
  }
  return std::ranges::none_of(values.subspan(at), is_wide);
}

static ir::Literal literal_of(const WeightDef& weight, size_t index) {
  const bool is_small = weight.tensor.size() <= Builder::kSmall;
  Hasher hasher;
  hasher.add(weight.tensor.dtype());
  hasher.add(weight.tensor.shape());
  is_small ? hasher.add_bytes(weight.tensor.data(), weight.tensor.byte_size()) : hasher.add(index);
  ir::Literal literal = {weight.tensor, hasher.finish(), weight.file.get(), !is_small,
                         has_seven_bits(weight)};
  if (!is_small) literal.magnitude = std::make_shared<std::optional<double>>();
  return literal;
}

class Source::Resolver {
 public:
  explicit Resolver(Source& source) : source_(source) {}

  /// The names that one graph defines. An If's branch has a scope, but no block, of its own.
  struct Scope {
    Scope* outer = nullptr;
    int32_t block = 0, guard = kNone;
    std::unordered_map<std::string_view, int32_t> ids;
    /// For the first scope of a block: the outer values that its extra inputs stand for.
    std::vector<int32_t> captured;
  };

  Scope add_block(const GraphDef& graph, Scope* outer) {
    Scope scope = {outer, static_cast<int32_t>(source_.blocks_.size())};
    source_.blocks_.emplace_back();
    for (const TensorSpec& input : graph.inputs) block_of(scope).inputs.push_back(define(scope, input.name));
    for (const VariableDef& variable : graph.variables)
      block_of(scope).inputs.push_back(define(scope, variable.name));
    std::vector<int32_t> outputs = add_graph(graph, scope);
    for (const VariableDef& variable : graph.variables) {
      if (!variable.next.empty() && outputs.emplace_back(find(scope, variable.next)) == kNone)
        fail<ModelError>("variable ", quote(variable.name), " is assigned ", quote(variable.next),
                         ", which nothing in the graph makes");
    }
    block_of(scope).outputs = std::move(outputs);
    keep_live_nodes(block_of(scope));
    return scope;
  }

 private:
  Block& block_of(const Scope& scope) { return source_.blocks_[scope.block]; }

  int32_t new_value(ValueInfo info = {}) {
    source_.values_.push_back(std::move(info));
    return static_cast<int32_t>(source_.values_.size()) - 1;
  }

  int32_t define(Scope& scope, std::string_view name, ValueInfo info = {}) {
    return scope.ids[name] = new_value(std::move(info));
  }

  bool is_static(int32_t value) const { return value == kNone || source_.values_[value].is_static(); }

  // A value from outside the block becomes an input of it, unless it is static.
  int32_t find(Scope& scope, std::string_view name) {
    if (const auto found = scope.ids.find(name); found != scope.ids.end()) return found->second;
    if (scope.outer == nullptr) return kNone;
    const int32_t outer = find(*scope.outer, name);
    if (is_static(outer) || scope.outer->block == scope.block) return outer;
    scope.captured.push_back(outer);
    return block_of(scope).inputs.emplace_back(define(scope, name));
  }

  std::vector<int32_t> add_graph(const GraphDef& graph, Scope& scope) {
    for (const WeightDef& weight : graph.weights)
      define(scope, weight.name, {literal_of(weight, source_.values_.size())});
    for (const NodeDef& def : graph.nodes) add_node(def, scope);
    std::vector<int32_t> outputs;
    for (const TensorSpec& output : graph.outputs) {
      if (outputs.emplace_back(output.name.empty() ? kNone : find(scope, output.name)) == kNone)
        fail<ModelError>("nothing in the graph makes its output ", quote(output.name));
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
      if (node.inputs.emplace_back(name.empty() ? kNone : find(scope, name)) == kNone && !name.empty()) {
        fail<ModelError>(describe(def), " reads ", quote(name), ", which nothing in the graph makes");
      }
    }
    if (def.subgraphs.size() == 2) add_branches(node, scope);
    if (def.subgraphs.size() == 1) {
      const Scope body = add_block(*def.subgraphs.begin()->second, &scope);
      node.body = body.block;
      node.inputs.insert(node.inputs.end(), body.captured.begin(), body.captured.end());
    }
    const bool from_weights =
        node.lowering->code.lower != nullptr && !node.lowering->is_random &&
        std::ranges::all_of(node.inputs, [&](int32_t input) { return is_static(input); });
    const ValueInfo info = {.static_node =
                                from_weights ? static_cast<int32_t>(source_.nodes_.size()) : kNone};
    for (const std::string& name : def.outputs)
      node.outputs.push_back(name.empty() ? kNone : define(scope, name, info));
    from_weights ? source_.nodes_.push_back(std::move(node)) : schedule(std::move(node), scope);
  }

  void schedule(Node node, const Scope& scope) {
    block_of(scope).nodes.push_back(static_cast<int32_t>(source_.nodes_.size()));
    source_.nodes_.push_back(std::move(node));
  }

  // Adds the fork and the branches of an If, and leaves `node` as the merge.
  void add_branches(Node& node, Scope& scope) {
    Node fork = node;
    fork.role = Node::kFork;
    fork.outputs = {new_value(), new_value()};
    schedule(fork, scope);
    node.role = Node::kMerge;
    node.inputs = {fork.outputs[0]};
    for (const int taken : {0, 1}) {
      const GraphDef& branch = *node.def->subgraphs.at(taken == 0 ? "then_branch" : "else_branch");
      if (!branch.inputs.empty() || branch.outputs.size() != node.def->outputs.size()) {
        fail<ModelError>(describe(*node.def), ": each branch must have no inputs and ",
                         count_of(node.def->outputs.size(), "output"));
      }
      Scope inner = {&scope, scope.block, fork.outputs[taken]};
      std::ranges::copy(add_graph(branch, inner), std::back_inserter(node.inputs));
    }
  }

  void keep_live_nodes(Block& block) {
    std::unordered_set<int32_t> needed(block.outputs.begin(), block.outputs.end());
    std::vector<int32_t> live;
    for (auto id = block.nodes.rbegin(); id != block.nodes.rend(); ++id) {
      const Node& node = source_.nodes_[*id];
      if (std::ranges::none_of(node.outputs,
                               [&](int32_t output) { return output != kNone && needed.contains(output); }))
        continue;
      needed.insert(node.inputs.begin(), node.inputs.end());
      needed.insert(node.guard);
      live.push_back(*id);
    }
    block.nodes.assign(live.rbegin(), live.rend());
    int32_t place = 0;
    const auto use = [&](int32_t value) {
      if (value != kNone) source_.values_[value].last_use = place;
    };
    for (; place < std::ssize(block.nodes); ++place) {
      std::ranges::for_each(source_.nodes_[block.nodes[place]].inputs, use);
      use(source_.nodes_[block.nodes[place]].guard);
    }
    std::ranges::for_each(block.outputs, use);
  }

  Source& source_;
};

void Source::key_weights(const std::function<Digest(const Tensor&)>& key_of) {
  for (ValueInfo& value : values_) {
    if (value.weight && value.weight->is_weight) value.weight->key = key_of(value.weight->tensor);
  }
}

Source::Source(GraphDef graph) : graph_(std::move(graph)) {
  refuse_unsupported(graph_);
  if (graph_.outputs.empty() &&
      std::ranges::all_of(graph_.variables, &std::string::empty, &VariableDef::next))
    fail<ModelError>("the graph has no outputs");
  conform(graph_, graph_);
  sort_nodes(graph_);
  Resolver(*this).add_block(graph_, nullptr);
}

}  // namespace hr::lower
