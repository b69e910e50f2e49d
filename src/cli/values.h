// The arrays and the shapes that the command line gives for a model's inputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "headrace/model.h"

namespace hr::cli {

struct NamedPath {
  std::optional<std::string> name;
  std::string path;
};
/// From `path` or `NAME=path`. A file whose own name holds a `=` counts as the first.
NamedPath split_name(const std::string& argument);
bool is_folder(const std::string& path);

/// From `x.npy`, `NAME=x.npy` and `all.npz`. An array without a name goes to the next free input.
NamedTensors read_inputs(const std::vector<std::string>& arguments, const std::vector<std::string>& names);
/// The same, and from `x.json` and `NAME=x.json`, which hold nested lists or a map.
NamedData read_model_inputs(const std::vector<std::string>& arguments, const std::vector<TensorSpec>& specs);
std::vector<std::string> names_of(const std::vector<TensorSpec>& specs);

/// From --shape and --dim. A size that is still open becomes 1, with a note on standard error.
NamedShapes choose_shapes(const Arguments& arguments, const std::vector<TensorSpec>& inputs);

/// The same for several models. Each option must fit at least one of them.
std::vector<NamedShapes> choose_shapes_for_each(const Arguments& arguments,
                                                const std::vector<std::vector<TensorSpec>>& models);

}  // namespace hr::cli
