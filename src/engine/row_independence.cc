#include "engine/row_independence.h"

#include <algorithm>
#include <array>

#include "engine/engine.h"
#include "engine/inputs.h"
#include "engine/row_tracking.h"

namespace hr {

static lower::Stage lower_for_rows(Engine& engine, const std::vector<Shape>& shapes, int64_t rows) {
  const std::shared_ptr<LoadedState> loaded = engine.loaded();
  NamedShapes named;
  size_t next = 0;
  for (size_t i = 0; i < engine.graph().inputs.size(); ++i) {
    Shape& shape = named[engine.graph().inputs[i].name];
    if (const Tensor* frozen = loaded->bindings.frozen(i)) {
      shape = frozen->shape();
      continue;
    }
    if (next == shapes.size()) fail<InputError>("it has more inputs than were given");
    shape = shapes[next];
    shape[0] = rows;
    ++next;
  }
  return engine.compiler().lower_first_stage(placeholders(engine.graph(), named));
}

ir::Program lower_at(const Model& model, const std::vector<Shape>& shapes) {
  return lower_for_rows(Engine::of(model), shapes, shapes.at(0).at(0)).program;
}

// A program ends early where the data decides what comes next.
static std::optional<std::string> why_incomplete(const lower::Source& source, const lower::Stage& stage) {
  const lower::Exit& exit = stage.exit;
  if (exit.host != lower::Source::kNone)
    return join("what ", describe(*source.nodes()[exit.host].def), " does with the rows cannot be told");
  if (exit.next) {
    const int32_t waiting = source.blocks()[0].nodes[exit.next->place];
    return join(describe(*source.nodes()[waiting].def), " takes a shape or a branch from the data");
  }
  if (stage.program.outputs.size() != source.graph().outputs.size())
    return "it has an output that is not a tensor";
  return std::nullopt;
}

std::optional<std::string> RowIndependence::analyse(const std::vector<Shape>& shapes) const {
  Engine& engine = Engine::of(model_);
  const lower::Source& source = engine.compiler().context().source();
  for (const VariableDef& variable : engine.graph().variables) {
    if (!variable.next.empty()) return join("each run assigns the variable ", quote(variable.name));
  }
  const int64_t rows = shapes[0][0];
  const lower::Stage batch = lower_for_rows(engine, shapes, rows);
  if (std::optional<std::string> reason = why_incomplete(source, batch)) return reason;
  const lower::Stage single = lower_for_rows(engine, shapes, 1);
  if (std::optional<std::string> reason = why_incomplete(source, single)) return reason;

  std::vector<bool> has_rows(engine.graph().inputs.size());
  for (size_t i = 0; i < has_rows.size(); ++i) has_rows[i] = !model_.is_frozen(i);
  const std::optional<ir::Value> coupling = find_row_coupling(batch.program, single.program, rows, has_rows);
  if (!coupling) return std::nullopt;
  const int32_t origin = batch.program[*coupling].origin;
  return join(origin < 0 ? "an output" : describe(*source.nodes()[origin].def),
              " does not treat each row as it would alone");
}

std::optional<std::string> RowIndependence::find_obstacle(const std::vector<Shape>& shapes) {
  constexpr size_t kMaxRemembered = 4096;
  const int64_t rows = shapes.at(0).at(0);
  if (rows == 1) return std::nullopt;
  if (rows == 0) return "a request has no rows";
  if (const auto found = known_.find(shapes); found != known_.end()) return found->second;
  std::optional<std::string> obstacle;
  try {
    obstacle = analyse(shapes);
  } catch (const ModelError& error) {
    obstacle = error.what();
  } catch (const InputError& error) {
    obstacle = error.what();
  }
  if (known_.size() == kMaxRemembered) known_.clear();
  known_[shapes] = obstacle;
  return obstacle;
}

bool is_worth_batching(const Model& model) {
  const GraphDef& graph = Engine::of(model).graph();
  std::vector<TensorSpec> specs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const TensorSpec& spec = graph.inputs[i];
    if (model.is_frozen(i)) continue;
    if (!spec.shape || spec.shape->empty()) return false;
    if (spec.shape->front().size && !graph.any_batch.contains(spec.name)) return false;
    specs.push_back(spec);
  }
  RowIndependence independence(model);
  const auto is_independent_at = [&](int64_t open_size) {
    std::vector<Shape> shapes;
    for (const TensorSpec& spec : specs) {
      Shape& shape = shapes.emplace_back();
      for (const Dim& dim : *spec.shape) shape.push_back(dim.size.value_or(open_size));
      shape[0] = 2;
    }
    return !independence.find_obstacle(shapes);
  };
  return !specs.empty() && std::ranges::any_of(std::array{32, 224, 384, 1024}, is_independent_at);
}

}  // namespace hr
