// Tensors and shapes, to and from the command line.
#pragma once

#include "cli/commands.h"
#include "headrace/model.h"

namespace hr::cli {

struct NamedPath {
  std::optional<std::string> name;
  std::string path;
};
/// From `path` or `NAME=path`. A file whose own name holds a `=` counts as the first.
NamedPath split_name(const std::string& argument);

/// From `x.npy`, `NAME=x.npy` and `all.npz`. An array without a name goes to the next free input.
NamedTensors read_inputs(const std::vector<std::string>& arguments, const std::vector<std::string>& names);
std::vector<std::string> names_of(const std::vector<TensorSpec>& specs);

/// From --shape and --dim. A size that is still open becomes 1, with a note on standard error.
NamedShapes choose_shapes(const Arguments& arguments, const std::vector<TensorSpec>& inputs);

/// The same for several models. Each option must fit at least one of them.
std::vector<NamedShapes> choose_shapes_for_each(const Arguments& arguments,
                                                const std::vector<std::vector<TensorSpec>>& models);

/// Nested lists. JSON has no numbers for NaN and the infinities, so they become strings.
Json to_json(const Tensor& tensor);
Json to_json(const TensorSpec& spec);
/// A number or nested lists of numbers, as int64, float64 or bool.
Tensor tensor_from_json(const Json& json);
/// The type, the shape and the first few values.
std::string summarise(const Tensor& tensor);

}  // namespace hr::cli
