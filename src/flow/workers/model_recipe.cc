// A model on its way to a worker.
#include <algorithm>

#include "base/fail.h"
#include "cache/fingerprint.h"
#include "engine/engine.h"
#include "flow/workers/workers.h"
#include "formats/onnx.h"

namespace hr::flow {

static std::string digest_of_contents(Engine& engine) {
  const cache::Fingerprint print =
      cache::fingerprint_of(engine.graph(), engine.compiler().context().threads().count);
  return to_hex(print.graph) + to_hex(print.weights);
}

ModelRecipe recipe_of(const Model& model, bool may_use_path) {
  Engine& engine = Engine::of(model);
  if (!model.variables().empty() || engine.is_bound()) {
    fail<ModelError>("a model with ", engine.is_bound() ? "bound inputs or a bound arena" : "variables",
                     " would leave them behind; open it in the constructor of a class, and place that");
  }
  ModelRecipe recipe = {.options = engine.options()};
  // Workers that map one file share its pages.
  const auto is_mapped = [](const WeightDef& weight) { return weight.file && weight.file->is_mapped(); };
  if (may_use_path && !engine.absolute_path().empty() &&
      std::ranges::any_of(engine.graph().weights, is_mapped)) {
    recipe.path = engine.absolute_path();
    recipe.digest = digest_of_contents(engine);
  } else {
    recipe.bytes = to_onnx_bytes(engine.graph());
    recipe.options.signature.clear();
    recipe.options.outputs.clear();
  }
  return recipe;
}

Model model_from(const ModelRecipe& recipe) {
  if (recipe.path.empty())
    return Model(Graph::from_bytes(std::as_bytes(std::span(recipe.bytes))), recipe.options);
  Model model(recipe.path, recipe.options);
  if (digest_of_contents(Engine::of(model)) != recipe.digest)
    fail<ModelError>(quote(recipe.path.native()),
                     " has changed since the flow's model was opened; open it again");
  return model;
}

}  // namespace hr::flow
