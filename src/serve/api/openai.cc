// The routes of OpenAI's API, and its embeddings.
#include <boost/beast/core/detail/base64.hpp>

#include <algorithm>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "serve/api/json_body.h"
#include "serve/api/openai_answers.h"
#include "serve/api/route.h"
#include "serve/exchange/limits.h"

namespace hr::serve {
namespace {

bool may_embed(const Endpoint& endpoint) {
  return endpoint.kind == Endpoint::Kind::kPipeline && endpoint.inputs.size() == 1 &&
         endpoint.outputs.size() == 1 && !endpoint.inputs[0].is_declared;
}

bool may_complete(const Endpoint& endpoint) { return endpoint.kind == Endpoint::Kind::kLanguageModel; }

// As in llama-server, a request may leave out the name if there is no choice.
Endpoint& named_endpoint(const Catalogue& catalogue, const Json& request, bool (*fits)(const Endpoint&),
                         std::string_view role) {
  const auto name = request.find("model");
  if (name != request.end() && name->is_string()) {
    Endpoint& endpoint = catalogue.at(name->get<std::string>());
    if (!fits(endpoint)) fail<InputError>(quote(endpoint.name), " is not ", role);
    return endpoint;
  }
  const auto is_fitting = [&](const auto& endpoint) { return fits(*endpoint); };
  if (name != request.end() || std::ranges::count_if(catalogue.all(), is_fitting) != 1)
    fail<InputError>(R"("model" must name )", role);
  return **std::ranges::find_if(catalogue.all(), is_fitting);
}

void complete(const Catalogue& catalogue, const ExchangePointer& exchange, bool is_chat) {
  const JsonBody body(exchange->take_body());
  auto& endpoint = static_cast<LanguageEndpoint&>(
      named_endpoint(catalogue, body.json(), may_complete, "a language model"));
  exchange->join_queue(endpoint.ledger, endpoint.name);
  CompletionRequest request = read_completion_request(body.json(), is_chat);
  request.job.read = [writer = CompletionWriter(request, endpoint.name),
                      &exchange = *exchange](const auto& answers) { writer.write(answers, exchange); };
  endpoint.generate(exchange, std::move(request.job));
}

struct EmbeddingForm {
  bool is_base64;
  std::optional<int64_t> dimensions;
};

Texts read_texts_to_embed(const JsonObject& request) {
  const Json* input = request.find("input");
  const bool is_list = input != nullptr && input->is_array();
  if (is_list && !std::all_of(input->begin(), input->end(), std::mem_fn(&Json::is_string)))
    fail<InputError>(R"("input" must be text, because the pipeline has a tokenizer of its own)");
  if (is_list && std::cmp_greater(input->size(), kMaxTexts))
    refuse(Status::kTooLarge, "there are ", input->size(), " texts, but the most is ", kMaxTexts);
  Texts texts = {.items = request.texts("input")};
  if (texts.items.empty()) fail<InputError>(R"("input" must be a text, or a list of at least one)");
  texts.shape = {std::ssize(texts.items)};
  return texts;
}

// float32 [texts, size]
Tensor vectors_in(const std::optional<Array>& output, const Endpoint& endpoint) {
  const Tensor* tensor = output ? std::get_if<Tensor>(&*output) : nullptr;
  const bool has_vectors = tensor != nullptr && tensor->shape().size() > 1 &&
                           tensor->shape().front() * tensor->shape().back() == tensor->size();
  if (!has_vectors) fail<InputError>(quote(endpoint.name), " does not give one vector for each text");
  return convert(*tensor, DType::kFloat32).reshaped({tensor->shape().front(), tensor->shape().back()});
}

void append_embedding(std::string& text, std::span<const float> vector, bool is_base64) {
  namespace base64 = boost::beast::detail::base64;
  if (!is_base64)
    return append_json(text, Tensor::view(DType::kFloat32, {std::ssize(vector)}, vector.data()));
  std::string encoded(base64::encoded_size(vector.size_bytes()), '\0');
  base64::encode(encoded.data(), vector.data(), vector.size_bytes());
  text += join("\"", encoded, "\"");
}

Response write_embeddings(const Tensor& vectors, const Endpoint& endpoint, bool is_base64) {
  const int64_t size = vectors.shape()[1];
  std::string text = R"({"object":"list","data":[)";
  for (int64_t index = 0; index < vectors.shape()[0]; ++index) {
    text += join(index > 0 ? "," : "", R"({"object":"embedding","index":)", index, R"(,"embedding":)");
    append_embedding(text, vectors.values<float>().subspan(index * size, size), is_base64);
    text += '}';
  }
  // The tokens are the pipeline's own affair, but clients need these fields.
  text += join(R"(],"model":)", to_text(endpoint.name), R"(,"usage":{"prompt_tokens":0,"total_tokens":0}})");
  return {.body = std::move(text)};
}

void embed(const Catalogue& catalogue, const ExchangePointer& exchange) {
  const JsonBody body(exchange->take_body());
  auto& endpoint = static_cast<TensorEndpoint&>(
      named_endpoint(catalogue, body.json(), may_embed, "a pipeline from one text to one vector"));
  exchange->join_queue(endpoint.ledger, endpoint.name);
  const JsonObject request(body.json(), {"input", "model", "encoding_format", "dimensions", "user"});
  const std::string format = request.text("encoding_format").value_or("float");
  if (format != "float" && format != "base64")
    fail<InputError>(R"("encoding_format" is )", quote(format), R"(, but must be "float" or "base64")");
  const EmbeddingForm form = {format == "base64", request.integer("dimensions")};

  const auto on_outputs = [&endpoint, &exchange = *exchange, form](const TensorEndpoint::Outputs& outputs) {
    const Tensor vectors = vectors_in(outputs[0], endpoint);
    const int64_t size = vectors.shape()[1];
    if (form.dimensions.value_or(size) != size)
      fail<InputError>(R"("dimensions" is )", *form.dimensions, ", but the vectors have ", size,
                       "; leave it out");
    exchange.encode(form.is_base64 ? vectors.byte_size() * 4 / 3 : json_size(vectors),
                    [=, &endpoint] { return write_embeddings(vectors, endpoint, form.is_base64); });
  };
  std::vector<Array> inputs;
  inputs.emplace_back(read_texts_to_embed(request));
  endpoint.infer(exchange, std::move(inputs), /*timeout=*/std::nullopt, on_outputs);
}

Json model_card(const Endpoint& endpoint) {
  static const int64_t kCreated = unix_time();
  return {{"id", endpoint.name}, {"object", "model"}, {"created", kCreated}, {"owned_by", "headrace"}};
}

// Language models come first, because many clients take the first.
Response list_models(const Catalogue& catalogue) {
  Json cards = Json::array();
  for (const auto fits : {may_complete, may_embed}) {
    for (const auto& endpoint : catalogue.all()) {
      if (fits(*endpoint) && catalogue.find(endpoint->name) == endpoint.get())
        cards.push_back(model_card(*endpoint));
    }
  }
  return json_response({{"object", "list"}, {"data", cards}});
}

}  // namespace

std::optional<Route> find_openai_route(const Catalogue& catalogue, std::string_view path) {
  constexpr std::string_view kModels = "/v1/models/";
  if (path == "/v1/chat/completions" || path == "/v1/completions") {
    const bool is_chat = path == "/v1/chat/completions";
    return Route{Route::Kind::kWork, "POST", [&catalogue, is_chat](const ExchangePointer& exchange) {
                   complete(catalogue, exchange, is_chat);
                 }};
  }
  if (path == "/v1/embeddings")
    return Route{Route::Kind::kWork, "POST",
                 [&](const ExchangePointer& exchange) { embed(catalogue, exchange); }};
  if (path == "/v1/models") return query_route([&](Exchange&) { return list_models(catalogue); });
  if (!path.starts_with(kModels)) return std::nullopt;
  const Endpoint& endpoint = catalogue.at(path.substr(kModels.size()));
  return query_route([&](Exchange&) { return json_response(model_card(endpoint)); });
}

}  // namespace hr::serve
