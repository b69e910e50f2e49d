#include "train/constants/find_constants.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "passes/magnitude.h"
#include "train/constants/name_hints.h"
#include "train/constants/normalisation.h"
#include "train/constants/operator_kinds.h"
#include "train/constants/value_flow.h"
#include "train/constants/value_patterns.h"
#include "train/network/graph_edits.h"

namespace hr::train {
namespace {

// An attention operator takes queries, keys and values. Any mask or bias comes after those.
constexpr size_t kAttentionValuesInput = 2;
constexpr size_t kAttentionMaskInput = 3;

bool is_epsilon(double value) {
  constexpr double kLargestEpsilon = 1e-3;
  return value > 0 && value <= kLargestEpsilon;
}

// Exporters fill in the gain and the shift of a norm that has none, and the first state of a recurrent layer.
bool is_filled_in_by_exporter(const NodeDef& node, size_t input, const WeightDef& stored) {
  const std::optional<double> value = common_value(stored.tensor);
  if (!value) return false;
  if (is_initial_recurrent_state(node, input)) return *value == 0;
  const bool is_norm = node.op.ends_with("Normalization") && node.op != "BatchNormalization";
  if (!is_norm && !node.op.starts_with("Scatter")) return false;
  return stored.name.starts_with("val_") || hint_in(stored.name) == NameHint::kBuffer;
}

// The stored sines and cosines of rotary position embeddings. Whatever the positions are, they come in pairs.
NameSet find_rotary_tables(const ValueFlow& flow) {
  // In the order of their first use, in which a pair stands close together.
  std::vector<const WeightDef*> factors;
  NameSet seen;
  for (const NodeDef& node : flow.nodes()) {
    if (node.op != "Mul") continue;
    for (const std::string& input : node.inputs) {
      const ValueFlow::Origin* origin = flow.origin_of(input);
      if (origin == nullptr || !seen.insert(origin->stored->name).second) continue;
      const Tensor& tensor = origin->stored->tensor;
      if (squeezed_rank(tensor) > 1 && !common_value(tensor)) factors.push_back(origin->stored);
    }
  }

  constexpr size_t kFarthestPartner = 32;
  NameSet tables;
  for (size_t i = 0; i < factors.size(); ++i) {
    const size_t end = std::min(i + kFarthestPartner + 1, factors.size());
    for (size_t j = i - std::min(i, kFarthestPartner); j < end; ++j) {
      if (j == i || !are_sines_and_cosines(factors[i]->tensor, factors[j]->tensor)) continue;
      tables.insert(factors[i]->name);
      break;
    }
  }
  return tables;
}

struct AttentionValues {
  /// A product of two activations, and what becomes of it on its way to a softmax.
  NameSet scores;
  NameSet queries_and_keys;
  /// All that goes into a softmax or a mask through arithmetic.
  NameSet score_terms;
};

AttentionValues find_attention_values(const ValueFlow& flow) {
  const NameSet logits =
      flow.leading_to([](const NodeDef& node, size_t) { return node.op == "Softmax"; }, is_arithmetic);
  const auto multiplies_queries_by_keys = [&](const NodeDef& node) {
    return is_matrix_product(node) && !flow.is_projection(node.outputs[0]) &&
           logits.contains(node.outputs[0]);
  };

  AttentionValues values;
  const auto is_score = [&](const std::string& name) { return values.scores.contains(name); };
  for (const NodeDef& node : flow.nodes()) {
    if (!logits.contains(node.outputs[0])) continue;
    if (multiplies_queries_by_keys(node) || std::ranges::any_of(node.inputs, is_score))
      values.scores.insert(node.outputs[0]);
  }
  values.queries_and_keys = flow.leading_to(
      [&](const NodeDef& node, size_t input) {
        return multiplies_queries_by_keys(node) || (is_attention(node) && input < kAttentionValuesInput);
      },
      [](const NodeDef& node) { return is_scaling(node) || node.op == "Sqrt"; });
  values.score_terms = flow.leading_to(
      [](const NodeDef& node, size_t input) {
        return node.op == "Softmax" || (is_attention(node) && input >= kAttentionMaskInput);
      },
      is_arithmetic);
  return values;
}

NameSet find_angles(const ValueFlow& flow) {
  return flow.leading_to(
      [](const NodeDef& node, size_t) { return node.op == "Sin" || node.op == "Cos"; },
      [](const NodeDef& node) { return is_scaling(node) || is_matrix_product(node) || node.op == "Concat"; });
}

// The values that an epsilon would keep away from 0.
NameSet find_values_needing_epsilon(const ValueFlow& flow) {
  return flow.leading_to([](const NodeDef& node, size_t input) {
    return (node.op == "Div" && input == 1) || is_one_of(node.op, {"Log", "Pow", "Reciprocal", "Sqrt"});
  });
}

// One node's reading of a stored tensor.
struct TensorUse {
  const NodeDef& node;
  size_t input;
  const WeightDef& stored;
  bool is_looked_up;
  NameHint hint;
  /// It masks, biases or scales an attention's scores.
  bool is_on_scores;
};

bool is_mask(const TensorUse& use) {
  // No trained number comes near this.
  constexpr double kHuge = 1e4;
  // A softmax ignores what lies this far below the rest.
  constexpr double kMinMaskValue = 100;
  // A few zeros and ones may be how a weight starts.
  constexpr int64_t kMinMaskElements = 8;

  const Tensor& tensor = use.stored.tensor;
  if (std::abs(common_value(tensor).value_or(0)) >= kHuge) return true;
  if (use.is_on_scores && (ir::largest_magnitude(tensor) >= kHuge || has_straight_rows(tensor))) return true;
  const std::optional<double> nonzero = value_beside_zeros(tensor);
  if (!nonzero) return false;
  if (use.is_on_scores || std::abs(*nonzero) >= kMinMaskValue) return true;
  if (use.is_looked_up || tensor.size() < kMinMaskElements) return false;
  return squeezed_rank(tensor) > 1 || use.node.op == "Mul";
}

// Weights have such names too: the token that stands for a masked one, or a graph network's "eps".
bool fits_its_buffer_name(const TensorUse& use) {
  const WeightDef& stored = use.stored;
  const std::optional<double> value = common_value(stored.tensor);
  if (has_word(stored.name, {"eps", "epsilon"})) return is_epsilon(value.value_or(0));
  if (!has_word(stored.name, {"mask"}) || use.is_on_scores) return true;
  if (has_word(stored.name, {"emb", "embed", "embedding"}) || use.node.op == "Concat") return false;
  return value || value_beside_zeros(stored.tensor);
}

class ConstantFinder {
 public:
  explicit ConstantFinder(const GraphDef& graph)
      : flow_(graph),
        normalisation_(graph, flow_),
        attention_(find_attention_values(flow_)),
        angles_(find_angles(flow_)),
        needing_epsilon_(find_values_needing_epsilon(flow_)),
        rotary_tables_(find_rotary_tables(flow_)) {}

  /// Those of `candidates` that no node uses as a weight.
  std::set<std::string> constants_among(std::set<std::string> candidates) {
    for (const NodeDef& node : flow_.nodes()) {
      if (only_rearranges(node) || normalisation_.normalises_input(node)) continue;
      const Names reads = reads_of(node);
      for (size_t i = 0; i < reads.size(); ++i) {
        const ValueFlow::Origin* origin = flow_.origin_of(reads[i]);
        if (origin == nullptr || !candidates.contains(origin->stored->name) || is_setting(node, i)) continue;
        const bool is_weight = !node.subgraphs.empty() || !is_constant(use_of(node, i, *origin));
        if (is_weight) candidates.erase(origin->stored->name);
      }
    }
    return candidates;
  }

 private:
  TensorUse use_of(const NodeDef& node, size_t input, const ValueFlow::Origin& origin) const {
    const WeightDef& stored = *origin.stored;
    const bool is_mask_input =
        (node.op == "Attention" && input == kAttentionMaskInput) ||
        (is_attention(node) && input >= kAttentionMaskInput && squeezed_rank(stored.tensor) > 1);
    return {.node = node,
            .input = input,
            .stored = stored,
            .is_looked_up = origin.is_looked_up,
            .hint = hint_in(stored.name),
            .is_on_scores = is_mask_input || attention_.scores.contains(node.outputs[0])};
  }

  // The order matters: each rule decides only what those before it have left open.
  bool is_constant(const TensorUse& use) {
    const NodeDef& node = use.node;
    if (holds_frequencies(use) || is_filled_in_by_exporter(node, use.input, use.stored)) return true;
    if (normalisation_.serves_input_normalisation(node, use.stored)) return true;
    if (is_linear_layer(node) || is_bias(use)) return false;
    if (encodes_positions(use)) return true;
    if (!is_arithmetic(node) && !use.is_on_scores) return false;
    if (is_mask(use)) return true;
    if (use.is_looked_up) return false;

    if (use.hint != NameHint::kWeight) {
      if (is_grid(use.stored.tensor)) return true;
      if (normalisation_.is_frozen_statistic(node, use.input)) {
        if (node.op == "Sub") normalisation_.note_mean_subtracted(node);
        return true;
      }
    }
    if (use.hint == NameHint::kBuffer && fits_its_buffer_name(use)) return true;
    return is_literal(use);
  }

  bool holds_frequencies(const TensorUse& use) const {
    return angles_.contains(use.node.inputs[use.input]) && !use.is_looked_up &&
           use.hint != NameHint::kWeight && is_monotonic(use.stored.tensor);
  }

  bool is_bias(const TensorUse& use) const {
    return use.node.op == "Add" && flow_.is_projection(use.node.inputs[1 - use.input]) &&
           squeezed_rank(use.stored.tensor) < 2;
  }

  bool encodes_positions(const TensorUse& use) const {
    const Tensor& tensor = use.stored.tensor;
    if (rotary_tables_.contains(use.stored.name) || is_sinusoid_table(tensor)) return true;
    if (use.node.op != "Mul") return false;
    if (is_decay_mask(tensor)) return true;
    return attention_.score_terms.contains(use.node.outputs[0]) && are_alibi_slopes(tensor);
  }

  // An epsilon, a bound, a fill or a scale.
  bool is_literal(const TensorUse& use) const {
    const std::optional<double> common = common_value(use.stored.tensor);
    if (!common) return false;
    const double value = *common;
    const NodeDef& node = use.node;
    const bool is_one_number = use.stored.tensor.size() == 1;
    const bool has_made_up_name = use.hint == NameHint::kLiteral;

    if (node.op == "Add" && needing_epsilon_.contains(node.outputs[0]) && is_epsilon(value)) return true;
    if (use.hint == NameHint::kWeight) return false;
    // A bound for each channel is a threshold that is learned.
    if (node.op == "Max" || node.op == "Min") return is_one_number || use.hint != NameHint::kNone;

    const bool is_in_attention = use.is_on_scores || attention_.queries_and_keys.contains(node.outputs[0]);
    if (!is_one_number) {
      if (is_scaling(node) && is_in_attention && is_attention_scale(node.op == "Mul" ? value : 1 / value))
        return true;
      return use.is_on_scores && value == 0 && has_made_up_name;
    }
    // A factor of 0 is a gate that training is to open, and one of 1 is there only to be learned.
    if (node.op == "Mul" && value == 0) return false;
    if (is_scaling(node) && value == 1) return has_made_up_name;
    return has_made_up_name || node.op == "Where" || is_root_of_a_size(value) || is_in_attention;
  }

  const ValueFlow flow_;
  NormalisationFinder normalisation_;
  const AttentionValues attention_;
  const NameSet angles_;
  const NameSet needing_epsilon_;
  const NameSet rotary_tables_;
};

}  // namespace

std::set<std::string> find_constants(const GraphDef& graph, const std::vector<Layer>& layers) {
  std::set<std::string> candidates;
  for (const Layer& layer : layers) candidates.insert(layer.weights.begin(), layer.weights.end());
  std::set<std::string> constants = ConstantFinder(graph).constants_among(candidates);
  // A model that is given to a trainer has something to learn.
  if (constants.size() == candidates.size()) constants.clear();
  return constants;
}

}  // namespace hr::train
