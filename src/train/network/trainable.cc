#include "train/network/trainable.h"

#include <algorithm>
#include <span>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "train/network/graph_edits.h"

namespace hr::train {
namespace {

NameSet all_running_statistics(const GraphDef& graph) {
  NameSet statistics;
  for (const NodeDef& node : graph.nodes) {
    if (!is_batch_norm(node)) continue;
    for (const std::string& name : running_statistics_of(node)) statistics.insert(name);
  }
  return statistics;
}

// A pattern takes constants only if it fits no weight. A full name takes any tensor, even a scalar.
Names choose_by_name(GraphDef& graph, const std::vector<Layer>& layers,
                     const std::set<std::string>& constants, const Names& patterns) {
  const GraphIndex index(graph);
  const LayerSearch search(graph, layers);
  const NameSet statistics = all_running_statistics(graph);
  const auto is_constant = [&](const std::string& name) { return constants.contains(name); };

  Names chosen;
  for (const std::string& pattern : patterns) {
    Names matching;
    for (const LayerSearch::Match& match : search.find(pattern))
      matching.insert(matching.end(), match.weights.begin(), match.weights.end());
    if (!std::ranges::all_of(matching, is_constant)) std::erase_if(matching, is_constant);

    const WeightDef* named = index.find_weight(pattern);
    if (named != nullptr && is_arithmetic_float(named->tensor.dtype()) && !statistics.contains(pattern))
      matching.push_back(pattern);
    if (matching.empty()) {
      fail<InputError>("trainable has ", quote(pattern),
                       ", which names neither a floating-point weight nor a node that has one",
                       suggest(pattern, search.all_names()));
    }
    chosen.insert(chosen.end(), matching.begin(), matching.end());
  }
  return chosen;
}

Names choose_last_layers(std::vector<Layer> layers, const std::set<std::string>& constants, int64_t count) {
  // A count may take in operators that have only constants, because a file does not show which those are.
  const int64_t largest_count = std::ssize(layers);
  for (Layer& layer : layers)
    std::erase_if(layer.weights, [&](const std::string& name) { return constants.contains(name); });
  std::erase_if(layers, [](const Layer& layer) { return layer.weights.empty(); });
  if (count < 0 || count > largest_count) {
    fail<InputError>("trainable is ", count, ", but the model has ", count_of(layers.size(), "operator"),
                     " with weights");
  }

  Names chosen;
  for (const Layer& layer : std::span(layers).last(std::min(count, std::ssize(layers))))
    chosen.insert(chosen.end(), layer.weights.begin(), layer.weights.end());
  return chosen;
}

}  // namespace

Names choose_trainable(GraphDef& graph, const std::vector<Layer>& layers,
                       const std::set<std::string>& constants, const TrainerOptions& options) {
  if (const auto* patterns = std::get_if<Names>(&options.trainable))
    return choose_by_name(graph, layers, constants, *patterns);
  if (const auto* count = std::get_if<int64_t>(&options.trainable))
    return choose_last_layers(layers, constants, *count);
  if (options.lora) return {};
  return choose_last_layers(layers, constants, std::ssize(layers));
}

}  // namespace hr::train
