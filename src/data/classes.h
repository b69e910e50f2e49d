// Matching the classes that data names with a model's scores.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph_def.h"

namespace hr::data {

/// The first output, with its shape worked out if the model does not declare it.
TensorSpec scores_of(const GraphDef& model);
/// How many classes an output tells apart, if it declares a score for each. One score tells two apart.
std::optional<int64_t> class_count_of(const TensorSpec& output);

/// The model's number for each of `names`, if the model calls them so. `known` are its names.
std::optional<std::vector<int64_t>> numbers_by_name(const std::vector<std::string>& names,
                                                    const std::vector<std::string>& known);

/// Throws InputError for one that is not, unless the model has no names at all.
void check_names_are_known(const std::vector<std::string>& names, const std::vector<std::string>& known);

/// The same for measuring a model. If it has no names, they go by their order, provided that there is one for
/// each of its classes. Throws InputError otherwise.
std::vector<int64_t> numbers_for_measuring(const std::vector<std::string>& names,
                                           const std::vector<std::string>& known, const TensorSpec& output);

/// `labels` are places in a list of names, and `numbers` has each name's number.
Tensor renumbered(const Tensor& labels, const std::vector<int64_t>& numbers);

}  // namespace hr::data
