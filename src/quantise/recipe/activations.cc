#include "quantise/recipe/activations.h"

#include <algorithm>
#include <utility>

#include "quantise/recipe/channel_groups.h"
#include "quantise/recipe/placement.h"
#include "quantise/stage.h"

namespace hr::quantise {
namespace {

// The prediction of noise is no more exact than this.
constexpr double kLeastGainIfFree = 1.1;

class ActivationChooser {
 public:
  ActivationChooser(const GraphDef& graph, const ValueShapes& shapes, const std::vector<Layer>& layers,
                    const Forms& forms, Mode mode)
      : graph_(graph), shapes_(shapes), uses_(graph), mode_(mode) {
    for (size_t i = 0; i < layers.size(); ++i) {
      if (layers[i].is_nested || (forms[i] != Form::kInt8 && forms[i] != Form::kInt4Weights)) continue;
      readers_[layers[i].input()].push_back(&layers[i]);
    }
    if (mode == Mode::kStatic) placement_ = place_quantisers(graph, shapes, layers, forms);
    for (const auto& [node, inputs] : placement_) {
      for (const size_t input : inputs) read_between_layers_.insert(node->inputs[input]);
    }
    if (mode != Mode::kWeights) groups_ = find_channel_groups(graph, shapes, layers);
  }

  Calibrated run(const Batches& batches, bool shows_progress) {
    // The rounding of 4 bits is most of their error, so it gets more effort.
    const bool is_thorough = mode_ == Mode::kWeights;
    const CalibrationSettings settings = {.moment_rows = is_thorough ? 16384 : 4096,
                                          .widest_block = is_thorough ? 1024 : 512,
                                          .shows_progress = shows_progress};
    statistics_ = calibrate(graph_, shapes_, watches(), batches, settings);
    Stage stage(shows_progress, "choosing ranges", "tensors", std::ssize(groups_) + std::ssize(statistics_));
    std::vector<Smoothing> smoothings;
    for (const ChannelGroup& group : groups_) {
      smoothings.push_back(scale_group(group));
      stage.advance();
    }
    Calibrated result = {with_scaled_channels(graph_, shapes_, groups_, smoothings)};
    for (auto& [value, statistics] : statistics_) {
      if (is_quantised(value)) result.activations[value] = choose_for(value, statistics);
      stage.advance();
    }
    keep_ranges(result.activations);
    return result;
  }

 private:
  bool is_quantised(const std::string& value) const {
    return readers_.contains(value) || read_between_layers_.contains(value);
  }

  std::map<std::string, Watch> watches() const {
    std::map<std::string, Watch> watches;
    for (const std::string& value : read_between_layers_) watches[value].wants_tails = true;
    for (const auto& [value, readers] : readers_) {
      const Shape& shape = shapes_.at(value);
      const int64_t axis = readers[0]->channel_axis(shape);
      const auto can_be_fitted = [&](const Layer* layer) {
        return layer->is_fittable() && layer->channel_axis(shape) == axis;
      };
      Watch& watch = watches[value];
      watch.wants_tails = mode_ != Mode::kWeights;
      watch.wants_moments = std::ranges::all_of(readers, can_be_fitted);
      if (watch.wants_moments) watch.channel_axis = axis;
    }
    for (const ChannelGroup& group : groups_) {
      for (const std::string& value : group.values) {
        if (!is_quantised(value) && !group.ceilings.contains(value)) continue;
        watches[value].channel_axis = group.axis;
        watches[value].wants_tails = true;
      }
    }
    std::erase_if(watches,
                  [](const auto& entry) { return !entry.second.wants_tails && !entry.second.wants_moments; });
    return watches;
  }

  void add_readers(const std::string& value, SmoothingProblem& problem) const {
    const std::optional<Moments>& moments = statistics_.at(value).moments;
    if (!moments) return;
    for (const Layer* layer : readers_.at(value)) problem.readers.emplace_back(layer, moments->variances());
  }

  // Changes the statistics to those of the scaled values.
  Smoothing scale_group(const ChannelGroup& group) {
    SmoothingProblem problem = {.terms = group.can_be_lowered ? Terms::kLower : Terms::kNone,
                                .least_gain = kLeastGainIfFree};
    for (const std::string& value : group.values) {
      if (!is_quantised(value)) continue;
      problem.values.push_back(&statistics_.at(value).tails);
      add_readers(value, problem);
    }
    if (problem.readers.empty()) return {};
    for (const auto& [value, ceiling] : group.ceilings) {
      statistics_.at(value).tails.clip_at(ceiling);
      problem.clipped.emplace_back(&statistics_.at(value).tails, ceiling);
    }
    const SmoothingChoice choice = choose_smoothing(problem);
    for (const std::string& value : group.values) {
      if (!is_quantised(value)) continue;
      Statistics& statistics = statistics_.at(value);
      apply(choice.smoothing, statistics);
      if (group.ceilings.contains(value)) statistics.tails.clip_at(group.ceilings.at(value));
      if (group.can_be_lowered) statistics.tails.clip_below_zero();
      importance_[value] = choice.importance;
    }
    return choice.smoothing;
  }

  static void apply(const Smoothing& smoothing, Statistics& statistics) {
    if (smoothing.factors.empty()) return;
    statistics.tails = statistics.tails.transformed(smoothing.factors, smoothing.terms);
    if (statistics.moments) statistics.moments->transform(smoothing.factors, smoothing.terms);
  }

  // Whether only a bias and an activation lie between a product and the value.
  bool comes_from_product(const std::string& value) const {
    constexpr int kLongestActivation = 8;
    const NodeDef* node = uses_.producer(value);
    for (int i = 0; i < kLongestActivation && node != nullptr && !node->inputs.empty(); ++i) {
      if (is_op(*node, {"Conv", "Gemm", "MatMul"})) return true;
      if (is_op(*node, {"Reshape", "Transpose"}) || node->op.ends_with("Normalization")) return false;
      const NodeDef* first = uses_.producer(node->inputs.front());
      node = first != nullptr ? first : uses_.producer(node->inputs.back());
    }
    return false;
  }

  // Nodes that smooth cost next to nothing where quantising takes a pass of its own anyway. After a product,
  // they keep that from rounding its results itself.
  double least_gain_for(const std::string& value) const {
    if (read_between_layers_.contains(value) || keeps_range(uses_.producer(value))) return INFINITY;
    return comes_from_product(value) ? 2 : kLeastGainIfFree;
  }

  Activation choose_for(const std::string& value, Statistics& statistics) {
    Activation activation;
    if (mode_ != Mode::kWeights) {
      if (statistics.moments && !importance_.contains(value))
        activation.smoothing = smooth_by_nodes(value, statistics);
      const Floats importance =
          importance_.contains(value) ? importance_.at(value) : Floats(statistics.tails.channels(), 1);
      activation.range = choose_range(statistics.tails, importance).range;
    }
    activation.moments = std::move(statistics.moments);
    return activation;
  }

  Smoothing smooth_by_nodes(const std::string& value, Statistics& statistics) {
    SmoothingProblem problem = {.values = {&statistics.tails}};
    add_readers(value, problem);
    // A convolution pads with zeros, which a term would change.
    const auto is_matrix = [](const Layer* layer) { return layer->kind == LayerKind::kMatrix; };
    if (std::ranges::all_of(readers_.at(value), is_matrix)) problem.terms = Terms::kCentre;
    problem.least_gain = least_gain_for(value);
    SmoothingChoice choice = choose_smoothing(problem);
    apply(choice.smoothing, statistics);
    importance_[value] = std::move(choice.importance);
    return std::move(choice.smoothing);
  }

  bool keeps_range(const NodeDef* node) const { return placement_.contains(node) && only_selects(*node); }

  // Bytes then pass through such a node as they are.
  void keep_ranges(std::map<std::string, Activation>& activations) const {
    for (const NodeDef& node : graph_.nodes) {
      if (!keeps_range(&node)) continue;
      for (const std::string& output : node.outputs) {
        if (activations.contains(output)) activations.at(output).range = activations.at(node.inputs[0]).range;
      }
    }
  }

  const GraphDef& graph_;
  const ValueShapes& shapes_;
  const Uses uses_;
  const Mode mode_;
  /// The layers whose weights are fitted to a value, or that read it as bytes.
  std::map<std::string, std::vector<const Layer*>> readers_;
  Placement placement_;
  NameSet read_between_layers_;
  std::vector<ChannelGroup> groups_;
  std::map<std::string, Statistics> statistics_;
  std::map<std::string, Floats> importance_;
};

}  // namespace

Calibrated calibrate_activations(const GraphDef& graph, const ValueShapes& shapes,
                                 const std::vector<Layer>& layers, const Forms& forms, Mode mode,
                                 const Batches& batches, bool shows_progress) {
  return ActivationChooser(graph, shapes, layers, forms, mode).run(batches, shows_progress);
}

}  // namespace hr::quantise
