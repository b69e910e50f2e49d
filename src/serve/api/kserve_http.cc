// The Open Inference Protocol over HTTP.
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "serve/api/descriptions.h"
#include "serve/api/inference.h"
#include "serve/api/json_body.h"
#include "serve/api/route.h"

namespace hr::serve {
namespace {

// How the client wants its answer.
struct AnswerForm {
  bool is_binary(const std::string& output) const {
    const auto own = binary_by_output.find(output);
    return own != binary_by_output.end() ? own->second : is_binary_by_default;
  }

  std::optional<std::string> id;
  bool is_binary_by_default = false;
  std::map<std::string, bool> binary_by_output;
};

const Json& member_of_type(const JsonObject& object, const std::string& key, const Json& empty) {
  const Json* value = object.find(key);
  if (value == nullptr) return empty;
  if (value->type() != empty.type())
    fail<InputError>(quote(key), " is ", json_excerpt(*value), ", but must be ",
                     empty.is_array() ? "a list" : "an object");
  return *value;
}

const Json& list_in(const JsonObject& object, const std::string& key) {
  static const Json& empty = *new Json(Json::array());
  return member_of_type(object, key, empty);
}

const Json& parameters_in(const JsonObject& object) {
  static const Json& empty = *new Json(Json::object());
  return member_of_type(object, "parameters", empty);
}

bool truth_of(const std::string& parameter, const Json& value) {
  if (!value.is_boolean()) fail<InputError>("the parameter ", quote(parameter), " must be true or false");
  return value.get<bool>();
}

std::string required_text(const JsonObject& object, const std::string& key) {
  std::optional<std::string> text = object.text(key);
  if (!text) fail<InputError>("a tensor needs a ", quote(key));
  return std::move(*text);
}

class HttpInferenceReader {
 public:
  explicit HttpInferenceReader(Exchange& exchange)
      : exchange_(exchange), body_(open_body(exchange)), binary_(body_.rest()) {}

  Inference read(AnswerForm& form) {
    static const std::vector<std::string> kKeys = {"inputs",  "id",         "parameters",
                                                   "outputs", "model_name", "model_version"};
    const JsonObject request(body_.json(), kKeys);
    Inference inference;
    form.id = request.text("id");
    for (const auto& [name, value] : parameters_in(request).items()) {
      read_request_parameter(name, value, inference);
      if (name == "binary_data_output") form.is_binary_by_default = truth_of(name, value);
    }
    if (request.find("inputs") == nullptr) fail<InputError>(R"(the request needs "inputs")");
    check_tensor_count(list_in(request, "inputs").size() + list_in(request, "outputs").size());
    for (const Json& input : list_in(request, "inputs")) inference.inputs.push_back(read_input(input));
    if (!binary_.empty())
      fail<InputError>("the body has ", count_of(binary_.size(), "byte"), " after its last tensor");
    for (const Json& output : list_in(request, "outputs"))
      inference.outputs.push_back(read_output(output, form));
    return inference;
  }

 private:
  static JsonBody open_body(Exchange& exchange) {
    std::string body = exchange.take_body();
    const std::optional<std::string>& header = exchange.request().json_length;
    const std::optional<size_t> length = header ? parse_number<size_t>(*header) : body.size();
    if (!length || *length > body.size())
      fail<InputError>("Inference-Header-Content-Length is ", quote(*header), ", but the body has ",
                       body.size(), " bytes");
    return {std::move(body), *length, /*has_tensors=*/true};
  }

  NamedArray read_input(const Json& json) {
    static const std::vector<std::string> kKeys = {"name", "shape", "datatype", "data", "parameters"};
    const JsonObject input(json, kKeys);
    const std::string name = required_text(input, "name");
    try {
      return {name, read_array(input)};
    } catch (const InputError&) {
      rethrow_at(join("input ", quote(name)));
    }
  }

  Array read_array(const JsonObject& input) {
    const std::string datatype = required_text(input, "datatype");
    if (input.find("shape") == nullptr) fail<InputError>(R"(a tensor needs a "shape")");
    Shape shape;
    for (const Json& size : list_in(input, "shape")) shape.push_back(whole_number(size));
    std::optional<int64_t> binary_bytes;
    for (const auto& [name, value] : parameters_in(input).items()) {
      check_tensor_parameter(name);
      if (name == "binary_data_size") binary_bytes = whole_number(value);
    }
    const Json* data = input.find("data");
    if ((data != nullptr) == binary_bytes.has_value())
      fail<InputError>(R"(a tensor needs either "data" or the parameter "binary_data_size")");
    if (data != nullptr) return body_.read_array(*data, datatype, shape, exchange_);

    if (*binary_bytes < 0 || std::cmp_greater(*binary_bytes, binary_.size()))
      fail<InputError>("its binary_data_size is ", *binary_bytes, ", but the body has ", binary_.size(),
                       " bytes left");
    const std::string_view bytes = binary_.substr(0, *binary_bytes);
    binary_.remove_prefix(bytes.size());
    return array_from_binary(datatype, shape, bytes, exchange_);
  }

  static std::string read_output(const Json& json, AnswerForm& form) {
    const JsonObject output(json, {"name", "parameters"});
    std::string name = required_text(output, "name");
    for (const auto& [parameter, value] : parameters_in(output).items()) {
      check_tensor_parameter(parameter);
      if (parameter == "binary_data") form.binary_by_output[name] = truth_of(parameter, value);
    }
    return name;
  }

  Exchange& exchange_;
  const JsonBody body_;
  /// What no input has taken yet.
  std::string_view binary_;
};

template <class... Parts>
void append_all(std::string& text, const Parts&... parts) {
  (append(text, parts), ...);
}

void append_output(std::string& text, const NamedArray& output, bool is_binary) {
  append_all(text, R"({"name":)", json_string(output.name), R"(,"datatype":")", datatype_of(output.array),
             R"(","shape":)", shape_of(output.array));
  if (is_binary) {
    append_all(text, R"(,"parameters":{"binary_data_size":)", binary_size(output.array), "}}");
    return;
  }
  text += R"(,"data":)";
  append_json(text, output.array);
  text += '}';
}

// It is written as text, because a tree of its numbers would be many times as large and as slow.
Response write_http_answer(const Endpoint& endpoint, const AnswerForm& form,
                           const std::vector<NamedArray>& outputs) {
  Response response;
  std::string& body = response.body;
  body = join(R"({"model_name":)", json_string(endpoint.name), R"(,"model_version":")", endpoint.version,
              R"(",)");
  if (form.id) append_all(body, R"("id":)", json_string(*form.id), ",");
  body += R"("outputs":[)";
  std::vector<const Array*> binary;
  size_t binary_bytes = 0;
  for (const NamedArray& output : outputs) {
    if (&output != outputs.data()) body += ',';
    append_output(body, output, form.is_binary(output.name));
    if (!form.is_binary(output.name)) continue;
    binary.push_back(&output.array);
    binary_bytes += binary_size(output.array);
  }
  body += "]}";
  if (binary.empty()) return response;

  response.content_type = "application/octet-stream";
  response.headers = join("Inference-Header-Content-Length: ", body.size(), "\r\n");
  body.reserve(body.size() + binary_bytes);
  for (const Array* array : binary) append_binary(body, *array);
  return response;
}

void infer_over_http(Endpoint& endpoint, const ExchangePointer& exchange) {
  const auto form = std::make_shared<AnswerForm>();
  Inference inference = HttpInferenceReader(*exchange).read(*form);
  inference.is_json = [form](const std::string& output) { return !form->is_binary(output); };
  run_inference(endpoint, exchange, std::move(inference),
                [&endpoint, form](const std::vector<NamedArray>& outputs) {
                  return write_http_answer(endpoint, *form, outputs);
                });
}

// NAME or NAME/versions/VERSION. A name may have slashes of its own.
Endpoint& endpoint_at(const Catalogue& catalogue, std::string_view place) {
  constexpr std::string_view kVersions = "/versions/";
  const size_t versions = place.rfind(kVersions);
  if (versions == std::string_view::npos) return catalogue.at(place);
  return catalogue.at(place.substr(0, versions), place.substr(versions + kVersions.size()));
}

Response readiness(const Exchange& exchange) {
  if (exchange.commons().is_stopping) refuse(Status::kUnavailable, "the server is stopping");
  return json_response({{"ready", true}});
}

Route find_model_route(const Catalogue& catalogue, std::string_view rest) {
  if (rest == "stats" && catalogue.find(rest) == nullptr)
    return query_route([&](Exchange&) { return json_response(describe_statistics(catalogue, nullptr)); });
  const size_t slash = catalogue.find(rest) != nullptr ? std::string_view::npos : rest.rfind('/');
  const std::string_view action = slash != std::string_view::npos ? rest.substr(slash + 1) : "";
  const bool is_action = action == "infer" || action == "ready" || action == "config" || action == "stats";
  Endpoint& endpoint = endpoint_at(catalogue, is_action ? rest.substr(0, slash) : rest);
  if (action == "infer") {
    const auto handle = [&](const ExchangePointer& exchange) { infer_over_http(endpoint, exchange); };
    return {Route::Kind::kWork, "POST", handle, &endpoint};
  }
  if (action == "ready") {
    return query_route([&](Exchange& exchange) {
      if (!endpoint.is_ready())
        refuse(Status::kUnavailable, "the pipeline ", quote(endpoint.name), " has been closed");
      return readiness(exchange);
    });
  }
  if (action == "config")
    return query_route([&](Exchange&) { return json_response(describe_config(endpoint)); });
  if (action == "stats")
    return query_route([&](Exchange&) { return json_response(describe_statistics(catalogue, &endpoint)); });
  return query_route([&](Exchange&) { return json_response(describe_model(catalogue, endpoint)); });
}

}  // namespace

std::optional<Route> find_kserve_route(const Catalogue& catalogue, std::string_view path) {
  constexpr std::string_view kModels = "/v2/models/";
  if (path.starts_with(kModels)) return find_model_route(catalogue, path.substr(kModels.size()));
  if (path == "/v2/health/live")
    return query_route([](Exchange&) { return json_response({{"live", true}}); }, Route::Kind::kHealth);
  // The second is llama-server's.
  if (path == "/v2/health/ready" || path == "/health") return query_route(readiness, Route::Kind::kHealth);
  if (path == "/v2") return query_route([](Exchange&) { return json_response(describe_server()); });
  if (path == "/v2/repository/index")
    return query_route([&](Exchange&) { return json_response(describe_repository(catalogue)); },
                       Route::Kind::kQuery, "POST");
  if (path.starts_with("/v2/systemsharedmemory") || path.starts_with("/v2/cudasharedmemory"))
    refuse(Status::kUnsupported, "shared memory is not supported; send the tensors themselves");
  if (path.starts_with("/v2/repository/"))
    refuse(Status::kUnsupported,
           "models are loaded only as the server starts; start it again with other paths");
  return std::nullopt;
}

}  // namespace hr::serve
