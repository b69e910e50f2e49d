// The nodes whose weights can be quantised.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "quantise/graph/constants.h"
#include "quantise/graph/value_shapes.h"

namespace hr::quantise {

enum class LayerKind : uint8_t {
  kConvolution,
  /// A MatMul or a Gemm.
  kMatrix,
  /// A Gather of rows, such as embeddings.
  kTable,
  /// It has no integer form, so only its weights can be quantised.
  kOther,
};

/// Weights as [outputs, depth, taps] or as [depth, outputs, taps]. An output has one scale. In a product,
/// depth runs over the input channels of the output's group.
struct WeightLayout {
  int64_t outputs = 0;
  int64_t depth = 0;
  int64_t taps = 1;
  int64_t groups = 1;
  /// 0 or 1.
  int64_t output_axis = 0;

  int64_t channels() const { return depth * groups; }
  int64_t first_channel(int64_t output) const { return output / (outputs / groups) * depth; }
  int64_t index(int64_t output, int64_t place, int64_t tap) const {
    return (output_axis == 0 ? output * depth + place : place * outputs + output) * taps + tap;
  }
};

struct Layer {
  /// It points into the graph, which must not change.
  const NodeDef* node;
  /// The place of the weights among its inputs.
  size_t weight_input;
  LayerKind kind;
  Constant weights;
  WeightLayout layout;
  /// Of a Conv or a Gemm: one for each output, or none.
  Floats bias;
  /// It is inside a branch or a loop, where its input cannot be watched.
  bool is_nested = false;
  /// Other layers have the same weights, so those cannot be fitted to its input.
  bool is_shared = false;

  std::string name() const;
  bool is_product() const { return kind == LayerKind::kConvolution || kind == LayerKind::kMatrix; }
  bool is_depthwise() const {
    return kind == LayerKind::kConvolution && layout.groups > 1 && layout.depth == 1;
  }
  /// Whether its weights may be fitted to its input.
  bool is_fittable() const { return is_product() && !is_nested && !is_shared; }
  const std::string& input() const { return node->inputs[kind == LayerKind::kTable ? 1 : 0]; }
  const std::string& output() const { return node->outputs[0]; }
  /// The axis of the channels in an input or a result of that shape.
  int64_t channel_axis(const Shape& shape) const {
    return kind == LayerKind::kConvolution ? 1 : std::ssize(shape) - 1;
  }
  /// Its time in a run, in multiply-adds. Where shapes are unknown, for one row.
  double work(const ValueShapes& shapes) const;
};

/// In the order of the nodes, which must be sorted. Those of subgraphs are among them.
std::vector<Layer> find_layers(const GraphDef& graph);

/// New weights for a product in the outermost graph, in which each input channel and each output is
/// multiplied by its factor. An empty list stands for ones.
Tensor scaled_weights(const Layer& layer, const Floats& input_factors, const Floats& output_factors);

}  // namespace hr::quantise
