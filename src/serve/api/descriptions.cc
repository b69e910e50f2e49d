#include "serve/api/descriptions.h"

#include <algorithm>
#include <cmath>

namespace hr::serve {
namespace {

Json tensor_metadata(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports)
    list.push_back({{"name", port.name}, {"datatype", port.datatype}, {"shape", port.shape}});
  return list;
}

Json tensor_configs(const std::vector<Port>& ports, bool omits_batch) {
  Json list = Json::array();
  for (const Port& port : ports) {
    const std::string type = join("TYPE_", port.datatype == kBytesType ? "STRING" : port.datatype);
    const Shape dims(port.shape.begin() + (omits_batch ? 1 : 0), port.shape.end());
    list.push_back({{"name", port.name}, {"data_type", type}, {"format", "FORMAT_NONE"}, {"dims", dims}});
  }
  return list;
}

Json duration_of(const Ledger::Tally& tally) {
  return {{"count", tally.count}, {"ns", std::llround(tally.seconds * 1e9)}};
}

}  // namespace

Json describe_server() {
  const std::vector<std::string> extensions = {"binary_tensor_data", "model_configuration", "statistics"};
  return {{"name", "headrace"}, {"version", HEADRACE_VERSION}, {"extensions", extensions}};
}

Json describe_model(const Catalogue& catalogue, const Endpoint& endpoint) {
  std::vector<std::string> versions;
  for (const auto& other : catalogue.all()) {
    if (other->name == endpoint.name) versions.push_back(join(other->version));
  }
  return {{"name", endpoint.name},
          {"versions", versions},
          {"platform", join("headrace ", endpoint.kind_name())},
          {"inputs", tensor_metadata(endpoint.inputs)},
          {"outputs", tensor_metadata(endpoint.outputs)}};
}

Json describe_config(const Endpoint& endpoint) {
  const auto has_batch_axis = [](const Port& port) { return !port.shape.empty() && port.shape[0] < 0; };
  const bool batches = endpoint.max_batch > 0 && std::ranges::all_of(endpoint.inputs, has_batch_axis) &&
                       std::ranges::all_of(endpoint.outputs, has_batch_axis);
  Json config = {{"name", endpoint.name},
                 {"platform", join("headrace ", endpoint.kind_name())},
                 {"backend", "headrace"},
                 {"max_batch_size", batches ? endpoint.max_batch : 0},
                 {"input", tensor_configs(endpoint.inputs, batches)},
                 {"output", tensor_configs(endpoint.outputs, batches)}};
  if (batches) config["dynamic_batching"] = Json::object();
  return config;
}

Json describe_repository(const Catalogue& catalogue) {
  Json models = Json::array();
  for (const auto& endpoint : catalogue.all())
    models.push_back({{"name", endpoint->name},
                      {"version", join(endpoint->version)},
                      {"state", endpoint->is_ready() ? "READY" : "UNAVAILABLE"}});
  return models;
}

Json describe_statistics(const Catalogue& catalogue, const Endpoint* only) {
  Json models = Json::array();
  for (const auto& endpoint : catalogue.all()) {
    if (only != nullptr && endpoint.get() != only) continue;
    const Activity activity = endpoint->activity();
    const Ledger& ledger = endpoint->ledger;
    // A pipeline's nodes each have counts of their own.
    const bool is_pipeline = endpoint->kind == Endpoint::Kind::kPipeline;
    models.push_back({{"name", endpoint->name},
                      {"version", join(endpoint->version)},
                      {"inference_count", is_pipeline ? ledger.answered.count : activity.messages},
                      {"execution_count", is_pipeline ? ledger.answered.count : activity.runs},
                      {"inference_stats",
                       {{"success", duration_of(ledger.answered)}, {"fail", duration_of(ledger.failed)}}}});
  }
  return {{"model_stats", models}};
}

}  // namespace hr::serve
