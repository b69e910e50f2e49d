#include "serve/api/inference.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "serve/api/json_body.h"
#include "serve/exchange/limits.h"

namespace hr::serve {
namespace {

size_t index_of_port(const std::vector<Port>& ports, const std::string& name, std::string_view role) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  fail<InputError>("there is no ", role, " ", quote(name), suggest(name, names));
}

std::vector<Array> in_order_of_ports(const Endpoint& endpoint, std::vector<NamedArray> given) {
  std::vector<std::optional<Array>> placed(endpoint.inputs.size());
  for (NamedArray& input : given) {
    std::optional<Array>& place = placed[index_of_port(endpoint.inputs, input.name, "input")];
    if (place) fail<InputError>("input ", quote(input.name), " is given twice");
    place = std::move(input.array);
  }
  std::vector<Array> arrays;
  for (size_t i = 0; i < placed.size(); ++i) {
    if (!placed[i]) fail<InputError>("input ", quote(endpoint.inputs[i].name), " is missing");
    arrays.push_back(std::move(*placed[i]));
  }
  return arrays;
}

std::vector<size_t> chosen_outputs(const Endpoint& endpoint, const std::vector<std::string>& names) {
  std::vector<size_t> chosen;
  for (const std::string& name : names) {
    const size_t index = index_of_port(endpoint.outputs, name, "output");
    if (std::ranges::count(chosen, index) > 0)
      fail<InputError>("output ", quote(name), " is asked for twice");
    chosen.push_back(index);
  }
  for (size_t index = 0; names.empty() && index < endpoint.outputs.size(); ++index) chosen.push_back(index);
  return chosen;
}

}  // namespace

void read_request_parameter(const std::string& name, const Json& value, Inference& inference) {
  if (name == "sequence_id" && !is_blank(value))
    refuse(Status::kBadRequest, "sequences are not supported; pass their state as inputs and outputs");
  if (name != "timeout") return;
  if (!value.is_number_integer() || value < 0)
    fail<InputError>(R"(the parameter "timeout" is )", json_excerpt(value),
                     ", but must be a count of microseconds");
  if (value > 0) inference.timeout = std::chrono::duration<double, std::micro>(value.get<double>());
}

void check_tensor_parameter(std::string_view name) {
  if (name == "classification" || name.starts_with("shared_memory"))
    fail<InputError>("the parameter ", quote(name), " is not supported; send and ask for the tensor itself");
}

void check_tensor_count(size_t count) {
  if (count > kMaxTensors) refuse(Status::kTooLarge, "the request names more than ", kMaxTensors, " tensors");
}

void run_inference(Endpoint& endpoint, const ExchangePointer& exchange, Inference inference,
                   std::function<Response(const std::vector<NamedArray>& outputs)> encode) {
  if (endpoint.kind == Endpoint::Kind::kLanguageModel)
    fail<InputError>(quote(endpoint.name),
                     " is a language model; use /v1/chat/completions or /v1/completions");
  auto on_outputs = [&endpoint, &exchange = *exchange, chosen = chosen_outputs(endpoint, inference.outputs),
                     is_json = std::move(inference.is_json),
                     encode = std::move(encode)](TensorEndpoint::Outputs all) mutable {
    std::vector<NamedArray> outputs;
    size_t bytes = 0;
    for (const size_t index : chosen) {
      if (!all[index]) continue;
      const std::string& name = endpoint.outputs[index].name;
      bytes += is_json && is_json(name) ? json_size(*all[index]) : binary_size(*all[index]);
      outputs.push_back({name, std::move(*all[index])});
    }
    exchange.encode(bytes,
                    [encode = std::move(encode), outputs = std::move(outputs)] { return encode(outputs); });
  };
  static_cast<TensorEndpoint&>(endpoint).infer(exchange,
                                               in_order_of_ports(endpoint, std::move(inference.inputs)),
                                               inference.timeout, std::move(on_outputs));
}

}  // namespace hr::serve
