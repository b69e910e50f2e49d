// The trees of a node of `ai.onnx.ml`, read from its attributes into one form.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "lower/node_context.h"

namespace hr::lower {

/// Indices and targets are in range. Nodes may share a child, and there may still be a cycle.
struct Ensemble {
  enum class Kind : uint8_t { kLessEqual, kLess, kGreaterEqual, kGreater, kEqual, kLeaf };

  struct Node {
    Kind kind = Kind::kLeaf;
    /// Where a NaN goes. It is never set for kEqual.
    bool missing_is_true = false;
    uint32_t feature = 0;
    /// Never NaN.
    double threshold = 0;
    int32_t if_true = 0;
    int32_t if_false = 0;
    /// Of a leaf.
    int32_t first_weight = 0;
    int32_t weight_count = 0;
  };

  struct Weight {
    int32_t target;
    double value;
  };

  std::span<const Weight> weights_of(const Node& leaf) const {
    return std::span(weights).subspan(leaf.first_weight, leaf.weight_count);
  }

  std::vector<Node> nodes;
  std::vector<Weight> weights;
  std::vector<int32_t> roots;
  int64_t targets = 0;
};

/// These throw ModelError. The first is for TreeEnsembleClassifier and TreeEnsembleRegressor, whose weights'
/// attributes start with `prefix`.
Ensemble read_listed_trees(const NodeView& node, std::string_view prefix, int64_t targets);
Ensemble read_tree_ensemble(const NodeView& node);

/// The attribute `name`, which has float32 precision, or else `name` + "_as_tensor".
std::vector<double> floats_or_tensor(const NodeView& node, std::string_view name);

}  // namespace hr::lower
