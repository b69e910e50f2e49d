// What `headrace run` does with a model's outputs.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "formats/npy.h"

namespace hr::cli {

/// Throws UsageError unless `path` is empty, or names a kind of file that can hold these outputs.
void check_output_name(const std::string& path, const std::vector<TensorSpec>& outputs);
/// Maps become an array of their values, and one of their keys. Throws ModelError for a sequence.
NamedArrays arrays_of_outputs(const std::vector<TensorSpec>& specs, const std::vector<Datum>& outputs);
void write_outputs(const std::string& path, const NamedArrays& arrays);
/// All values of a tensor or a map.
Json values_json(const Datum& output);

}  // namespace hr::cli
