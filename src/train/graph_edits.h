// The changes that make a graph fit for training, and the look-ups that they need.
#pragma once

#include "graph/graph_def.h"

namespace hr::train {

using Names = std::vector<std::string>;

/// Among the inputs of a BatchNormalization: its mean, which its variance follows.
inline constexpr size_t kFirstStatistic = 3;

/// What the node and its subgraphs read.
Names reads_of(const NodeDef& node);
/// Null if there is none.
WeightDef* find_weight(GraphDef& graph, const std::string& name);
/// `wanted`, or a name like it that no value has.
std::string free_name(const GraphDef& graph, const std::string& wanted);
/// Or from circle.
bool is_from_tflite(const GraphDef& graph);

/// With its large weights copied out of their file.
GraphDef detached(GraphDef graph);
/// An export must be a plain inference model. Lowering brings the other mode back.
void leave_training_mode(GraphDef& graph);
/// Exporters merge equal tensors: behind Identity nodes, and a batch norm's statistics even directly.
void separate_aliases(GraphDef& graph);
/// PyTorch writes split, chunk and unbind as a sequence and picks from it. A sequence has no gradient.
void slice_instead_of_splitting(GraphDef& graph);

}  // namespace hr::train
