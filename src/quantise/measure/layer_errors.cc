#include "quantise/measure/layer_errors.h"

#include <algorithm>
#include <cmath>

#include "quantise/measure/distance.h"
#include "quantise/stage.h"

namespace hr::quantise {

// The float model, in which each of the `chosen` layers has a quantised twin. Its outputs are, for each of
// them, the squared length of each row's error and that of the row.
static GraphDef with_twins(Recipe& recipe, const ValueShapes& shapes, const Forms& forms,
                           const std::vector<size_t>& chosen) {
  GraphDef graph = recipe.float_graph();
  GraphIndex index(graph);
  NodeList list(index);
  LayerWriter::Stored stored;
  LayerWriter writer = recipe.writer_for(list, stored);
  Names outputs;
  auto next = chosen.begin();
  for (const NodeDef& node : recipe.float_graph().nodes) {
    list.add(node);
    if (next == chosen.end() || recipe.layers()[*next].node != &node) continue;
    const Layer& layer = recipe.layers()[*next];
    const DType dtype = layer.weights.dtype();
    const std::string twin = list.cast(writer.write(layer, forms[*next], recipe.codes(*next, forms[*next])),
                                       dtype, DType::kFloat32);
    const std::string exact = list.cast(layer.output(), dtype, DType::kFloat32);
    for (const std::string& value : {list.op("Sub", {twin, exact}, twin + ".error"), exact}) {
      const std::string squares = list.op("Mul", {value, value}, value + ".squares");
      outputs.push_back(list.reduce("ReduceSum", squares, {layer.channel_axis(shapes.at(layer.output()))}));
    }
    ++next;
  }
  graph.nodes = list.take();
  return with_outputs(std::move(graph), outputs);
}

std::vector<double> measure_layer_errors(Recipe& recipe, const ValueShapes& shapes, const Forms& forms,
                                         const Batches& batches, bool shows_progress) {
  std::vector<double> errors(forms.size());
  std::vector<size_t> chosen;
  for (size_t i = 0; i < forms.size(); ++i) {
    if (forms[i] == Form::kFloat) continue;
    const Layer& layer = recipe.layers()[i];
    errors[i] = recipe.codes(i, forms[i]).error;
    if (batches.count > 0 && !layer.is_nested && layer.kind != LayerKind::kOther) chosen.push_back(i);
  }
  if (chosen.empty()) return errors;

  constexpr int64_t kMostBatches = 8;
  const Model model = open_temporary(with_twins(recipe, shapes, forms, chosen));
  const int64_t count = std::min(batches.count, kMostBatches);
  std::vector<std::vector<double>> by_batch(chosen.size());
  Stage stage(shows_progress, "measuring layers", "batches", count);
  for (int64_t batch = 0; batch < count; ++batch) {
    const std::vector<Tensor> outputs = model.run(batches.at(batch).inputs);
    for (size_t i = 0; i < chosen.size(); ++i) {
      const std::span<const float> of_errors = outputs[2 * i].values<float>();
      const std::span<const float> of_rows = outputs[2 * i + 1].values<float>();
      const std::vector<double> squares =
          relative_squares({of_errors.begin(), of_errors.end()}, {of_rows.begin(), of_rows.end()});
      by_batch[i].push_back(std::sqrt(mean_of(squares)));
    }
    stage.advance();
  }
  for (size_t i = 0; i < chosen.size(); ++i) errors[chosen[i]] = mean_of(by_batch[i]);
  return errors;
}

}  // namespace hr::quantise
