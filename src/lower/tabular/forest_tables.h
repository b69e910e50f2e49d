// Turns an ensemble into the tables of a kForest, which ir/forest.h explains.
#pragma once

#include <vector>

#include "lower/tabular/ensemble.h"

namespace hr::lower {

struct ForestTables {
  ir::Forest attrs;
  /// All operands but the rows.
  std::vector<ir::Literal> operands;
  /// Whether a row may reach no weight at all for some target.
  bool may_miss_a_target = false;
};

/// For rows of `dtype`, which is float32 or float64. Throws ModelError if a tree has a cycle.
ForestTables make_forest_tables(const Ensemble& ensemble, DType dtype, ir::Forest::Combine combine);

}  // namespace hr::lower
