#include "quantise/recipe/forms.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/fail.h"
#include "quantise/recipe/codes.h"
#include "quantise/values.h"

namespace hr::quantise {
namespace {

constexpr Mode kModes[] = {Mode::kStatic, Mode::kDynamic, Mode::kWeights};

// A language model's last layer gives a score to each row of its table, and no other layer reads those.
std::set<const Layer*> layers_that_score_a_vocabulary(const std::vector<Layer>& layers) {
  std::set<std::pair<int64_t, int64_t>> tables;
  std::set<int64_t> depths;
  for (const Layer& layer : layers) {
    if (layer.kind == LayerKind::kTable) tables.emplace(layer.layout.outputs, layer.layout.depth);
    if (layer.is_product()) depths.insert(layer.layout.depth);
  }
  std::set<const Layer*> found;
  for (const Layer& layer : layers) {
    const bool is_like_a_table =
        layer.kind == LayerKind::kMatrix && tables.contains({layer.layout.outputs, layer.layout.depth});
    if (is_like_a_table && !depths.contains(layer.layout.outputs)) found.insert(&layer);
  }
  return found;
}

bool has_finite_weights(const Layer& layer) {
  const Tensor weights = layer.weights.read();
  return are_all_finite(weights.values<float>()) && are_all_finite(layer.bias);
}

// Empty if it can compute in integers, and gains by that.
std::string_view obstacle_to_integers(const Layer& layer, Mode mode) {
  // Deeper sums of bytes could overflow 32 bits.
  constexpr int64_t kDeepestSum = INT32_MAX / (255 * 255);
  const WeightLayout& layout = layer.layout;
  if (layer.kind == LayerKind::kOther || layout.depth * layout.taps > kDeepestSum)
    return "it has no integer form";
  if (mode == Mode::kDynamic)
    return layer.kind == LayerKind::kConvolution ? "without fixed ranges it would be slower" : "";
  if (layer.is_nested) return "it is in a branch or a loop";
  // Products of bytes take four channels at a time, and float32 has a kernel of its own for narrow groups.
  constexpr int64_t kNarrowestGroup = 8;
  const bool has_one_filter_for_each_channel = layer.is_depthwise() && layout.outputs == layout.groups;
  const bool is_too_narrow = layout.depth < (layout.groups > 1 ? kNarrowestGroup : 2);
  return is_too_narrow && !has_one_filter_for_each_channel ? "it would be slower" : "";
}

std::string_view obstacle_to_four_bits(const Layer& layer, bool scores_a_vocabulary) {
  if (layer.kind == LayerKind::kTable || scores_a_vocabulary) return "a vocabulary keeps 8 bits";
  if (layer.kind != LayerKind::kMatrix) return "only matrix products take 4 bits";
  return has_blocks(layer) ? "" : "it is narrower than a block";
}

}  // namespace

std::string_view name_of(Mode mode) {
  switch (mode) {
    case Mode::kStatic: return "static";
    case Mode::kDynamic: return "dynamic";
    default: return "weights";
  }
}

std::string_view name_of(Form form) {
  switch (form) {
    case Form::kFloat: return "float";
    case Form::kInt8Weights: return "int8 weights";
    case Form::kInt4Weights: return "int4 weights";
    default: return "int8";
  }
}

void check_options(const QuantizeOptions& options) {
  const auto is_named = [&](Mode mode) { return name_of(mode) == options.mode; };
  if (options.mode && std::ranges::none_of(kModes, is_named))
    fail<InputError>("the mode is ", quote(*options.mode),
                     R"(, but must be "static", "dynamic" or "weights")");
  if (options.bits != 4 && options.bits != 8)
    fail<InputError>("bits is ", options.bits, ", but must be 8 or 4");
  if (options.bits == 4 && options.mode && options.mode != "weights")
    fail<InputError>("the mode ", quote(*options.mode),
                     R"( computes with 8 bits; for 4, use the mode "weights")");
  if (options.max_drop && !(*options.max_drop >= 0 && *options.max_drop <= 1))
    fail<InputError>("max_drop is ", *options.max_drop, ", but must be a share from 0 to 1, such as 0.01");
  if (options.data_source && (options.data || options.labels))
    fail<InputError>("a folder or a stream is all the data, and brings its own labels");
  if (options.data || options.data_source) return;
  if (options.mode == "static")
    fail<InputError>(R"(the mode "static" needs data; give typical inputs, or use "dynamic")");
  if (options.labels) fail<InputError>("there are labels, but no data; give the inputs that they belong to");
  if (options.prepare) fail<InputError>("there is no data for prepare to work on");
}

Mode choose_mode(const QuantizeOptions& options, const std::vector<Layer>& layers,
                 const ValueShapes& shapes) {
  for (const Mode mode : kModes) {
    if (name_of(mode) == options.mode) return mode;
  }
  // A decoder waits for memory, not for arithmetic.
  if (options.bits == 4 || !layers_that_score_a_vocabulary(layers).empty()) return Mode::kWeights;
  const auto share_in_integers = [&](Mode mode) {
    double all = 0;
    double in_integers = 0;
    for (const Layer& layer : layers) {
      all += layer.work(shapes);
      in_integers += obstacle_to_integers(layer, mode).empty() ? layer.work(shapes) : 0;
    }
    return all > 0 ? in_integers / all : 0;
  };
  constexpr double kWorthwhileShare = 0.25;
  if (options.data && share_in_integers(Mode::kStatic) >= kWorthwhileShare) return Mode::kStatic;
  return share_in_integers(Mode::kDynamic) >= kWorthwhileShare ? Mode::kDynamic : Mode::kWeights;
}

Forms::Forms(const std::vector<Layer>& layers, const ValueShapes& shapes, Mode mode, int bits) {
  const std::set<const Layer*> scoring = layers_that_score_a_vocabulary(layers);
  double weights = 0;
  double work = 1;
  for (const Layer& layer : layers) {
    weights += static_cast<double>(layer.weights.size());
    work += layer.work(shapes);
  }
  for (const Layer& layer : layers) {
    const bool computes = mode != Mode::kWeights && layer.kind != LayerKind::kTable;
    const Form asked_for = computes ? Form::kInt8 : bits == 4 ? Form::kInt4Weights : Form::kInt8Weights;
    entries_.push_back(
        {asked_for, "", static_cast<double>(layer.weights.size()) / weights, layer.work(shapes) / work});
    std::string_view obstacle;
    if (asked_for == Form::kInt8) obstacle = obstacle_to_integers(layer, mode);
    if (asked_for == Form::kInt4Weights) obstacle = obstacle_to_four_bits(layer, scoring.contains(&layer));
    if (!has_finite_weights(layer)) {
      entries_.back().form = Form::kFloat;
      entries_.back().reason = "its weights are not finite";
    } else if (!obstacle.empty()) {
      raise(size() - 1, std::string(obstacle));
    }
  }
}

bool Forms::are_all_floats() const {
  return std::ranges::all_of(entries_, [](const Entry& entry) { return entry.form == Form::kFloat; });
}

// A layer that computes in floats may as well store them, as long as the file hardly grows.
Form Forms::raised_form(size_t layer) const {
  constexpr double kSmallLayer = 0.005;
  constexpr double kAllSmallLayers = 0.02;
  const Entry& entry = entries_[layer];
  const bool is_small = entry.share_of_weights < kSmallLayer && share_in_floats_ < kAllSmallLayers;
  const bool keeps_bytes = entry.form == Form::kInt4Weights || (entry.form == Form::kInt8 && !is_small);
  return keeps_bytes ? Form::kInt8Weights : Form::kFloat;
}

void Forms::raise(size_t layer, const std::string& reason) {
  Entry& entry = entries_[layer];
  entry.form = raised_form(layer);
  entry.reason = reason;
  if (entry.form == Form::kFloat) share_in_floats_ += entry.share_of_weights;
}

double Forms::cost_of_raising(size_t layer) const {
  const Entry& entry = entries_[layer];
  switch (entry.form) {
    // Weights that come from memory take their time too.
    case Form::kInt8: return (3 * entry.share_of_work + entry.share_of_weights) / 4;
    case Form::kInt8Weights: return 3 * entry.share_of_weights;
    default: return entry.share_of_weights;
  }
}

Forms Forms::with_only(std::span<const size_t> layers) const {
  Forms alone = *this;
  for (Entry& entry : alone.entries_) entry.form = Form::kFloat;
  for (const size_t layer : layers) alone.entries_[layer].form = entries_[layer].form;
  return alone;
}

}  // namespace hr::quantise
