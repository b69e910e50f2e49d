// Which of a graph's constants are weights, and whose.
#pragma once

#include "graph/graph_def.h"

namespace hr::train {

using Names = std::vector<std::string>;

/// An operator that has weights. A bias that is added just after a product belongs to it.
struct Layer {
  std::vector<size_t> nodes;
  Names weights;
};

/// In the order of `graph`'s nodes, which must be sorted.
std::vector<Layer> find_layers(const GraphDef& graph);
/// Whether `pattern`, in which `*` stands for any text, fits the name of one of its nodes.
bool is_named(const GraphDef& graph, const Layer& layer, std::string_view pattern);
bool matches(std::string_view pattern, std::string_view name);
/// Of the layers' weights and nodes, for a suggestion.
Names all_names(const GraphDef& graph, const std::vector<Layer>& layers);

/// What the node and its subgraphs read.
Names reads_of(const NodeDef& node);
bool is_product(const NodeDef& node);
/// Null if there is none.
WeightDef* find_weight(GraphDef& graph, const std::string& name);
/// `wanted`, or a name like it that no value has.
std::string free_name(const GraphDef& graph, const std::string& wanted);

}  // namespace hr::train
