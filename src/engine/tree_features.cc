#include "engine/tree_features.h"

#include <algorithm>
#include <map>
#include <string>

#include "engine/inputs.h"
#include "ir/forest.h"
#include "lower/driver/stage.h"

namespace hr {

void check_tree_features(const lower::Source& source) {
  const GraphDef& graph = source.graph();
  const auto is_ensemble = [](const NodeDef& node) {
    return node.domain == kMlDomain && node.op.starts_with("TreeEnsemble");
  };
  if (std::ranges::none_of(graph.nodes, is_ensemble)) return;

  // Lowering holds no data, so this costs nothing. Rows with fewer features do not owe that to an open size.
  constexpr int64_t kOpenSize = 1 << 16;
  std::map<std::string, Shape> shapes;
  for (const TensorSpec& input : graph.inputs) {
    if (!input.shape) return;
    Shape& shape = shapes[input.name];
    for (const Dim& dim : *input.shape) shape.push_back(dim.size.value_or(kOpenSize));
  }
  try {
    lower::lower_stage(source, lower::first_entry(source), placeholders(graph, shapes));
  } catch (const ir::MissingFeatureError& error) {
    if (error.features < kOpenSize) throw ModelError(error.what());
  } catch (const Error&) {
    // The sizes were made up, so only a run can tell whether this is a fault.
    return;
  }
}

}  // namespace hr
