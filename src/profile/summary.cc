// summary_*.json: the figures of a profile that are worth keeping and comparing.
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "profile/outputs.h"

namespace hr::profile {
namespace {

constexpr int kFormatVersion = 1;

void add_latency(Json& list, const std::string& name, const Durations& times) {
  if (times.count() > 0)
    list.push_back({{"name", name},
                    {"count", times.count()},
                    {"p50_us", times.percentile(50)},
                    {"p90_us", times.percentile(90)},
                    {"p99_us", times.percentile(99)},
                    {"max_us", times.percentile(100)}});
}

Json operator_json(const Analysis& analysis, const Operator& sum) {
  const trace::StepInfo& step = *sum.first->step;
  const bool is_counted = !step.outputs.empty();
  return {{"model", analysis.model_name(sum.first->plan->model)},
          {"name", joined(step.names)},
          {"type", step.type},
          {"kernel", step.kernel},
          {"on_gpu", step.device_peak.has_value()},
          {"output", analysis.options.shapes && is_counted ? Json(shapes_of(step.outputs)) : Json()},
          {"calls", sum.times.count()},
          {"total_us", microseconds(sum.times.total())},
          {"mean_us", sum.times.mean()},
          {"warm_up_us", microseconds(sum.warm_up)},
          {"flops", is_counted ? Json(sum.flops) : Json()},
          {"bytes", is_counted ? Json(sum.bytes) : Json()},
          {"of_peak", is_counted ? Json(share(sum.at_best, sum.times.total())) : Json()}};
}

Json flow_json(const Flow& flow, const std::string& prefix, Json& latencies) {
  Json nodes = Json::array(), queues = Json::array();
  add_latency(latencies, prefix + "message, from feed to fetch", flow.latencies);
  for (size_t i = 0; i < flow.nodes.size(); ++i) {
    const trace::FlowInfo::Node& info = flow.info->nodes[i];
    nodes.push_back({{"name", info.name},
                     {"task", info.task},
                     {"load", flow.nodes[i].busy.count() > 0 ? Json(flow.nodes[i].load) : Json()}});
    add_latency(latencies, join(prefix, "call of ", info.name), flow.nodes[i].busy);
  }
  for (size_t i = 0; i < flow.queues.size(); ++i) {
    const trace::FlowInfo::Queue& info = flow.info->queues[i];
    queues.push_back({{"name", info.name},
                      {"writer", info.writer},
                      {"reader", info.reader},
                      {"capacity", info.capacity},
                      {"high_water", flow.queues[i].high_water},
                      {"p50_us", flow.queues[i].waits.percentile(50)}});
    add_latency(latencies, join(prefix, "wait for ", info.name), flow.queues[i].waits);
  }
  return {{"nodes", nodes},
          {"queues", queues},
          {"source_load", flow.source_load},
          {"reader_load", flow.reader_load}};
}

// Rows are paired by their names, and `weight` says what a change in `figure` is worth.
Json changes(const Json& before, const Json& after, const char* figure, const char* weight,
             const std::function<std::string(const Json&)>& name_of) {
  std::map<std::string, Json> rows;
  for (const auto& [side, list] : {std::pair("before_us", &before), std::pair("after_us", &after)}) {
    for (const Json& item : *list) {
      Json& row =
          rows.try_emplace(name_of(item),
                           Json{{"name", name_of(item)}, {"before_us", nullptr}, {"after_us", nullptr}})
              .first->second;
      row[side] = item.at(figure).get<double>(), row["calls"] = whole_number(item.at(weight));
    }
  }
  std::vector<Json> sorted;
  for (const auto& [name, row] : rows) sorted.push_back(row);
  const auto time = [](const Json& value) { return value.is_null() ? 0.0 : value.get<double>(); };
  std::ranges::stable_sort(sorted, std::greater(), [&](const Json& row) {
    return std::abs(time(row["after_us"]) - time(row["before_us"])) * row["calls"].get<double>();
  });
  return sorted;
}

}  // namespace

Json summary_of(const Analysis& analysis) {
  Json latencies = Json::array(), operators = Json::array(), flows = Json::array();
  for (const auto& [subject, flow] : analysis.flows)
    flows.push_back(
        flow_json(flow, analysis.flows.size() > 1 ? join("flow ", flows.size() + 1, ": ") : "", latencies));
  for (const auto& [subject, model] : analysis.models)
    add_latency(latencies, join("run of ", model.name), model.steady_runs);
  for (const Operator& sum : analysis.operators) operators.push_back(operator_json(analysis, sum));
  const cpu::Peak& peak = analysis.peak;
  Json gpu_peak;
  for (const Operator& sum : analysis.operators) {
    if (const std::optional<trace::Peak>& gpu = sum.first->step->device_peak; gpu && gpu_peak.is_null())
      gpu_peak = {{"gflops", gpu->flops_per_second / 1e9},
                  {"gigabytes_per_second", gpu->bytes_per_second / 1e9}};
  }
  return {{"format_version", kFormatVersion},
          {"program", program_invocation_short_name},
          {"duration_us", analysis.at(analysis.recording.end)},
          {"lost_events", analysis.recording.lost},
          {"findings", findings_of(analysis)},
          {"notes", notes_of(analysis)},
          {"peak", peak.threads == 0 ? Json()
                                     : Json{{"gflops", peak.flops_per_second / 1e9},
                                            {"gigabytes_per_second", peak.bytes_per_second / 1e9},
                                            {"threads", peak.threads}}},
          {"gpu_peak", gpu_peak},
          {"latencies", latencies},
          {"flows", flows},
          {"operators", operators}};
}

Json read_summary(const std::filesystem::path& path) {
  std::filesystem::path newest = path;
  if (std::error_code error; std::filesystem::is_directory(path, error)) {
    for (std::filesystem::directory_iterator file(path, error), end; file != end; file.increment(error)) {
      if (file->path().filename().native().starts_with("summary_") && file->path().extension() == ".json")
        newest = std::max(newest, file->path());
    }
    if (newest == path)
      fail<InputError>(quote(path.native()), " holds no summary_*.json, so it is not a profile's folder");
  }
  const FileBytes file(newest);
  try {
    Json summary = parse_json(file.bytes());
    if (!summary.contains("format_version")) fail<InputError>("it is not a profile's summary");
    if (summary["format_version"] != kFormatVersion)
      fail<InputError>("it has format version ", printable(to_text(summary["format_version"])),
                       ", but this Headrace reads version ", kFormatVersion);
    return summary;
  } catch (const InputError&) {
    rethrow_at(quote(newest.native()));
  }
}

Json compare(const Json& before, const Json& after) try {
  // A model's name often differs between two profiles, and matters only if there are several.
  const auto count_models = [](const Json& summary) {
    std::set<std::string> names;
    for (const Json& item : summary.at("operators")) names.insert(item.at("model").get<std::string>());
    return names.size();
  };
  const bool has_one_model = count_models(before) <= 1 && count_models(after) <= 1;
  const auto latency_name = [&](const Json& item) -> std::string {
    const std::string name = item.at("name");
    return has_one_model && name.starts_with("run of ") ? "run" : name;
  };
  const auto operator_name = [&](const Json& item) {
    return join(has_one_model ? "" : item.at("model").get<std::string>() + ": ",
                item.at("name").get<std::string>(), " [", item.at("kernel").get<std::string>(), "]");
  };
  return {
      {"latencies", changes(before.at("latencies"), after.at("latencies"), "p50_us", "count", latency_name)},
      {"operators",
       changes(before.at("operators"), after.at("operators"), "mean_us", "calls", operator_name)}};
} catch (const Json::exception& error) {
  fail<InputError>("a profile's summary is damaged: ", printable(error.what()));
}

}  // namespace hr::profile
