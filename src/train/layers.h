// Which of a graph's constants are weights, and whose.
#pragma once

#include "train/graph_edits.h"

namespace hr::train {

/// An operator that has weights, or constants that are stored like them. A bias that is added just after a
/// product belongs to it.
struct Layer {
  std::vector<size_t> nodes;
  Names weights;
};

/// For each node, whether an output needs it.
std::vector<bool> live_nodes(const GraphDef& graph);
/// In the order of `graph`'s nodes, which must be sorted.
std::vector<Layer> find_layers(const GraphDef& graph);
/// Whether `pattern`, in which `*` stands for any text, fits the name of one of its nodes.
bool is_named(const GraphDef& graph, const Layer& layer, std::string_view pattern);
bool matches(std::string_view pattern, std::string_view name);
/// Of the layers' weights and nodes, for a suggestion.
Names all_names(const GraphDef& graph, const std::vector<Layer>& layers);

/// Whether that input is a bound, an exponent, a statistic or the like, and so never a weight.
bool is_setting(const NodeDef& node, size_t input);
bool is_product(const NodeDef& node);

}  // namespace hr::train
