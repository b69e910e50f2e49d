// The Open Inference Protocol's one piece of work, whichever way it came.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "serve/models/endpoint.h"

namespace hr::serve {

struct Inference {
  std::vector<NamedArray> inputs;
  /// All, if there are none.
  std::vector<std::string> outputs;
  Timeout timeout;
  /// Whether an output will be written as JSON, which takes far more room and time.
  std::function<bool(const std::string& output)> is_json = {};
};

/// Takes the request's `timeout`, and refuses those of Triton's parameters that would change the answer. Any
/// other is the client's own, as it is to Triton's ONNX back end.
void read_request_parameter(const std::string& name, const Json& value, Inference& inference);
void check_tensor_parameter(std::string_view name);
void check_tensor_count(size_t count);

/// `encode` gets the chosen outputs, in the order asked for and without those that were skipped.
void run_inference(Endpoint& endpoint, const ExchangePointer& exchange, Inference inference,
                   std::function<Response(const std::vector<NamedArray>& outputs)> encode);

}  // namespace hr::serve
