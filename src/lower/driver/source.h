#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "headrace/operator.h"
#include "lower/lowering.h"

namespace hr::lower {

/// A checked graph with its names resolved: all that lowering needs and that no shape can change. Nodes,
/// values and blocks refer to each other by their indices. A value is static if it depends on weights alone.
class Source {
 public:
  static constexpr int32_t kNone = -1;

  struct Node {
    /// An If becomes a fork, the nodes of both branches, and a merge. The fork has an output for each
    /// branch, which guards that branch's nodes, and makes only that of the branch that is taken. The merge
    /// reads the first guard, and then each branch's results.
    enum Role : uint8_t { kOperator, kFork, kMerge };

    const NodeDef* def;
    const Lowering* lowering;
    int64_t opset;
    /// After the node's own inputs come the outer values that its body reads.
    std::vector<int32_t> inputs, outputs;
    Role role = kOperator;
    /// The node is skipped unless this value has been made.
    int32_t guard = kNone;
    /// The block of its subgraph.
    int32_t body = kNone;
    std::shared_ptr<const OperatorFunction> custom;
    Prepared prepared;

    NodeView view() const { return {*def, opset, prepared.get()}; }
  };

  struct ValueInfo {
    std::optional<ir::Literal> weight;
    /// The value's type, if `weight` is only its packed bytes.
    std::optional<ir::Type> unpacked = {};
    /// If it is static but no weight: its node, which any stage that needs the value lowers for itself.
    int32_t static_node = kNone;
    /// The position in its block of the last node that reads it. For an output, that is the end.
    int32_t last_use = kNone;

    bool is_static() const { return weight || static_node != kNone; }
  };

  /// The model's own graph, which is the first block, or the body of a loop.
  struct Block {
    /// After the declared inputs come the outer values that it reads, or in the first block the variables.
    /// After its declared outputs come the new values of those that it assigns.
    std::vector<int32_t> inputs, outputs;
    /// Those that an output needs, in order, apart from the static ones.
    std::vector<int32_t> nodes;
  };

  /// Throws ModelError. One error lists everything that is unsupported.
  explicit Source(GraphDef graph);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  const GraphDef& graph() const { return graph_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<ValueInfo>& values() const { return values_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  /// Those in its weights and attributes. Their ids depend only on the graph, so plans may hold them.
  const StringTable& strings() const { return strings_; }

  /// Replaces the keys of large weights, which at first come from their position in the graph.
  void key_weights(const std::function<Digest(const Tensor&)>& key_of);

 private:
  class Resolver;

  GraphDef graph_;
  std::vector<Node> nodes_;
  std::vector<ValueInfo> values_;
  std::vector<Block> blocks_;
  StringTable strings_;
};

}  // namespace hr::lower
