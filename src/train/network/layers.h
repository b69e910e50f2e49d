// Which of a graph's stored tensors may be weights, and which operators they belong to.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/graph_def.h"
#include "graph/graph_index.h"

namespace hr::train {

/// An operator that has weights, or constants that are stored like them. A bias that is added just after a
/// product belongs to the product's layer.
struct Layer {
  /// Positions among the graph's nodes.
  std::vector<size_t> nodes;
  Names weights;
};

/// For each node, whether an output needs it.
std::vector<bool> live_nodes(const GraphDef& graph);
/// In the order of `graph`'s nodes, which must be sorted.
std::vector<Layer> find_layers(const GraphDef& graph);
/// The weights that more than one node reads.
NameSet tied_weights(const std::vector<Layer>& layers);

/// Whether that input is a bound, an exponent, a statistic or the like, and so never a weight.
bool is_setting(const NodeDef& node, size_t input);
/// Whether that input is the initial hidden or cell state of an RNN, GRU or LSTM.
bool is_initial_recurrent_state(const NodeDef& node, size_t input);

/// In `pattern`, `*` stands for any text.
bool matches(std::string_view pattern, std::string_view name);

/// Finds layers by the names of their nodes and weights. The graph and the layers must not change meanwhile.
class LayerSearch {
 public:
  LayerSearch(const GraphDef& graph, const std::vector<Layer>& layers);

  struct Match {
    const Layer* layer;
    /// All the layer's weights if the pattern fits one of its nodes, and otherwise those that it fits.
    Names weights;
  };
  /// In the order of the layers.
  std::vector<Match> find(std::string_view pattern) const;
  /// The names of the weights and nodes, for a suggestion.
  Names all_names() const;

 private:
  Names matching_weights(const Layer& layer, std::string_view pattern) const;

  const GraphDef& graph_;
  const std::vector<Layer>& layers_;
  /// So that a long list of full names does not search all layers for each.
  std::unordered_map<std::string_view, std::vector<const Layer*>> layers_by_name_;
};

}  // namespace hr::train
