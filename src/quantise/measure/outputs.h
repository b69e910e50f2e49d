// What a model's outputs are, as far as its graph tells.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "quantise/graph/layers.h"
#include "quantise/measure/distance.h"

namespace hr::quantise {

/// The values by which two forms of a model are compared. They are its outputs, but where those come from a
/// closing choice, such as NonMaxSuppression or ArgMax, they are what that chooses from.
Names compared_values(const GraphDef& graph, const std::vector<Layer>& layers);

/// Nothing unless the value, which has that shape, looks like a score for each class.
std::optional<Scoring> scoring_of(const GraphDef& graph, const std::string& value, const Shape& shape);
/// The same for an output that has `labels` class numbers, whatever it looks like. Nothing if no axis fits.
std::optional<Scoring> scoring_for_labels(const GraphDef& graph, const std::string& value, const Shape& shape,
                                          int64_t labels);
/// The number of its columns, if it is the few results of a linear layer for each sample. Otherwise 0.
int64_t target_columns_of(const GraphDef& graph, const std::string& value, const Shape& shape);

}  // namespace hr::quantise
