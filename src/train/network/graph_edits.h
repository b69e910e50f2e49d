// The changes that make a graph fit for training.
#pragma once

#include <span>
#include <string>

#include "graph/graph_def.h"
#include "graph/graph_index.h"

namespace hr::train {

/// The position of a BatchNormalization's running mean among its inputs. The running variance follows it.
inline constexpr size_t kRunningMeanInput = 3;

bool is_batch_norm(const NodeDef& node);
/// The names of a BatchNormalization's running mean and variance.
std::span<const std::string> running_statistics_of(const NodeDef& batch_norm);
/// Whether it was read from a TFLite or circle file.
bool is_from_tflite(const GraphDef& graph);

/// The graph with its weights copied out of their mapped file, so that an export may replace that file.
GraphDef with_weights_in_memory(GraphDef graph);
/// Puts Dropout and BatchNormalization into inference mode, as an export needs them. Lowering for a step
/// of training brings the other mode back.
void leave_training_mode(GraphDef& graph);
/// Gives each alias a weight of its own. Exporters merge equal tensors: behind Identity nodes, and a batch
/// norm's statistics even directly.
void separate_aliases(GraphDef& graph);
/// PyTorch writes split, chunk and unbind as SplitToSequence and SequenceAt. A sequence has no gradient, so
/// each SequenceAt becomes a Slice or a Gather.
void replace_splits_by_slices(GraphDef& graph);

}  // namespace hr::train
