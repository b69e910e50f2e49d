// Checking what a caller gives against what a model declares.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph_def.h"
#include "headrace/tensor.h"

namespace hr {

/// Throws InputError if a name is not an input of `graph`.
void check_input_name(const GraphDef& graph, const std::string& name);
void check_input_shape(const TensorSpec& spec, const Shape& shape);
/// Whether `shape` has another batch than the one declared, and the input allows that.
bool is_other_batch(const GraphDef& graph, const TensorSpec& spec, const Shape& shape);

/// An optional input may be left out.
std::vector<Datum> in_declared_order(const GraphDef& graph, const std::map<std::string, Datum>& named);
/// Throws InputError if the inputs do not fit. Converts those whose type differs harmlessly.
void conform_inputs(const GraphDef& graph, std::vector<Datum>& inputs);
/// Tensors with the right types and shapes but no contents, which is enough to compile for. Sequences
/// are empty. The variables follow the inputs.
std::vector<Datum> placeholders(const GraphDef& graph, const std::map<std::string, Shape>& shapes);

/// Whether the float type `to` holds `value`, apart from rounding.
bool is_in_range(double value, DType to);
/// A copy. Throws InputError if a value would change, other than by rounding from float64 to a float.
Tensor converted_harmlessly(const Tensor& tensor, DType to, std::string_view role, std::string_view taker);
bool is_aligned(const Tensor& tensor);

/// Whether the caller chooses any size.
bool has_open_sizes(const TensorSpec& spec);
/// `"ids" [2, 8], "mask" [2, 9]`, and a hint if one name stands for two sizes.
std::string describe_sizes(const GraphDef& graph, std::span<const Datum> inputs);

}  // namespace hr
