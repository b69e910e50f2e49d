#include "train/constants.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <ranges>

#include "base/element.h"
#include "train/value_patterns.h"

namespace hr::train {
namespace {

using NameSet = std::set<std::string>;
using Words = std::initializer_list<std::string_view>;

// No trained number comes near the first, and a softmax ignores what lies the second below the rest.
constexpr double kHuge = 1e4, kLeastMask = 100, kLargestEpsilon = 1e-3;

bool is_one_of(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

// Its results are elements of its first input.
bool rearranges(const NodeDef& node) {
  return is_one_of(node.op, {"Cast", "CastLike", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather",
                             "Identity", "Pad", "Reshape", "Resize", "Slice", "SpaceToDepth", "Split",
                             "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"});
}

bool scales(const NodeDef& node) { return is_one_of(node.op, {"Mul", "Div"}); }
bool shifts(const NodeDef& node) { return is_one_of(node.op, {"Add", "Sub"}); }
bool multiplies_matrices(const NodeDef& node) { return is_one_of(node.op, {"MatMul", "Einsum", "Gemm"}); }

bool is_linear_layer(const NodeDef& node) {
  return multiplies_matrices(node) || is_one_of(node.op, {"Conv", "ConvTranspose", "GRU", "LSTM", "RNN"});
}

bool is_arithmetic(const NodeDef& node) {
  return scales(node) || shifts(node) ||
         is_one_of(node.op, {"Concat", "Cos", "Exp", "Log", "Max", "Min", "Neg", "Pow", "Reciprocal", "Sin",
                             "Sqrt", "Sum", "Tanh", "Where"});
}

// As in `high - low` or `sqrt(variance + epsilon)`. A learned scale goes through an Exp or the like.
bool computes_a_spread(const NodeDef& node) {
  return shifts(node) || is_one_of(node.op, {"Clip", "Div", "Max", "Reciprocal", "Sqrt"});
}

enum class NameHint : uint8_t { kNone, kWeight, kBuffer, kLiteral };

// Of the last part of a path, in lower case and without digits.
Names words_in(std::string_view name) {
  Names words = {""};
  for (const char letter : name.substr(name.find_last_of("./") + 1)) {
    if (std::isalpha(static_cast<unsigned char>(letter)) != 0) {
      words.back() += static_cast<char>(std::tolower(letter));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

bool has_word(std::string_view name, Words wanted) {
  return std::ranges::any_of(words_in(name),
                             [&](const std::string& word) { return is_one_of(word, wanted); });
}

bool names_a_statistic(std::string_view name) {
  return has_word(name, {"mean", "std", "stddev", "var", "variance"});
}

NameHint hint_in(const std::string& name) {
  const Names words = words_in(name);
  const auto has = [&](Words wanted) { return has_word(name, wanted); };
  if (has({"alpha", "b", "beta", "bias", "gain", "gamma", "layer", "log", "slope", "token", "w", "weight",
           "weights"}))
    return NameHint::kWeight;
  if (names_a_statistic(name) ||
      has({"alibi", "anchor", "anchors", "cos", "eps", "epsilon", "freq", "freqs", "mask", "sin"}))
    return NameHint::kBuffer;
  // PyTorch's exporter calls a tensor that it has computed after the function that made it.
  if (words.size() == 1 && has({"arange", "clone", "eye", "linspace", "ones", "tril", "triu", "zeros"}))
    return NameHint::kBuffer;
  // As exporters and Graph call what the program did not name.
  const bool is_made_up = words.empty() || name.starts_with("onnx::") || name.ends_with("/y") ||
                          has({"const", "constant", "full", "scalar", "sqrt", "val"});
  return is_made_up ? NameHint::kLiteral : NameHint::kNone;
}

// For a tensor that acts on an input, where "log_mean" is a mean.
bool names_a_weight(const std::string& name) {
  return hint_in(name) == NameHint::kWeight && !names_a_statistic(name);
}

bool is_epsilon(double value) { return value > 0 && value <= kLargestEpsilon; }

// Weights have such names too: the token that stands for a masked one, or a graph network's "eps".
bool fits_its_buffer_name(const NodeDef& node, const WeightDef& stored, bool is_on_scores) {
  const std::optional<double> value = common_value(stored.tensor);
  if (has_word(stored.name, {"eps", "epsilon"})) return is_epsilon(value.value_or(0));
  if (!has_word(stored.name, {"mask"}) || is_on_scores) return true;
  if (has_word(stored.name, {"emb", "embed", "embedding"}) || node.op == "Concat") return false;
  return value || value_beside_zeros(stored.tensor);
}

bool changes_nothing(const NodeDef& node, const Tensor& operand) {
  return common_value(operand) == (scales(node) ? 1 : 0);
}

// Exporters fill in the gain and the shift of a norm that has none, and the first state of a recurrent layer.
bool is_filled_in(const NodeDef& node, size_t input, const WeightDef& stored) {
  const std::optional<double> value = common_value(stored.tensor);
  if (is_one_of(node.op, {"GRU", "LSTM", "RNN"})) return (input == 5 || input == 6) && value == 0;
  const bool may_be = node.op.starts_with("Scatter") ||
                      (node.op.ends_with("Normalization") && node.op != "BatchNormalization");
  return may_be && value && (stored.name.starts_with("val_") || hint_in(stored.name) == NameHint::kBuffer);
}

// Each has an output. A custom operator may share the name of a standard one, but not its form.
std::vector<NodeDef> nodes_that_count(const GraphDef& graph) {
  const std::vector<bool> is_live = live_nodes(graph);
  std::vector<NodeDef> nodes;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!is_live[i]) continue;
    NodeDef& node = nodes.emplace_back(graph.nodes[i]);
    if (scales(node) || shifts(node) ? node.inputs.size() != 2 : node.inputs.empty()) node.op.clear();
  }
  return nodes;
}

class ConstantFinder {
 public:
  explicit ConstantFinder(const GraphDef& graph) : graph_(graph), nodes_(nodes_that_count(graph)) {
    follow_tensors();
    find_attention();
    angles_ = leading_to(
        [](const NodeDef& node, size_t) {
          return is_one_of(node.op, {"Sin", "Cos"});
        },
        [](const NodeDef& node) { return scales(node) || multiplies_matrices(node) || node.op == "Concat"; });
    guarded_ = leading_to([](const NodeDef& node, size_t input) {
      return node.op == "Div" ? input == 1 : is_one_of(node.op, {"Log", "Pow", "Reciprocal", "Sqrt"});
    });
    roots_ = leading_to([](const NodeDef& node, size_t) { return node.op == "Sqrt"; });
    distances_ = leading_to([](const NodeDef& node, size_t) {
      return is_one_of(node.op, {"Abs", "Pow", "ReduceL1", "ReduceL2", "ReduceSumSquare"}) ||
             (node.op == "Mul" && node.inputs[0] == node.inputs[1]);
    });
    rescaled_ = leading_to([&](const NodeDef& node, size_t input) {
      return scales_by_fixed(node, input) && !is_scalar(node.inputs[1 - input]);
    });
    standardised_ = leading_to([&](const NodeDef& node, size_t input) {
      return scales_by_fixed(node, input) && is_deviation(node.inputs[1 - input]);
    });
    layer_inputs_ =
        leading_to([](const NodeDef& node, size_t) { return is_linear_layer(node); },
                   [&](const NodeDef& node) { return keeps_raw(node) || has_fixed_operand(node); });
    find_normalisation();
    find_rotary_tables();
  }

  /// Those that no node uses as a weight.
  NameSet among(NameSet names) {
    for (const NodeDef& node : nodes_) {
      const bool is_normalisation = normalised_.contains(node.outputs[0]);
      const Names reads = reads_of(node);
      for (size_t i = 0; i < reads.size(); ++i) {
        const auto found = origins_.find(reads[i]);
        if (found == origins_.end() || !names.contains(found->second.stored->name)) continue;
        if (rearranges(node) || is_setting(node, i) || is_normalisation) continue;
        if (!node.subgraphs.empty() || !is_constant_in(node, i, found->second))
          names.erase(found->second.stored->name);
      }
    }
    return names;
  }

 private:
  struct Origin {
    const WeightDef* stored;
    /// The data picks its rows.
    bool is_looked_up = false;
  };
  /// What has been done to an input that has met no weight yet.
  struct Raw {
    bool is_shifted = false, is_scaled = false;
  };

  bool has_fixed_operand(const NodeDef& node) const {
    return (scales(node) || shifts(node)) &&
           fixed_.contains(node.inputs[0]) != fixed_.contains(node.inputs[1]);
  }
  bool scales_by_fixed(const NodeDef& node, size_t input) const {
    return (node.op == "Mul" || (node.op == "Div" && input == 0)) && fixed_.contains(node.inputs[1 - input]);
  }
  bool is_scalar(const std::string& value) const {
    const auto origin = origins_.find(value);
    return origin != origins_.end() && origin->second.stored->tensor.shape().empty();
  }
  // A root of stored numbers. An exporter may have taken it already, and then has made up its name.
  bool is_deviation(const std::string& value) const {
    const auto origin = origins_.find(value);
    if (origin == origins_.end()) return stored_roots_.contains(value);
    const WeightDef& stored = *origin->second.stored;
    return long_axes(stored.tensor) == 1 && has_sign(stored.tensor, 1) && !common_value(stored.tensor) &&
           (hint_in(stored.name) == NameHint::kLiteral || names_a_statistic(stored.name));
  }
  static bool keeps_raw(const NodeDef& node) {
    return rearranges(node) || is_one_of(node.op, {"AveragePool", "Clip", "Concat", "DequantizeLinear"});
  }

  void follow_tensors() {
    for (const WeightDef& weight : graph_.weights) {
      fixed_.insert(weight.name);
      if (is_float(weight.tensor.dtype()) && weight.tensor.size() > 0) origins_[weight.name] = {&weight};
    }
    const auto is_fixed = [&](const std::string& name) { return name.empty() || fixed_.contains(name); };
    for (const NodeDef& node : nodes_) {
      const bool reads_fixed = is_one_of(node.op, {"Shape", "Size"}) ||
                               (node.op == "CastLike" && is_fixed(node.inputs[0])) ||
                               (node.subgraphs.empty() && std::ranges::all_of(node.inputs, is_fixed));
      if (reads_fixed) fixed_.insert(node.outputs.begin(), node.outputs.end());
      if (is_linear_layer(node) && std::ranges::any_of(node.inputs, is_fixed))
        projections_.insert(node.outputs.begin(), node.outputs.end());
      const auto reads_any_of = [&](const NameSet& names) {
        return std::ranges::any_of(node.inputs,
                                   [&](const std::string& name) { return names.contains(name); });
      };
      const bool is_root = node.op == "Sqrt" && !is_scalar(node.inputs[0]);
      if (reads_fixed && (is_root || reads_any_of(stored_roots_))) stored_roots_.insert(node.outputs[0]);
      const bool looks_up = node.op == "Gather" && is_fixed(node.inputs[0]);
      if (!reads_fixed && (looks_up || projections_.contains(node.outputs[0]) || reads_any_of(hidden_)))
        hidden_.insert(node.outputs.begin(), node.outputs.end());
      if (!rearranges(node) || !origins_.contains(node.inputs[0])) continue;
      Origin origin = origins_.at(node.inputs[0]);
      origin.is_looked_up = origin.is_looked_up || !reads_fixed;
      for (const std::string& output : node.outputs) origins_[output] = origin;
    }
  }

  // The inputs that `is_goal` picks, and what becomes them by rearranging or through nodes that it `passes`.
  NameSet leading_to(const std::function<bool(const NodeDef&, size_t input)>& is_goal,
                     const std::function<bool(const NodeDef&)>& passes = {}) const {
    NameSet found;
    const auto is_found = [&](const std::string& name) { return found.contains(name); };
    for (const NodeDef& node : std::views::reverse(nodes_)) {
      const bool leads = std::ranges::any_of(node.outputs, is_found);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const bool goes_on = rearranges(node) ? i == 0 : passes && passes(node);
        if (!node.inputs[i].empty() && (is_goal(node, i) || (leads && goes_on))) found.insert(node.inputs[i]);
      }
    }
    return found;
  }

  // Scores are a product of two activations, on its way to a softmax.
  void find_attention() {
    const NameSet logits =
        leading_to([](const NodeDef& node, size_t) { return node.op == "Softmax"; }, is_arithmetic);
    const auto compares = [&](const NodeDef& node) {
      return multiplies_matrices(node) && !projections_.contains(node.outputs[0]) &&
             logits.contains(node.outputs[0]);
    };
    const auto is_score = [&](const std::string& name) { return scores_.contains(name); };
    for (const NodeDef& node : nodes_) {
      if (!logits.contains(node.outputs[0])) continue;
      if (compares(node) || std::ranges::any_of(node.inputs, is_score)) scores_.insert(node.outputs[0]);
    }
    queries_and_keys_ = leading_to(
        [&](const NodeDef& node, size_t input) {
          return compares(node) || (node.op.ends_with("Attention") && input < 2);
        },
        [](const NodeDef& node) { return scales(node) || node.op == "Sqrt"; });
    terms_of_scores_ = leading_to(
        [](const NodeDef& node, size_t input) {
          return node.op == "Softmax" || (node.op.ends_with("Attention") && input >= 3);
        },
        is_arithmetic);
  }

  // Whatever their positions are, the tables come in pairs.
  void find_rotary_tables() {
    std::map<std::string, const Tensor*> factors;
    for (const NodeDef& node : nodes_) {
      if (node.op != "Mul") continue;
      for (const std::string& input : node.inputs) {
        const auto origin = origins_.find(input);
        if (origin == origins_.end()) continue;
        const WeightDef& stored = *origin->second.stored;
        if (long_axes(stored.tensor) > 1 && !common_value(stored.tensor))
          factors[stored.name] = &stored.tensor;
      }
    }
    for (const auto& [name, tensor] : factors) {
      for (const Tensor* other : std::views::values(factors)) {
        if (other == tensor || !are_sines_and_cosines(*tensor, *other)) continue;
        rotary_tables_.insert(name);
        break;
      }
    }
  }

  void find_normalisation() {
    for (const TensorSpec& input : graph_.inputs) raw_[input.name] = {};
    for (const NodeDef& node : nodes_) {
      if (follow_input(node)) normalised_.insert(node.outputs[0]);
    }
    spreads_ = leading_to(
        [&](const NodeDef& node, size_t input) {
          if (!normalised_.contains(node.outputs[0]) || !scales_by_fixed(node, 1 - input)) return false;
          const Raw& before = raw_.at(node.inputs[1 - input]);
          return !before.is_scaled && (node.op == "Div" || before.is_shifted);
        },
        computes_a_spread);
  }

  // An input is normalised by one shift and one scale for each channel, and may be scaled before a mean is
  // subtracted too. Says if `node` is such a step.
  bool follow_input(const NodeDef& node) {
    if (keeps_raw(node) && raw_.contains(node.inputs[0])) {
      for (const std::string& output : node.outputs) raw_[output] = raw_.at(node.inputs[0]);
    }
    if (!has_fixed_operand(node)) return false;
    const size_t operand = fixed_.contains(node.inputs[0]) ? 0 : 1;
    const auto data = raw_.find(node.inputs[1 - operand]);
    if (data == raw_.end()) return false;
    Raw raw = data->second;
    const auto origin = origins_.find(node.inputs[operand]);
    const bool is_stored = origin != origins_.end();
    const bool has_axes = is_stored && !origin->second.stored->tensor.shape().empty();
    if (has_axes && (origin->second.is_looked_up || !normalises(node, *origin->second.stored, raw)))
      return false;
    if (!is_stored || origin->second.stored->tensor.size() > 1)
      (shifts(node) ? raw.is_shifted : raw.is_scaled) = true;
    if (node.op == "Sub" && !data->second.is_shifted && raw.is_shifted) raw.is_scaled = false;
    if (has_axes) input_statistics_.insert(origin->second.stored->name);
    raw_[node.outputs[0]] = raw;
    return true;
  }

  bool normalises(const NodeDef& node, const WeightDef& stored, const Raw& raw) const {
    const std::string& result = node.outputs[0];
    if (shifts(node) ? raw.is_shifted : raw.is_scaled) return false;
    if (names_a_weight(stored.name)) return false;
    // A learned shift or scale starts as the identity. A mean of 0 comes with a deviation.
    const bool is_identity = changes_nothing(node, stored.tensor);
    const bool is_paired = shifts(node) ? rescaled_.contains(result) : raw.is_shifted;
    if (is_identity && !is_paired && !names_a_statistic(stored.name)) return false;
    // Distances from an input to several points are a layer.
    if (node.op == "Sub") return long_axes(stored.tensor) < 2 || !distances_.contains(result);
    if (node.op == "Div") return true;
    // Converters also multiply by the inverse, and add the negative. But so does a learned affine map.
    const bool has_usual_form = node.op == "Mul" ? has_sign(stored.tensor, 1)
                                                 : raw.is_scaled || is_paired || has_sign(stored.tensor, -1);
    return long_axes(stored.tensor) < 2 && layer_inputs_.contains(result) && !is_identity && has_usual_form;
  }

  // It goes into what an input is divided by, or undoes the normalisation.
  bool serves_normalisation(const NodeDef& node, const WeightDef& stored) const {
    const bool is_identity = changes_nothing(node, stored.tensor);
    if (computes_a_spread(node) && spreads_.contains(node.outputs[0]))
      return !names_a_weight(stored.name) && !(node.op == "Add" && is_identity);
    // Exporters merge equal tensors, so zeros and ones may be a fresh weight as well.
    return input_statistics_.contains(stored.name) && (scales(node) || shifts(node)) && !is_identity;
  }

  bool is_bias(const NodeDef& node, size_t input, const Tensor& tensor) const {
    return node.op == "Add" && projections_.contains(node.inputs[1 - input]) && long_axes(tensor) < 2;
  }

  bool is_mask(const NodeDef& node, const Origin& origin, bool is_on_scores) const {
    const Tensor& tensor = origin.stored->tensor;
    if (std::abs(common_value(tensor).value_or(0)) >= kHuge) return true;
    if (is_on_scores && (largest_magnitude(tensor) >= kHuge || has_straight_rows(tensor))) return true;
    const std::optional<double> other = value_beside_zeros(tensor);
    if (!other) return false;
    if (is_on_scores || std::abs(*other) >= kLeastMask) return true;
    // A few zeros and ones may be how a weight starts.
    constexpr int64_t kLeastElements = 8;
    return !origin.is_looked_up && tensor.size() >= kLeastElements &&
           (long_axes(tensor) > 1 || node.op == "Mul");
  }

  // An epsilon, a bound, a fill or a scale.
  bool is_literal(const NodeDef& node, const WeightDef& stored, bool is_on_scores) const {
    const std::optional<double> value = common_value(stored.tensor);
    if (!value) return false;
    const std::string& result = node.outputs[0];
    const NameHint hint = hint_in(stored.name);
    if (node.op == "Add" && guarded_.contains(result) && is_epsilon(*value)) return true;
    if (hint == NameHint::kWeight) return false;
    // A bound for each channel is a threshold that is learned.
    if (is_one_of(node.op, {"Max", "Min"})) return stored.tensor.size() == 1 || hint != NameHint::kNone;
    const bool is_in_attention = is_on_scores || queries_and_keys_.contains(result);
    if (stored.tensor.size() > 1) {
      if (scales(node) && is_in_attention && is_attention_scale(node.op == "Mul" ? *value : 1 / *value))
        return true;
      return is_on_scores && *value == 0 && hint == NameHint::kLiteral;
    }
    // A factor of 0 is a gate that training is to open, and one of 1 is there only to be learned.
    if (node.op == "Mul" && *value == 0) return false;
    if (scales(node) && *value == 1) return hint == NameHint::kLiteral;
    return hint == NameHint::kLiteral || node.op == "Where" || is_root_of_a_size(*value) || is_in_attention;
  }

  // As a frozen batch norm is written out: (x - mean) / sqrt(variance + epsilon). Only features that have
  // met no layer, such as an input's logarithm, need no root.
  bool is_statistic(const NodeDef& node, size_t input) const {
    const std::string& result = node.outputs[0];
    if (node.op == "Add") return fixed_.contains(result) && roots_.contains(result);
    if (node.op == "Sub") {
      return input == 1 && !fixed_.contains(result) &&
             (standardised_.contains(result) ||
              (rescaled_.contains(result) && !hidden_.contains(result) && layer_inputs_.contains(result)));
    }
    return node.op == "Div" && input == 1 && centred_.contains(node.inputs[0]);
  }

  bool is_constant_in(const NodeDef& node, size_t input, const Origin& origin) {
    const WeightDef& stored = *origin.stored;
    const Tensor& tensor = stored.tensor;
    const NameHint hint = hint_in(stored.name);
    if (angles_.contains(node.inputs[input]) && !origin.is_looked_up && hint != NameHint::kWeight &&
        is_monotonic(tensor))
      return true;
    if (is_filled_in(node, input, stored) || serves_normalisation(node, stored)) return true;
    if (is_linear_layer(node) || is_bias(node, input, tensor)) return false;
    if (rotary_tables_.contains(stored.name) || is_sinusoid_table(tensor)) return true;
    if (node.op == "Mul" && is_decay_mask(tensor)) return true;
    if (node.op == "Mul" && terms_of_scores_.contains(node.outputs[0]) && are_alibi_slopes(tensor))
      return true;
    const bool is_mask_input = node.op.ends_with("Attention") && input >= 3 && long_axes(tensor) > 1;
    const bool is_on_scores =
        is_mask_input || (node.op == "Attention" && input == 3) || scores_.contains(node.outputs[0]);
    if (!is_arithmetic(node) && !is_on_scores) return false;
    if (is_mask(node, origin, is_on_scores)) return true;
    if (origin.is_looked_up) return false;
    if (hint != NameHint::kWeight && is_grid(tensor)) return true;
    if (hint != NameHint::kWeight && is_statistic(node, input)) {
      if (node.op == "Sub") centred_.insert(node.outputs[0]);
      return true;
    }
    if (hint == NameHint::kBuffer && fits_its_buffer_name(node, stored, is_on_scores)) return true;
    return is_literal(node, stored, is_on_scores);
  }

  const GraphDef& graph_;
  const std::vector<NodeDef> nodes_;
  /// The stored tensor that a value is, or is a part of.
  std::map<std::string, Origin> origins_;
  std::map<std::string, Raw> raw_;
  /// What depends on no data, apart from its shape.
  NameSet fixed_;
  /// Results of a product with weights, and of subtracting a stored mean.
  NameSet projections_, centred_;
  NameSet scores_, queries_and_keys_, terms_of_scores_;
  /// What follows from a layer, and from a square root of stored numbers.
  NameSet hidden_, stored_roots_;
  /// Results of normalising an input, and what goes into the scale that does so.
  NameSet normalised_, spreads_;
  /// Names of stored tensors.
  NameSet input_statistics_, rotary_tables_;
  /// What goes into a sine or cosine, into what needs an epsilon, into a square root, and into a norm.
  NameSet angles_, guarded_, roots_, distances_;
  /// What is scaled by a fixed tensor, what by a deviation, and what reaches a layer by affine steps.
  NameSet rescaled_, standardised_, layer_inputs_;
};

}  // namespace

NameSet find_constants(const GraphDef& graph, const std::vector<Layer>& layers) {
  NameSet stored;
  for (const Layer& layer : layers) stored.insert(layer.weights.begin(), layer.weights.end());
  NameSet constants = ConstantFinder(graph).among(stored);
  // A model that is given to a trainer has something to learn.
  if (constants.size() == stored.size()) constants.clear();
  return constants;
}

}  // namespace hr::train
