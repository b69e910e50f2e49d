#pragma once

#include <vector>

#include "quantise/recipe/recipe.h"

namespace hr::quantise {

/// For each layer, the relative error of its result if it alone is quantised. Where that cannot be measured
/// on the first few batches, it is the error of its weights.
std::vector<double> measure_layer_errors(Recipe& recipe, const ValueShapes& shapes, const Forms& forms,
                                         const Batches& batches, bool shows_progress);

}  // namespace hr::quantise
