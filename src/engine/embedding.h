// What the Python package needs of a model besides its public interface.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/model.h"

namespace hr {

/// Unlike a Graph that is made from the bytes, it accepts what is unsupported outside the chosen outputs.
Model open_model_bytes(std::string_view bytes, const ModelOptions& options);

/// What an ONNX file says about itself.
struct ModelDetails {
  std::string producer, domain, description, graph_name, graph_description;
  int64_t version, ir_version;
  /// The weights that a run may replace.
  std::vector<TensorSpec> overridable;
};
ModelDetails details_of(const Model& model);

}  // namespace hr
