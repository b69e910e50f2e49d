// Whether requests to a model may be joined along axis 0 without changing each other's answers.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headrace/model.h"
#include "ir/program.h"

namespace hr {

/// The model's first program, before any pass, for a shape of each input that is not frozen.
ir::Program lower_at(const Model& model, const std::vector<Shape>& shapes);

/// Whether the model takes any number of rows, and keeps them independent at some trial sizes of its other
/// axes. Other sizes may differ, so this only says that a Batch is worth having.
bool is_worth_batching(const Model& model);

/// Analyses the model's graph, and remembers the answer for each set of shapes. Not thread-safe.
class RowIndependence {
 public:
  explicit RowIndependence(Model model) : model_(std::move(model)) {}

  /// Nothing if a run at `shapes` gives each row what it gets alone, apart from rounding, as that row of each
  /// output. Otherwise, why that is not certain. There is a shape for each input that is not frozen, and all
  /// have one size on axis 0.
  std::optional<std::string> find_obstacle(const std::vector<Shape>& shapes);

 private:
  std::optional<std::string> analyse(const std::vector<Shape>& shapes) const;

  Model model_;
  std::map<std::vector<Shape>, std::optional<std::string>> known_;
};

}  // namespace hr
