#include "engine/replaced_weights.h"

#include <algorithm>
#include <set>

namespace hr {

std::vector<std::string> replaced_weights(const GraphDef& graph, const NamedData& given) {
  std::vector<std::string> names;
  if (graph.overridable.empty()) return names;
  // Old exporters list hundreds of weights, which a usual run should not have to look for.
  const auto is_given = [&](const TensorSpec& spec) { return given.contains(spec.name); };
  if (std::ranges::count_if(graph.inputs, is_given) == std::ssize(given)) return names;
  for (const TensorSpec& spec : graph.overridable) {
    if (is_given(spec)) names.push_back(spec.name);
  }
  return names;
}

GraphDef with_weights_as_inputs(GraphDef graph, const std::vector<std::string>& names) {
  const std::set<std::string> chosen(names.begin(), names.end());
  for (const TensorSpec& spec : graph.overridable) {
    if (chosen.contains(spec.name)) graph.inputs.push_back(spec);
  }
  std::erase_if(graph.weights, [&](const WeightDef& weight) { return chosen.contains(weight.name); });
  graph.overridable.clear();
  return graph;
}

}  // namespace hr
