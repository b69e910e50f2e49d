// summary_*.json: the figures of a profile that are worth keeping and comparing.
#include <algorithm>
#include <cerrno>

#include "base/fail.h"
#include "base/file.h"
#include "profile/outputs.h"

namespace hr::profile {
namespace {

constexpr int kSummaryFormatVersion = 1;

void add_latency(Json& list, const std::string& name, const Durations& times) {
  if (times.count() == 0) return;
  list.push_back({{"name", name},
                  {"count", times.count()},
                  {"total_us", microseconds(times.total())},
                  {"p50_us", times.percentile(50)},
                  {"p90_us", times.percentile(90)},
                  {"p99_us", times.percentile(99)},
                  {"max_us", times.percentile(100)}});
}

Json operator_json(const Analysis& analysis, const KernelStats& stats) {
  const trace::StepInfo& step = stats.step();
  const bool is_counted = has_shapes(step);
  return {{"model", analysis.model_name(stats.model())},
          {"name", joined(step.names)},
          {"type", step.type},
          {"kernel", step.kernel},
          {"on_gpu", step.device_peak.has_value()},
          {"output", analysis.options.shapes && is_counted ? Json(shapes_of(step.outputs)) : Json()},
          {"calls", stats.times.count()},
          {"total_us", microseconds(stats.times.total())},
          {"mean_us", stats.times.mean()},
          {"warm_up_us", microseconds(stats.warm_up)},
          {"with_warm_up_us", microseconds(stats.total)},
          {"flops", is_counted ? Json(stats.flops) : Json()},
          {"bytes", is_counted ? Json(stats.bytes) : Json()},
          {"of_peak", is_counted ? Json(share(stats.at_peak, stats.times.total())) : Json()}};
}

// Also adds the flow's rows to `latencies`, with `prefix` in front of their names.
Json flow_json(const FlowProfile& flow, const std::string& prefix, Json& latencies) {
  Json nodes = Json::array();
  Json queues = Json::array();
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
                      {"mean_depth", share(flow.queues[i].waits.total(), flow.end - flow.start)},
                      {"p50_us", flow.queues[i].waits.percentile(50)}});
    add_latency(latencies, join(prefix, "wait for ", info.name), flow.queues[i].waits);
  }
  return {{"messages", flow.latencies.count()},
          {"duration_us", microseconds(flow.end - flow.start)},
          {"nodes", nodes},
          {"queues", queues},
          {"source_load", flow.source_load},
          {"reader_load", flow.reader_load}};
}

// Null if no kernel ran, since the peaks are then not measured.
Json cpu_peak_json(const cpu::Peak& peak) {
  if (peak.threads == 0) return nullptr;
  return {{"gflops", peak.flops_per_second / 1e9},
          {"gigabytes_per_second", peak.bytes_per_second / 1e9},
          {"threads", peak.threads}};
}

Json gpu_peak_json(const Analysis& analysis) {
  for (const KernelStats& stats : analysis.operators) {
    if (const std::optional<trace::Peak>& peak = stats.step().device_peak)
      return {{"gflops", peak->flops_per_second / 1e9},
              {"gigabytes_per_second", peak->bytes_per_second / 1e9}};
  }
  return nullptr;
}

// The names end in their time, so the greatest is the newest.
std::filesystem::path newest_summary_in(const std::filesystem::path& folder) {
  std::filesystem::path newest;
  std::error_code error;
  std::filesystem::directory_iterator file(folder, error);
  for (; file != std::filesystem::end(file); file.increment(error)) {
    if (file->path().filename().native().starts_with("summary_") && file->path().extension() == ".json")
      newest = std::max(newest, file->path());
  }
  if (newest.empty())
    fail<InputError>(quote(folder.native()), " holds no summary_*.json, so it is not a profile's folder");
  return newest;
}

}  // namespace

Json summary_of(const Analysis& analysis) {
  Json latencies = Json::array();
  Json operators = Json::array();
  Json flows = Json::array();
  for (const auto& [subject, flow] : analysis.flows) {
    const std::string prefix = analysis.flows.size() > 1 ? join("flow ", flows.size() + 1, ": ") : "";
    flows.push_back(flow_json(flow, prefix, latencies));
  }
  for (const auto& [subject, model] : analysis.models)
    add_latency(latencies, join("run of ", model.name), model.steady_runs);
  for (const KernelStats& stats : analysis.operators) operators.push_back(operator_json(analysis, stats));
  return {{"format_version", kSummaryFormatVersion},
          {"program", program_invocation_short_name},
          {"duration_us", analysis.at(analysis.recording.end)},
          {"lost_events", analysis.recording.lost},
          {"findings", findings_of(analysis)},
          {"notes", notes_of(analysis)},
          {"peak", cpu_peak_json(analysis.peak)},
          {"gpu_peak", gpu_peak_json(analysis)},
          {"latencies", latencies},
          {"flows", flows},
          {"operators", operators}};
}

Json read_summary(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path newest =
      std::filesystem::is_directory(path, ignored) ? newest_summary_in(path) : path;
  const FileBytes file(newest);
  try {
    Json summary = parse_json(file.bytes());
    if (!summary.contains("format_version")) fail<InputError>("it is not a profile's summary");
    if (summary["format_version"] != kSummaryFormatVersion)
      fail<InputError>("it has format version ", printable(to_text(summary["format_version"])),
                       ", but this Headrace reads version ", kSummaryFormatVersion);
    return summary;
  } catch (const InputError&) {
    rethrow_at(quote(newest.native()));
  }
}

}  // namespace hr::profile
