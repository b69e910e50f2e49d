// Puts the results of a request's messages together, as one array for each output.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "flow/layout/layout.h"
#include "serve/models/endpoint.h"

namespace hr::serve {

class PipelineAnswer {
 public:
  /// `shape` is that of the request's messages.
  PipelineAnswer(const flow::Layout& layout, const std::vector<Port>& ports, Shape shape, Exchange& exchange);

  /// Throws a Refusal as soon as the answer is too large.
  void add(size_t message, const std::vector<Result>& results);
  /// Throws InputError if the messages' results make no array.
  TensorEndpoint::Outputs take();

 private:
  std::optional<Array> array_of(const std::vector<Result>& results, size_t output);
  std::optional<Array> take_output(size_t output);

  const flow::Layout& layout_;
  const std::vector<Port>& ports_;
  const Shape shape_;
  Exchange& exchange_;
  std::vector<TensorEndpoint::Outputs> by_message_;
  size_t bytes_ = 0;
};

}  // namespace hr::serve
