// A model of tensors.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "headrace/model.h"
#include "serve/models/endpoint.h"

namespace hr::serve {

/// What a Triton configuration changes.
struct ModelTuning {
  /// A tensor has one shape for clients, and another in the model. Their open sizes correspond in order.
  struct Reshape {
    Shape for_clients, in_model;
  };

  /// At 0, requests are not joined.
  std::optional<int64_t> max_batch = {};
  double batch_delay_ms = 0;
  std::map<std::string, Reshape> input_reshapes = {}, output_reshapes = {};
};

/// Throws ModelError if the protocol cannot carry its inputs or outputs.
std::unique_ptr<Endpoint> make_model_endpoint(std::string name, const Model& model, ModelTuning tuning = {});

}  // namespace hr::serve
