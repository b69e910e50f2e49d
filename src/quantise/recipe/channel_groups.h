// Channels that can be scaled at no cost, because the layers on both sides take the factors into their
// weights.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "quantise/graph/layers.h"
#include "quantise/recipe/smoothing.h"

namespace hr::quantise {

/// Values that share their channels: those between two layers, or all along a chain of residual sums. Only
/// operators that commute with a positive factor lie between them.
struct ChannelGroup {
  Names values;
  int64_t axis = 0;
  /// The layers that make the values, and those that read them.
  std::vector<const Layer*> writers;
  std::vector<const Layer*> readers;
  /// The nodes that add a constant to one of them.
  std::vector<const NodeDef*> biases;
  /// The results of Clip nodes, with their upper bounds. A channel may only grow until it meets that bound.
  std::map<std::string, float> ceilings;
  /// The values follow one ReLU, and no reader pads them. So what they never fall below can move to the
  /// biases.
  bool can_be_lowered = false;
};

std::vector<ChannelGroup> find_channel_groups(const GraphDef& graph, const ValueShapes& shapes,
                                              const std::vector<Layer>& layers);

/// The graph with each group's channels smoothed by the weights and biases around them.
GraphDef with_scaled_channels(const GraphDef& graph, const ValueShapes& shapes,
                              const std::vector<ChannelGroup>& groups,
                              const std::vector<Smoothing>& smoothings);

}  // namespace hr::quantise
