#include "quantise/data/calibration.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "quantise/graph/constants.h"
#include "quantise/stage.h"
#include "quantise/values.h"

namespace hr::quantise {
namespace {

// The least and the greatest value of each channel in each batch.
class Extremes {
 public:
  void add(std::span<const float> lows, std::span<const float> highs) {
    negated_lows_.emplace_back();
    for (const float low : lows) negated_lows_.back().push_back(-low);
    highs_.emplace_back(highs.begin(), highs.end());
  }

  Tails fit(int64_t channels, double rows) {
    if (highs_.empty()) return {std::vector<Tail>(channels), std::vector<Tail>(channels), rows};
    drop_outliers();
    return {fit_side(negated_lows_), fit_side(highs_), rows};
  }

 private:
  // A faulty sample, such as one in other units, would widen every range that it passes.
  void drop_outliers() {
    constexpr float kLargestOverUsual = 5;
    Floats magnitudes;
    for (size_t i = 0; i < highs_.size(); ++i)
      magnitudes.push_back(std::max(std::ranges::max(highs_[i]), std::ranges::max(negated_lows_[i])));
    const float usual = nth_least(magnitudes, (magnitudes.size() - 1) * 7 / 8);
    for (int64_t i = std::ssize(magnitudes) - 1; i >= 0; --i) {
      if (usual == 0 || magnitudes[i] <= kLargestOverUsual * usual) continue;
      highs_.erase(highs_.begin() + i);
      negated_lows_.erase(negated_lows_.begin() + i);
    }
  }

  // A greatest value that several batches reach exactly is a bound, such as that of a pixel or a sigmoid.
  static float limit_of(const std::vector<Floats>& batches) {
    Floats greatest;
    for (const Floats& batch : batches) greatest.push_back(std::ranges::max(batch));
    const float limit = std::ranges::max(greatest);
    return std::ranges::count(greatest, limit) > 2 ? limit : INFINITY;
  }

  static std::vector<Tail> fit_side(const std::vector<Floats>& batches) {
    const float limit = limit_of(batches);
    std::vector<Tail> tails;
    for (size_t channel = 0; channel < batches[0].size(); ++channel) {
      Floats extremes;
      for (const Floats& batch : batches) extremes.push_back(batch[channel]);
      tails.push_back(Tail::fit(std::move(extremes)));
      tails.back().limit = limit;
    }
    return tails;
  }

  std::vector<Floats> negated_lows_;
  std::vector<Floats> highs_;
};

// Adds the nodes that reduce one value, and gathers their results.
class Watcher {
 public:
  Watcher(std::string value, const Watch& watch, Shape shape)
      : value_(std::move(value)),
        watch_(watch),
        shape_(std::move(shape)),
        channels_(watch.channel_axis ? shape_[*watch.channel_axis] : 1),
        rows_(std::max<int64_t>(product(shape_) / channels_, 1)) {}

  void add_nodes(NodeList& list, int64_t rows_of_batch, Names& outputs) {
    first_output_ = outputs.size();
    Axes axes = axis_range(0, std::ssize(shape_));
    if (watch_.channel_axis) axes.erase(axes.begin() + *watch_.channel_axis);
    const std::string floats =
        list.op("Cast", {value_}, value_ + ".floats", {{"to", onnx_code_of(DType::kFloat32)}});
    if (watch_.wants_tails) {
      outputs.push_back(list.reduce("ReduceMin", floats, axes));
      outputs.push_back(list.reduce("ReduceMax", floats, axes));
    }
    if (!watch_.wants_moments) return;

    // A step that divides the width of an image would meet only some of its columns.
    step_ = ceil_div(rows_, rows_of_batch);
    while (std::gcd(step_, rows_) > 1 && step_ < rows_) ++step_;
    const auto numbers = [&](const Shape& values) {
      return list.constant(value_ + ".numbers", Tensor::of(values));
    };
    axes.push_back(*watch_.channel_axis);
    const std::string channels_last =
        list.op("Transpose", {floats}, value_ + ".channels_last", {{"perm", axes}});
    const std::string rows = list.op("Reshape", {channels_last, numbers({-1, channels_})}, value_ + ".rows");
    const Names slice = {rows, numbers({(step_ - 1) / 2}), numbers({INT64_MAX}), numbers({0}),
                         numbers({step_})};
    outputs.push_back(list.op("Slice", slice, value_ + ".some_rows"));
  }

  // A block needs several times as many rows as it has channels, or it shows chance instead of the data.
  void start_sums(const Model& multiplier, int64_t batches, int64_t widest_block) {
    constexpr int64_t kRowsForEachChannel = 4;
    constexpr int64_t kNarrowestBlock = 32;
    const int64_t rows = batches * ceil_div(rows_, step_);
    if (watch_.wants_moments)
      sums_.emplace(multiplier, channels_,
                    std::clamp(rows / kRowsForEachChannel, kNarrowestBlock, widest_block));
  }

  void add(std::span<const Tensor> outputs) {
    outputs = outputs.subspan(first_output_);
    if (watch_.wants_tails) {
      const std::span<const float> lows = outputs[0].values<float>();
      const std::span<const float> highs = outputs[1].values<float>();
      // An empty tensor has no extremes.
      const bool is_empty = lows[0] > highs[0];
      if (!is_empty) {
        check_finite(lows);
        check_finite(highs);
        extremes_.add(lows, highs);
      }
      outputs = outputs.subspan(2);
    }
    if (!sums_) return;
    check_finite(outputs[0].values<float>());
    sums_->add(outputs[0].values<float>());
  }

  Statistics finish() {
    Statistics statistics;
    if (watch_.wants_tails)
      statistics.tails = std::exchange(extremes_, {}).fit(channels_, static_cast<double>(rows_));
    if (sums_) statistics.moments = sums_->finish();
    return statistics;
  }

 private:
  void check_finite(std::span<const float> values) const {
    if (are_all_finite(values)) return;
    fail<InputError>("on this data, the model's value ", quote(value_),
                     " is not finite; check the data's scale");
  }

  const std::string value_;
  const Watch watch_;
  const Shape shape_;
  const int64_t channels_;
  const int64_t rows_;
  int64_t step_ = 1;
  size_t first_output_ = 0;
  Extremes extremes_;
  std::optional<MomentSums> sums_;
};

// Each value's nodes follow the one that makes it, so that its memory is soon free again.
GraphDef watching_graph(GraphDef graph, std::map<std::string, Watcher>& watchers, int64_t rows_of_batch) {
  GraphIndex index(graph);
  NodeList list(index);
  Names outputs;
  const auto watch = [&](const std::string& value) {
    if (const auto found = watchers.find(value); found != watchers.end())
      found->second.add_nodes(list, rows_of_batch, outputs);
  };
  for (const TensorSpec& input : graph.inputs) watch(input.name);
  for (const VariableDef& variable : graph.variables) watch(variable.name);
  for (const NodeDef& node : graph.nodes) {
    list.add(node);
    for (const std::string& output : node.outputs) watch(output);
  }
  graph.nodes = list.take();
  return with_outputs(std::move(graph), outputs);
}

}  // namespace

std::map<std::string, Statistics> calibrate(const GraphDef& graph, const ValueShapes& shapes,
                                            const std::map<std::string, Watch>& watches,
                                            const Batches& batches, const CalibrationSettings& settings) {
  if (watches.empty()) return {};
  std::map<std::string, Watcher> watchers;
  for (const auto& [value, watch] : watches) watchers.try_emplace(value, value, watch, shapes.at(value));
  const Model model =
      open_temporary(watching_graph(graph, watchers, ceil_div(settings.moment_rows, batches.count)));
  const Model multiplier = MomentSums::open_multiplier();
  for (auto& [value, watcher] : watchers)
    watcher.start_sums(multiplier, batches.count, settings.widest_block);

  Stage stage(settings.shows_progress, "calibrating", "batches", batches.count);
  for (int64_t i = 0; i < batches.count; ++i) {
    const std::vector<Tensor> outputs = model.run(batches.at(i).inputs);
    for (auto& [value, watcher] : watchers) watcher.add(outputs);
    stage.advance();
  }
  std::map<std::string, Statistics> statistics;
  for (auto& [value, watcher] : watchers) statistics[value] = watcher.finish();
  return statistics;
}

}  // namespace hr::quantise
