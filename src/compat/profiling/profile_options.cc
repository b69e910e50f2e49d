#include "compat/profiling/profile_options.h"

#include <utility>

#include "base/environment.h"
#include "compat/common/config_file.h"
#include "compat/common/parsing.h"
#include "compat/common/status.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

/// Empty unless it is a string.
std::string string_at(const Json& json, const char* key) {
  const auto found = json.find(key);
  return found != json.end() && found->is_string() ? found->get<std::string>() : "";
}

bool is_ascend_only_counter_group(const std::string& group) {
  return group == "MemoryL0" || group == "MemoryUB" || group == "MemoryAccess" ||
         group == "ResourceConflictRatio" || group.starts_with("Custom:");
}

std::string without_unsampled_resources(const std::string& list) {
  std::string kept;
  for (const std::string& resource : split(list, ',')) {
    if (resource == "disk" || resource == "network" || resource == "osrt") {
      warn_once(join("the profiler does not sample ", quote(resource)));
      continue;
    }
    if (!kept.empty()) kept += ",";
    kept += resource;
  }
  return kept;
}

void remove_unsupported_options(Json& json) {
  for (const char* key : profile::kDeviceOptions) json.erase(key);
  if (is_ascend_only_counter_group(string_at(json, "aic_metrics"))) json.erase("aic_metrics");
  for (const char* key : {"host_sys", "host_sys_usage"}) {
    const std::string resources = string_at(json, key);
    if (!resources.empty()) json[key] = without_unsampled_resources(resources);
  }
}

// In the Graph Engine most switches are off unless they are named, and some bring others with them.
profile::Options parse_profile_options(const std::string& text) {
  Json json = without_unknown_keys(parse_json(text), profile::option_names(), option::kProfilingOptions);
  if (!json.is_object()) fail<InputError>("it must be a JSON object");
  remove_unsupported_options(json);
  for (const char* key :
       {"ge_api", "runtime_api", "hccl", "aicpu", "msproftx", "host_sys", "host_sys_usage"}) {
    if (!json.contains(key)) json[key] = "off";
  }
  if (!json.contains("l2") && string_at(json, "aic_metrics") != "L2Cache") json["l2"] = "off";

  profile::Options options = profile::parse_options(to_text(json));
  // Kernels are always recorded, and "task_time" only decides whether they get tables.
  options.kernel_tables = options.kernels;
  options.kernels = true;
  options.queues = options.queues || options.kernel_tables;
  options.calls = options.calls || options.queues;
  if (options.output.empty()) options.output = environment_variable("ASCEND_WORK_PATH");
  if (options.output.empty()) fail<InputError>("it must name a folder as \"output\"");
  return options;
}

}  // namespace

bool start_profile_if_asked(const OptionSet& options) {
  const bool is_by_option = options.get(option::kProfilingMode) == "1";
  if (!is_by_option && !profile::is_asked_by_mode()) return false;
  try {
    const std::string text =
        is_by_option ? options.get(option::kProfilingOptions) : environment_variable("PROFILING_OPTIONS");
    profile::start_in_background(parse_profile_options(text.empty() ? "{}" : text));
    return true;
  } catch (const Error&) {
    rethrow_at(is_by_option ? "option \"ge.exec.profilingOptions\"" : "PROFILING_OPTIONS");
  }
}

std::string profile_options_from_switches(uint64_t switches, ge::ProfilingAicoreMetrics metrics) {
  constexpr uint64_t kTasks = ge::kProfTaskTime | ge::kProfTaskTimeL0;
  constexpr uint64_t kTaskDetails = ge::kProfTaskTime | ge::kProfAiCoreMetrics | ge::kProfL2cache;
  constexpr uint64_t kScheduling = ge::kProfFwkScheduleL0 | ge::kProfFwkScheduleL1;
  constexpr uint64_t kAll =
      kTasks | kTaskDetails | kScheduling | ge::kProfAicpu | ge::kProfHccl | ge::kProfTrainingTrace;
  const auto has_any = [&](uint64_t bits) { return (switches & bits) != 0; };
  if (has_any(~kAll))
    fail<InputError>("the switches ", switches, " have a bit that is not of ProfDataTypeConfig");
  if (metrics < 0 || metrics > ge::kAicorePipelineExecuteUtilization)
    fail<InputError>(int{metrics}, " is not one of ProfilingAicoreMetrics");

  const char* task_level = "off";
  if (has_any(kTasks)) task_level = "l0";
  if (has_any(kTaskDetails)) task_level = "l1";
  const bool has_metrics = has_any(ge::kProfAiCoreMetrics);
  Json json = Json::object();
  json["task_time"] = task_level;
  json["training_trace"] = has_any(kTasks | ge::kProfTrainingTrace);
  json["ge_api"] = has_any(kTasks | kScheduling | ge::kProfHccl);
  json["runtime_api"] = has_any(kTasks);
  json["hccl"] = has_any(kTasks | ge::kProfHccl);
  json["aicpu"] = has_any(ge::kProfAicpu);
  json["l2"] = has_any(ge::kProfL2cache) || (has_metrics && metrics == ge::kAicoreL2Cache);
  if (has_metrics && metrics == ge::kAicoreArithmeticUtilization)
    json["aic_metrics"] = "ArithmeticUtilization";
  if (has_metrics && metrics == ge::kAicorePipeUtilization) json["aic_metrics"] = "PipeUtilization";
  if (has_metrics && metrics == ge::kAicoreMemory) json["aic_metrics"] = "Memory";
  return to_text(json);
}

}  // namespace hr::compat
