#include "train/constants/normalisation.h"

#include "train/constants/name_hints.h"
#include "train/constants/operator_kinds.h"
#include "train/constants/value_patterns.h"

namespace hr::train {
namespace {

// After such a node, an input is still an input.
bool keeps_input_raw(const NodeDef& node) {
  return only_rearranges(node) || is_one_of(node.op, {"AveragePool", "Clip", "Concat", "DequantizeLinear"});
}

// As in `high - low` or `sqrt(variance + epsilon)`. A learned scale goes through an Exp or the like.
bool may_compute_divisor(const NodeDef& node) {
  return is_shift(node) || is_one_of(node.op, {"Clip", "Div", "Max", "Reciprocal", "Sqrt"});
}

bool measures_distance(const NodeDef& node) {
  const bool is_square = node.op == "Mul" && node.inputs[0] == node.inputs[1];
  return is_square || is_one_of(node.op, {"Abs", "Pow", "ReduceL1", "ReduceL2", "ReduceSumSquare"});
}

bool is_identity_operand(const NodeDef& node, const Tensor& operand) {
  return common_value(operand) == (is_scaling(node) ? 1 : 0);
}

// For a tensor that acts on an input, where "log_mean" is a mean.
bool names_a_weight(const std::string& name) {
  return hint_in(name) == NameHint::kWeight && !names_a_statistic(name);
}

}  // namespace

NormalisationFinder::NormalisationFinder(const GraphDef& graph, const ValueFlow& flow) : flow_(flow) {
  before_root_ = flow.leading_to([](const NodeDef& node, size_t) { return node.op == "Sqrt"; });
  before_distance_ = flow.leading_to([](const NodeDef& node, size_t) { return measures_distance(node); });
  before_scaling_ = flow.leading_to([&](const NodeDef& node, size_t input) {
    return flow.scales_by_fixed(node, input) && !flow.is_stored_scalar(node.inputs[1 - input]);
  });
  before_deviation_ = flow.leading_to([&](const NodeDef& node, size_t input) {
    return flow.scales_by_fixed(node, input) && is_deviation(node.inputs[1 - input]);
  });
  before_layer_ = flow.leading_to(
      [](const NodeDef& node, size_t) { return is_linear_layer(node); },
      [&](const NodeDef& node) { return keeps_input_raw(node) || has_one_fixed_operand(node); });

  for (const TensorSpec& input : graph.inputs) inputs_[input.name] = {};
  for (const NodeDef& node : flow.nodes()) follow_input(node);
  before_input_divisor_ = flow.leading_to(
      [&](const NodeDef& node, size_t input) { return is_input_divisor(node, input); }, may_compute_divisor);
}

bool NormalisationFinder::has_one_fixed_operand(const NodeDef& node) const {
  return is_scaling_or_shift(node) && flow_.is_fixed(node.inputs[0]) != flow_.is_fixed(node.inputs[1]);
}

// A root of stored numbers. An exporter may have taken the root already, and has then made up its name.
bool NormalisationFinder::is_deviation(const std::string& value) const {
  const ValueFlow::Origin* origin = flow_.origin_of(value);
  if (origin == nullptr) return flow_.is_from_fixed_root(value);
  const WeightDef& stored = *origin->stored;
  const bool has_fitting_values =
      squeezed_rank(stored.tensor) == 1 && is_all_positive(stored.tensor) && !common_value(stored.tensor);
  return has_fitting_values && (hint_in(stored.name) == NameHint::kLiteral || names_a_statistic(stored.name));
}

// An input is normalised by one shift and one scale for each channel. It may also be scaled before a mean
// is subtracted.
void NormalisationFinder::follow_input(const NodeDef& node) {
  if (keeps_input_raw(node) && inputs_.contains(node.inputs[0])) {
    const InputState state = inputs_.at(node.inputs[0]);
    for (const std::string& output : node.outputs) inputs_[output] = state;
  }
  if (!has_one_fixed_operand(node)) return;
  const size_t fixed_input = flow_.is_fixed(node.inputs[0]) ? 0 : 1;
  const auto data = inputs_.find(node.inputs[1 - fixed_input]);
  if (data == inputs_.end()) return;
  const InputState before = data->second;

  const ValueFlow::Origin* origin = flow_.origin_of(node.inputs[fixed_input]);
  if (origin != nullptr && !origin->stored->tensor.shape().empty()) {
    if (origin->is_looked_up || !is_input_statistic(node, *origin->stored, before)) return;
    input_statistics_.insert(origin->stored->name);
  }

  InputState after = before;
  const bool may_differ_by_channel = origin == nullptr || origin->stored->tensor.size() > 1;
  if (may_differ_by_channel && is_scaling(node)) after.is_scaled = true;
  if (may_differ_by_channel && is_shift(node)) after.is_shifted = true;
  const bool subtracts_mean = node.op == "Sub" && !before.is_shifted && after.is_shifted;
  if (subtracts_mean) after.is_scaled = false;
  inputs_[node.outputs[0]] = after;
  normalised_inputs_.insert(node.outputs[0]);
}

bool NormalisationFinder::is_input_statistic(const NodeDef& node, const WeightDef& stored,
                                             InputState state) const {
  const std::string& result = node.outputs[0];
  const bool is_done_already = is_shift(node) ? state.is_shifted : state.is_scaled;
  if (is_done_already || names_a_weight(stored.name)) return false;

  // A learned shift or scale starts as the identity. A mean of 0 comes with a deviation.
  const bool is_identity = is_identity_operand(node, stored.tensor);
  const bool is_paired = is_shift(node) ? before_scaling_.contains(result) : state.is_shifted;
  if (is_identity && !is_paired && !names_a_statistic(stored.name)) return false;

  const bool is_vector = squeezed_rank(stored.tensor) < 2;
  // Distances from an input to several points are a layer.
  if (node.op == "Sub") return is_vector || !before_distance_.contains(result);
  if (node.op == "Div") return true;

  // Converters also multiply by the inverse, and add the negative. But so does a learned affine map.
  if (!is_vector || is_identity || !before_layer_.contains(result)) return false;
  if (node.op == "Mul") return is_all_positive(stored.tensor);
  return state.is_scaled || is_paired || is_all_negative(stored.tensor);
}

bool NormalisationFinder::is_input_divisor(const NodeDef& node, size_t input) const {
  if (!normalises_input(node)) return false;
  const size_t data_input = 1 - input;
  if (!flow_.scales_by_fixed(node, data_input)) return false;
  const InputState& before = inputs_.at(node.inputs[data_input]);
  return !before.is_scaled && (node.op == "Div" || before.is_shifted);
}

bool NormalisationFinder::serves_input_normalisation(const NodeDef& node, const WeightDef& stored) const {
  const bool is_identity = is_identity_operand(node, stored.tensor);
  if (may_compute_divisor(node) && before_input_divisor_.contains(node.outputs[0]))
    return !names_a_weight(stored.name) && !(node.op == "Add" && is_identity);
  // Exporters merge equal tensors, so zeros and ones may be a fresh weight as well.
  return input_statistics_.contains(stored.name) && is_scaling_or_shift(node) && !is_identity;
}

bool NormalisationFinder::is_frozen_statistic(const NodeDef& node, size_t input) const {
  const std::string& result = node.outputs[0];
  if (node.op == "Add") return flow_.is_fixed(result) && before_root_.contains(result);
  if (node.op == "Div") return input == 1 && centred_.contains(node.inputs[0]);
  if (node.op != "Sub" || input != 1 || flow_.is_fixed(result)) return false;
  if (before_deviation_.contains(result)) return true;
  // Only features that have met no layer, such as an input's logarithm, need no root in their scale.
  return before_scaling_.contains(result) && !flow_.is_hidden_state(result) && before_layer_.contains(result);
}

}  // namespace hr::train
