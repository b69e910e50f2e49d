// From a graph of the Graph Engine's operators to one of ONNX's.
#pragma once

#include <string>
#include <vector>

#include "compat/graphs/snapshot.h"
#include "headrace/variable.h"

namespace hr::compat {

/// What a graph says of its inputs.
struct DeclaredInputs {
  std::vector<TensorSpec> specs;
  /// A Data without a description takes one from the first tensors that it gets.
  std::vector<bool> is_described;
};

DeclaredInputs declared_inputs(const Snapshot& graph);
/// Throws InputError if an input has no description.
std::vector<TensorSpec> complete_specs(DeclaredInputs inputs);
/// Throws InputError on an unknown name.
TensorSpec& input_named(std::vector<TensorSpec>& inputs, const std::string& name);
/// `text` is as for `parse_shapes`.
void set_input_shapes(std::vector<TensorSpec>& inputs, const std::string& text);

/// `session_variables` describes the variables that do not describe themselves. Throws ModelError.
GraphDef translate(const Snapshot& graph, std::vector<TensorSpec> inputs,
                   const NamedVariables& session_variables);

}  // namespace hr::compat
