#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lower/lowering.h"

namespace hr::lower {

/// A checked graph with its names resolved: all that lowering needs and that no shape can change.
/// The model's inputs are the first values.
class Source {
 public:
  static constexpr int32_t kSkipped = -1;

  struct Node {
    const NodeDef* def;
    const Lowering* lowering;
    int64_t opset;
    std::vector<int32_t> inputs, outputs;
    /// It depends on weights alone, so any stage can lower it again for itself.
    bool is_static;
  };

  struct ValueInfo {
    std::optional<ir::Literal> weight;
    bool is_static = false;
    /// The last node that reads it: the number of nodes for an output, and -1 if it is never read.
    int32_t last_use = -1;
  };

  /// Throws ModelError. One error lists everything that is unsupported.
  explicit Source(GraphDef graph);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  const GraphDef& graph() const { return graph_; }
  /// The nodes that an output needs, in order.
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<ValueInfo>& values() const { return values_; }
  const std::vector<int32_t>& outputs() const { return outputs_; }

 private:
  void resolve_names();
  void keep_live_nodes();

  GraphDef graph_;
  std::vector<Node> nodes_;
  std::vector<ValueInfo> values_;
  std::vector<int32_t> outputs_;
};

}  // namespace hr::lower
