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

NameHint hint_in(const std::string& name) {
  const Names words = words_in(name);
  const auto has = [&](Words wanted) {
    return std::ranges::any_of(words, [&](const std::string& word) { return is_one_of(word, wanted); });
  };
  if (has({"alpha", "b", "beta", "bias", "gain", "gamma", "layer", "log", "slope", "token", "w", "weight",
           "weights"}))
    return NameHint::kWeight;
  if (has({"alibi", "anchor", "anchors", "cos", "eps", "epsilon", "freq", "freqs", "mask", "mean", "sin",
           "std", "stddev", "var", "variance"}))
    return NameHint::kBuffer;
  // PyTorch's exporter calls a tensor that it has computed after the function that made it.
  if (words.size() == 1 && has({"arange", "clone", "eye", "linspace", "ones", "tril", "triu", "zeros"}))
    return NameHint::kBuffer;
  // As exporters and Graph call what the program did not name.
  const bool is_made_up = words.empty() || name.starts_with("onnx::") || name.ends_with("/y") ||
                          has({"const", "constant", "full", "scalar", "sqrt", "val"});
  return is_made_up ? NameHint::kLiteral : NameHint::kNone;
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
    divided_ = leading_to([&](const NodeDef& node, size_t input) {
      return node.op == "Div" && input == 0 && fixed_.contains(node.inputs[1]);
    });
    layer_inputs_ =
        leading_to([](const NodeDef& node, size_t) { return is_linear_layer(node); },
                   [&](const NodeDef& node) { return keeps_raw(node) || has_fixed_operand(node); });
  }

  /// Those that no node uses as a weight.
  NameSet among(NameSet names) {
    for (const TensorSpec& input : graph_.inputs) raw_[input.name] = {};
    for (const NodeDef& node : nodes_) {
      const bool is_normalisation = follow_input(node);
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
  }

  // An input is normalised by at most one shift and one scale for each channel. Says if `node` is either.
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
    raw_[node.outputs[0]] = raw;
    return true;
  }

  bool normalises(const NodeDef& node, const WeightDef& stored, const Raw& raw) const {
    const std::string& result = node.outputs[0];
    if (shifts(node) ? raw.is_shifted : raw.is_scaled) return false;
    // Distances from an input to several points are a layer.
    if (node.op == "Sub") return long_axes(stored.tensor) < 2 || !distances_.contains(result);
    if (node.op == "Div") return true;
    // Converters also multiply by the inverse, and add the negative. But so does a learned affine map, which
    // starts as the identity.
    const bool is_identity = common_value(stored.tensor) == (node.op == "Mul" ? 1 : 0);
    const bool has_usual_sign =
        node.op == "Mul" ? has_sign(stored.tensor, 1) : raw.is_scaled || has_sign(stored.tensor, -1);
    return long_axes(stored.tensor) < 2 && layer_inputs_.contains(result) && !is_identity &&
           hint_in(stored.name) != NameHint::kWeight && has_usual_sign;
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
    if (node.op == "Add" && guarded_.contains(result) && *value > 0 && *value <= kLargestEpsilon) return true;
    if (hint == NameHint::kWeight) return false;
    if (is_one_of(node.op, {"Max", "Min"})) return true;
    if (stored.tensor.size() > 1) return is_on_scores && *value == 0 && hint == NameHint::kLiteral;
    // A factor of 0 is a gate that training is to open.
    if (node.op == "Mul" && *value == 0) return false;
    return hint == NameHint::kLiteral || node.op == "Where" || is_root_of_a_size(*value) || is_on_scores ||
           queries_and_keys_.contains(result);
  }

  // As a frozen batch norm is written out: (x - mean) / sqrt(variance + epsilon).
  bool is_statistic(const NodeDef& node, size_t input) const {
    const std::string& result = node.outputs[0];
    if (node.op == "Add") return fixed_.contains(result) && roots_.contains(result);
    if (node.op == "Sub") return input == 1 && !fixed_.contains(result) && divided_.contains(result);
    return node.op == "Div" && input == 1 && centred_.contains(node.inputs[0]);
  }

  bool is_constant_in(const NodeDef& node, size_t input, const Origin& origin) {
    const WeightDef& stored = *origin.stored;
    const Tensor& tensor = stored.tensor;
    if (angles_.contains(node.inputs[input]) && !origin.is_looked_up && is_monotonic(tensor)) return true;
    if (is_filled_in(node, input, stored)) return true;
    if (is_linear_layer(node) || is_bias(node, input, tensor)) return false;
    if (is_sinusoid_table(tensor)) return true;
    const bool is_mask_input = node.op.ends_with("Attention") && input >= 3 && long_axes(tensor) > 1;
    const bool is_on_scores =
        is_mask_input || (node.op == "Attention" && input == 3) || scores_.contains(node.outputs[0]);
    if (!is_arithmetic(node) && !is_on_scores) return false;
    if (is_mask(node, origin, is_on_scores)) return true;
    if (origin.is_looked_up) return false;
    const NameHint hint = hint_in(stored.name);
    if (hint != NameHint::kWeight && is_grid(tensor)) return true;
    if (hint != NameHint::kWeight && is_statistic(node, input)) {
      if (node.op == "Sub") centred_.insert(node.outputs[0]);
      return true;
    }
    return hint == NameHint::kBuffer || is_literal(node, stored, is_on_scores);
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
  NameSet scores_, queries_and_keys_;
  /// What goes into a sine or cosine, into what needs an epsilon, into a square root, and into a norm.
  NameSet angles_, guarded_, roots_, distances_;
  /// What is divided by something fixed, and what reaches a layer by affine steps.
  NameSet divided_, layer_inputs_;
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
