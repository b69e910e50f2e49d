// Checking what a caller gives against what a model declares. A mismatch is an InputError.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "engine/datum_ref.h"
#include "graph/graph_def.h"
#include "headrace/tensor.h"

namespace hr {

void check_input_count(const GraphDef& graph, size_t count);
void check_input_name(const GraphDef& graph, const std::string& name);
void check_input_shape(const TensorSpec& spec, const Shape& shape);

/// Checks the keys of a map.
template <class Named>
void check_input_names(const GraphDef& graph, const Named& named) {
  // Counting is quicker than a search for each name, which is left for when one is wrong.
  const auto is_named = [&](const TensorSpec& spec) { return named.contains(spec.name); };
  if (std::ranges::count_if(graph.inputs, is_named) == std::ssize(named)) return;
  for (const auto& [name, value] : named) check_input_name(graph, name);
}

/// Whether the caller chooses any size.
bool has_open_sizes(const TensorSpec& spec);
/// Whether `shape` has another batch than the one declared, and the input allows that.
bool is_other_batch(const GraphDef& graph, const TensorSpec& spec, const Shape& shape);

/// The value in `named` for one input. Only an optional input may be left out.
DatumRef input_named(const GraphDef& graph, const TensorSpec& spec,
                     const std::map<std::string, Datum>& named);
std::vector<Datum> in_declared_order(const GraphDef& graph, const std::map<std::string, Datum>& named);

/// Checks one input. If its type differs harmlessly or it is misaligned, gives a copy to use in its place.
std::optional<Datum> conform_input(const GraphDef& graph, const TensorSpec& spec, DatumRef input);
/// The same for all inputs, in place.
void conform_inputs(const GraphDef& graph, std::vector<Datum>& inputs);

/// Tensors with the right types and shapes but no contents, which is enough to compile for. Sequences
/// and maps are empty, and strings are ids. The variables follow the inputs.
std::vector<Datum> placeholders(const GraphDef& graph, const std::map<std::string, Shape>& shapes);

/// Whether the float type `to` holds `value`, apart from rounding.
bool is_in_range(double value, DType to);
/// A copy on the host. It refuses to change a value, other than by rounding from float64 to a float. `role`
/// and `taker` are for that message: "<role> is int64, but <taker> takes int32...".
Tensor converted_harmlessly(const Tensor& tensor, DType to, std::string_view role, std::string_view taker);
bool is_aligned(const Tensor& tensor);

/// `"ids" [2, 8], "mask" [2, 9]`, and a hint if one name stands for two sizes.
std::string describe_sizes(const GraphDef& graph, std::span<const Datum> inputs);
/// Throws an InputError that puts `error` down to the shapes of `inputs`.
[[noreturn]] void fail_on_shapes(const GraphDef& graph, std::span<const Datum> inputs,
                                 const ShapeError& error);

}  // namespace hr
