#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph_def.h"
#include "train/constants/value_flow.h"

namespace hr::train {

/// Finds the statistics that a model normalises with: the mean and the deviation of an input, and those of
/// a frozen batch norm that is written out as arithmetic.
class NormalisationFinder {
 public:
  /// `flow` must outlive it.
  NormalisationFinder(const GraphDef& graph, const ValueFlow& flow);

  /// Whether the node shifts or scales an input before that meets any weight.
  bool normalises_input(const NodeDef& node) const { return normalised_inputs_.contains(node.outputs[0]); }
  /// Whether the node uses `stored` to compute what an input is divided by, or to undo the normalisation.
  bool serves_input_normalisation(const NodeDef& node, const WeightDef& stored) const;

  /// Whether that input is the mean or the variance in (x - mean) / sqrt(variance + epsilon).
  bool is_frozen_statistic(const NodeDef& node, size_t input) const;
  /// Notes that a Sub's operand has been taken for a mean, so what its result is divided by is a deviation.
  void note_mean_subtracted(const NodeDef& sub) { centred_.insert(sub.outputs[0]); }

 private:
  /// What has been done to an input that has met no weight yet.
  struct InputState {
    bool is_shifted = false;
    bool is_scaled = false;
  };

  bool has_one_fixed_operand(const NodeDef& node) const;
  bool is_deviation(const std::string& value) const;
  void follow_input(const NodeDef& node);
  bool is_input_statistic(const NodeDef& node, const WeightDef& stored, InputState state) const;
  bool is_input_divisor(const NodeDef& node, size_t input) const;

  const ValueFlow& flow_;

  // Values, by where they go.
  NameSet before_root_;
  /// Before a scaling by a fixed tensor that is no scalar.
  NameSet before_scaling_;
  NameSet before_deviation_;
  /// Before a norm, a power or an absolute value.
  NameSet before_distance_;
  /// Before a linear layer, with only affine steps between.
  NameSet before_layer_;
  /// Before the scale of an input's normalisation.
  NameSet before_input_divisor_;

  // Values, by where they come from.
  std::unordered_map<std::string, InputState> inputs_;
  NameSet normalised_inputs_;
  NameSet centred_;

  /// The names of the stored tensors that normalise an input.
  NameSet input_statistics_;
};

}  // namespace hr::train
