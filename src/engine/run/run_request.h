#pragma once

#include <functional>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "headrace/model.h"

namespace hr {

/// A caller's inputs, by position or by name, without those that are frozen. The span and the map are
/// borrowed for the length of the call.
using RunInputs =
    std::variant<std::span<const Tensor>, std::vector<Datum>, std::reference_wrapper<const NamedData>>;

/// All that a caller says about one run. Every way to run a model fills one in.
struct RunRequest {
  RunInputs inputs;
  /// If given, a tensor for each output to be written into. The run then returns nothing.
  std::optional<std::span<Tensor>> buffers = {};
  /// For each output, whether it stays on the model's device. If this is null or empty, all stay if one of
  /// the caller's inputs is there.
  const std::vector<bool>* stays_on_device = nullptr;
};

/// For the calls in which an empty list of buffers means that the run makes its own outputs.
inline std::optional<std::span<Tensor>> buffers_if_any(std::span<Tensor> buffers) {
  if (buffers.empty()) return std::nullopt;
  return buffers;
}

}  // namespace hr
