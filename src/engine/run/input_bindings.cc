#include "engine/run/input_bindings.h"

#include <algorithm>

#include "base/fail.h"
#include "engine/inputs.h"

namespace hr {

InputBindings::InputBindings(const GraphDef& graph, const LoadOptions& options)
    : graph_(graph), frozen_(graph.inputs.size()), is_host_input_(graph.inputs.size()) {
  for (const auto& [name, tensor] : options.frozen_inputs) freeze(name, tensor);
  for (const std::string& name : options.host_inputs) {
    const size_t input = index_of(name);
    if (frozen_[input]) fail<InputError>("input ", quote(name), " cannot be both frozen and a host input");
    is_host_input_[input] = true;
  }
}

size_t InputBindings::index_of(const std::string& name) const {
  check_input_name(graph_, name);
  return std::ranges::find(graph_.inputs, name, &TensorSpec::name) - graph_.inputs.begin();
}

void InputBindings::freeze(const std::string& name, const Tensor& tensor) {
  const size_t input = index_of(name);
  const TensorSpec& spec = graph_.inputs[input];
  if (spec.is_sequence || spec.key_dtype || tensor.dtype() != spec.dtype || !is_aligned(tensor)) {
    fail<InputError>("frozen input ", quote(name), " is read in place, so it must be an aligned ",
                     describe(spec), ", but it is ", tensor.dtype());
  }
  check_input_shape(spec, tensor.shape());
  frozen_[input] = tensor;
  frozen_names_.push_back(name);
}

}  // namespace hr
