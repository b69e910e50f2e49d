// Giving layers more precision until the result is close to its source.
#pragma once

#include <optional>
#include <vector>

#include "quantise/measure/judge.h"
#include "quantise/recipe/recipe.h"

namespace hr::quantise {

struct Mended {
  Forms forms;
  Verdict verdict;
};

/// `layer_errors` say where to look first. Throws ModelError if only floats are close enough.
Mended mend(Recipe& recipe, Judge& judge, Forms forms, const std::vector<double>& layer_errors,
            const QuantizeOptions& options);

}  // namespace hr::quantise
