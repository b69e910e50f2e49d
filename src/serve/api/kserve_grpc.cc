// The methods of the Open Inference Protocol over gRPC. Their answers are those over HTTP, as protobuf.
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/fail.h"
#include "formats/proto_reader.h"
#include "serve/api/descriptions.h"
#include "serve/api/grpc_inference.h"
#include "serve/api/route.h"

namespace hr::serve {
namespace {

// A message's fields that are written, under their names in the JSON.
struct ProtoField {
  std::string_view name;
  uint32_t number;
  /// Those of its own message, if it is one.
  std::span<const ProtoField> fields = {};
};

constexpr ProtoField kServerFields[] = {{"name", 1}, {"version", 2}, {"extensions", 3}};
constexpr ProtoField kPortFields[] = {{"name", 1}, {"datatype", 2}, {"shape", 3}};
constexpr ProtoField kModelFields[] = {
    {"name", 1}, {"versions", 2}, {"platform", 3}, {"inputs", 4, kPortFields}, {"outputs", 5, kPortFields}};
constexpr ProtoField kInputConfigFields[] = {{"name", 1}, {"data_type", 2}, {"dims", 4}};
constexpr ProtoField kOutputConfigFields[] = {{"name", 1}, {"data_type", 2}, {"dims", 3}};
constexpr ProtoField kConfigFields[] = {{"name", 1},
                                        {"platform", 2},
                                        {"max_batch_size", 4},
                                        {"input", 5, kInputConfigFields},
                                        {"output", 6, kOutputConfigFields},
                                        {"dynamic_batching", 11},
                                        {"backend", 17}};
constexpr ProtoField kConfigAnswerFields[] = {{"config", 1, kConfigFields}};
constexpr ProtoField kIndexFields[] = {{"name", 1}, {"version", 2}, {"state", 3}};
constexpr ProtoField kRepositoryFields[] = {{"models", 1, kIndexFields}};
constexpr ProtoField kDurationFields[] = {{"count", 1}, {"ns", 2}};
constexpr ProtoField kOutcomeFields[] = {{"success", 1, kDurationFields}, {"fail", 2, kDurationFields}};
constexpr ProtoField kModelStatisticsFields[] = {{"name", 1},
                                                 {"version", 2},
                                                 {"inference_count", 4},
                                                 {"execution_count", 5},
                                                 {"inference_stats", 6, kOutcomeFields}};
constexpr ProtoField kStatisticsFields[] = {{"model_stats", 1, kModelStatisticsFields}};
constexpr ProtoField kFlagFields[] = {{"flag", 1}};

// In the order of Triton's enum, from 1.
constexpr std::array<std::string_view, 14> kConfigTypes = {
    "TYPE_BOOL",  "TYPE_UINT8", "TYPE_UINT16", "TYPE_UINT32", "TYPE_UINT64", "TYPE_INT8",   "TYPE_INT16",
    "TYPE_INT32", "TYPE_INT64", "TYPE_FP16",   "TYPE_FP32",   "TYPE_FP64",   "TYPE_STRING", "TYPE_BF16"};

std::string to_protobuf(const Json& json, std::span<const ProtoField> fields);

void write_field(protozero::pbf_writer& writer, const ProtoField& field, const Json& value) {
  if (value.is_array()) {
    for (const Json& item : value) write_field(writer, field, item);
  } else if (value.is_object()) {
    writer.add_message(field.number, to_protobuf(value, field.fields));
  } else if (field.name == "data_type") {
    writer.add_int64(field.number,
                     std::ranges::find(kConfigTypes, value.get<std::string>()) - kConfigTypes.begin() + 1);
  } else if (value.is_string()) {
    writer.add_string(field.number, printable(value.get<std::string>()));
  } else {
    writer.add_int64(field.number, value.get<int64_t>());
  }
}

std::string to_protobuf(const Json& json, std::span<const ProtoField> fields) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const ProtoField& field : fields) {
    if (const auto value = json.find(field.name); value != json.end()) write_field(writer, field, *value);
  }
  return message;
}

// Every question about a model starts with these two.
struct ModelQuestion {
  explicit ModelQuestion(Exchange& exchange) {
    const std::string message = exchange.take_body();
    for (ProtoReader reader(message); reader.next();) {
      if (reader.field() == 1) name = reader.string();
      if (reader.field() == 2) version = reader.string();
    }
  }

  std::string name, version;
};

Route proto_query(std::span<const ProtoField> fields, std::function<Json(Exchange&)> describe,
                  Route::Kind kind = Route::Kind::kQuery) {
  const auto answer = [=](Exchange& exchange) {
    return Response{.body = to_protobuf(describe(exchange), fields)};
  };
  return query_route(answer, kind, "POST");
}

Json flag_of(bool is_set) { return {{"flag", is_set ? 1 : 0}}; }

std::optional<Route> find_health_method(std::string_view path) {
  const auto health = [](std::function<Json(Exchange&)> describe) {
    return proto_query(kFlagFields, std::move(describe), Route::Kind::kHealth);
  };
  if (path == "/inference.GRPCInferenceService/ServerLive")
    return health([](Exchange&) { return flag_of(true); });
  if (path == "/inference.GRPCInferenceService/ServerReady")
    return health([](Exchange& exchange) { return flag_of(!exchange.commons().is_stopping); });
  // gRPC's own, which Kubernetes asks.
  enum ServingStatus { kServing = 1, kNotServing };
  if (path == "/grpc.health.v1.Health/Check")
    return health([](Exchange& exchange) {
      return Json{{"flag", exchange.commons().is_stopping ? kNotServing : kServing}};
    });
  return std::nullopt;
}

std::optional<Route> find_method(const Catalogue& catalogue, std::string_view method) {
  const auto asked_for = [&](Exchange& exchange) -> const Endpoint& {
    const ModelQuestion question(exchange);
    return catalogue.at(question.name, question.version);
  };
  if (method == "ModelInfer" || method == "ModelStreamInfer")
    return Route{Route::Kind::kWork, "POST",
                 [&](const ExchangePointer& exchange) { infer_over_grpc(catalogue, exchange); }};
  if (method == "ServerMetadata")
    return proto_query(kServerFields, [](Exchange&) { return describe_server(); });
  if (method == "ModelMetadata")
    return proto_query(kModelFields, [&, asked_for](Exchange& exchange) {
      return describe_model(catalogue, asked_for(exchange));
    });
  if (method == "ModelConfig") {
    return proto_query(kConfigAnswerFields, [asked_for](Exchange& exchange) {
      return Json{{"config", describe_config(asked_for(exchange))}};
    });
  }
  if (method == "RepositoryIndex")
    return proto_query(kRepositoryFields, [&](Exchange&) {
      return Json{{"models", describe_repository(catalogue)}};
    });
  if (method == "ModelReady") {
    return proto_query(kFlagFields, [&](Exchange& exchange) {
      const ModelQuestion question(exchange);
      const Endpoint* endpoint = catalogue.find(question.name, question.version);
      return flag_of(endpoint != nullptr && endpoint->is_ready() && !exchange.commons().is_stopping);
    });
  }
  if (method == "ModelStatistics") {
    return proto_query(kStatisticsFields, [&](Exchange& exchange) {
      const ModelQuestion question(exchange);
      return describe_statistics(
          catalogue, question.name.empty() ? nullptr : &catalogue.at(question.name, question.version));
    });
  }
  return std::nullopt;
}

}  // namespace

std::optional<Route> find_grpc_route(const Catalogue& catalogue, std::string_view path) {
  constexpr std::string_view kService = "/inference.GRPCInferenceService/";
  std::optional<Route> route = find_health_method(path);
  if (!route && path.starts_with(kService)) route = find_method(catalogue, path.substr(kService.size()));
  if (!route) return std::nullopt;
  route->handle = [handle = std::move(route->handle)](const ExchangePointer& exchange) {
    try {
      handle(exchange);
    } catch (const protozero::exception& error) {
      fail<InputError>("the message is not valid protobuf: ", error.what());
    }
  };
  return route;
}

}  // namespace hr::serve
