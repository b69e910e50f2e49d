// The two ways to ask for a profile, as the profiler's options.
#include <algorithm>

#include "base/environment.h"
#include "compat/common/config_file.h"
#include "compat/sessions/runtime.h"
#include "ge/ge_prof.h"
#include "headrace/profile.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

constexpr uint32_t kLongestPath = 4096;

// Takes out what only Ascend's hardware has.
Json without_device_options(Json json) {
  for (const char* key : profile::kDeviceOptions) json.erase(key);
  if (const Json group = json.value("aic_metrics", Json()); group.is_string()) {
    const auto text = group.get<std::string>();
    if (text == "MemoryL0" || text == "MemoryUB" || text == "MemoryAccess" ||
        text == "ResourceConflictRatio" || text.starts_with("Custom:"))
      json.erase("aic_metrics");
  }
  for (const char* key : {"host_sys", "host_sys_usage"}) {
    if (!json.contains(key) || !json[key].is_string()) continue;
    std::string kept;
    for (const std::string& item : split(json[key].get<std::string>(), ',')) {
      if (item == "disk" || item == "network" || item == "osrt") {
        warn(join("the profiler does not sample ", quote(item)));
      } else {
        kept += (kept.empty() ? "" : ",") + item;
      }
    }
    json[key] = kept;
  }
  return json;
}

// Here most switches are off unless they are named, and some bring others with them.
profile::Options from_text(const std::string& text) {
  Json json = known_part(parse_json(text), profile::option_names(), "ge.exec.profilingOptions");
  if (!json.is_object()) fail<InputError>("it must be a JSON object");
  json = without_device_options(std::move(json));
  for (const char* key :
       {"ge_api", "runtime_api", "hccl", "aicpu", "msproftx", "host_sys", "host_sys_usage", "l2"}) {
    const bool is_implied = key == std::string_view("l2") && json.value("aic_metrics", Json()) == "L2Cache";
    if (!json.contains(key) && !is_implied) json[key] = "off";
  }
  profile::Options options = profile::parse_options(to_text(json));
  options.kernel_tables = std::exchange(options.kernels, true);
  options.calls = options.calls || options.queues || options.kernel_tables;
  options.queues = options.queues || options.kernel_tables;
  if (options.output.empty()) options.output = environment_variable("ASCEND_WORK_PATH");
  if (options.output.empty()) fail<InputError>("it must name a folder as \"output\"");
  return options;
}

std::string from_switches(uint64_t switches, ge::ProfilingAicoreMetrics metrics) {
  const auto has = [&](uint64_t bits) { return (switches & bits) != 0; };
  constexpr uint64_t kTasks = ge::kProfTaskTime | ge::kProfTaskTimeL0,
                     kScheduling = ge::kProfFwkScheduleL0 | ge::kProfFwkScheduleL1;
  constexpr uint64_t kDetails = ge::kProfTaskTime | ge::kProfAiCoreMetrics | ge::kProfL2cache;
  if (has(~(kTasks | kScheduling | kDetails | ge::kProfAicpu | ge::kProfHccl | ge::kProfTrainingTrace)))
    fail<InputError>("the switches ", switches, " have a bit that is not of ProfDataTypeConfig");
  if (metrics < 0 || metrics > ge::kAicorePipelineExecuteUtilization)
    fail<InputError>(int{metrics}, " is not one of ProfilingAicoreMetrics");
  Json json = {
      {"task_time", has(kDetails) ? "l1"
                    : has(kTasks) ? "l0"
                                  : "off"},
      {"training_trace", has(kTasks | ge::kProfTrainingTrace)},
      {"ge_api", has(kTasks | kScheduling | ge::kProfHccl)},
      {"runtime_api", has(kTasks)},
      {"hccl", has(kTasks | ge::kProfHccl)},
      {"aicpu", has(ge::kProfAicpu)},
      {"l2", has(ge::kProfL2cache) || (has(ge::kProfAiCoreMetrics) && metrics == ge::kAicoreL2Cache)}};
  constexpr const char* kGroups[] = {"ArithmeticUtilization", "PipeUtilization", "Memory"};
  if (has(ge::kProfAiCoreMetrics) && metrics <= ge::kAicoreMemory) json["aic_metrics"] = kGroups[metrics];
  return to_text(json);
}

struct Rounds {
  std::mutex mutex;
  std::optional<std::filesystem::path> folder;
  uintptr_t made = 0;
  /// The profiler's options for each. A handle is only a number, and none is given twice.
  std::map<ge::aclgrphProfConfig*, std::string> configs;
  ge::aclgrphProfConfig* started = nullptr;
  std::unique_ptr<Profile> profile;

  const std::filesystem::path& initialised() const {
    if (!folder) refuse(ge::GE_PROF_NOT_INIT, "profiling is not initialised; call aclgrphProfInit first");
    return *folder;
  }
  const std::string& options_of(ge::aclgrphProfConfig* config) const {
    if (!configs.contains(config))
      fail<InputError>(config == nullptr ? "the config is a null pointer" : "the config has been destroyed");
    return configs.at(config);
  }
  void stop() {
    started = nullptr;
    if (profile) std::exchange(profile, nullptr)->stop();
  }
};

void with_rounds(const std::function<void(Rounds&)>& action) {
  static auto& rounds = *new Rounds;
  const std::lock_guard lock(rounds.mutex);
  action(rounds);
}

}  // namespace

bool start_profile(const Options& options) {
  const bool by_option = options["ge.exec.profilingMode"] == "1";
  if (!by_option && !profile::is_asked_by_mode()) return false;
  try {
    const std::string text =
        by_option ? options["ge.exec.profilingOptions"] : environment_variable("PROFILING_OPTIONS");
    profile::start_in_background(from_text(text.empty() ? "{}" : text));
    return true;
  } catch (const Error&) {
    rethrow_at(by_option ? "option \"ge.exec.profilingOptions\"" : "PROFILING_OPTIONS");
  }
}

void end_profile_rounds() {
  with_rounds([](Rounds& rounds) { rounds.folder.reset(), rounds.stop(); });
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;
using hr::fail, hr::InputError;

Status aclgrphProfInit(const char* folder, uint32_t length) {
  return guarded("aclgrphProfInit", [&] {
    check_initialised();
    if (length == 0 || length > kLongestPath || strnlen(&not_null(folder, "the path"), length) < length)
      fail<InputError>("the path's length is given as ", length, ", but must be its own, from 1 to ",
                       kLongestPath);
    with_rounds([&](Rounds& rounds) {
      if (rounds.folder)
        refuse(GE_PROF_MULTI_INIT, "profiling is already initialised; call aclgrphProfFinalize first");
      rounds.folder = hr::profile::writable_folder(std::string(folder, length));
    });
  });
}

Status aclgrphProfFinalize() {
  return guarded("aclgrphProfFinalize",
                 [] { with_rounds([](Rounds& rounds) { rounds.initialised(); }), end_profile_rounds(); });
}

aclgrphProfConfig* aclgrphProfCreateConfig(const uint32_t* devices, uint32_t device_count,
                                           ProfilingAicoreMetrics metrics, ProfAicoreEvents* events,
                                           uint64_t switches) {
  aclgrphProfConfig* config = nullptr;
  guarded("aclgrphProfCreateConfig", [&] {
    if (device_count != 1)
      fail<InputError>("it got ", hr::count_of(device_count, "device"), ", but there is exactly one");
    check_device(not_null(devices, "the list of devices"));
    if (events != nullptr) fail<InputError>("the events are reserved, and must be null");
    const std::string options = from_switches(switches, metrics);
    with_rounds([&](Rounds& rounds) {
      rounds.configs[config = reinterpret_cast<aclgrphProfConfig*>(++rounds.made)] = options;
    });
  });
  return config;
}

Status aclgrphProfDestroyConfig(aclgrphProfConfig* config) {
  return guarded("aclgrphProfDestroyConfig", [&] {
    with_rounds([&](Rounds& rounds) {
      rounds.options_of(config);
      if (rounds.started == config) fail<InputError>("the config is in use; call aclgrphProfStop first");
      rounds.configs.erase(config);
    });
  });
}

Status aclgrphProfStart(aclgrphProfConfig* config) {
  return guarded("aclgrphProfStart", [&] {
    with_rounds([&](Rounds& rounds) {
      const std::string& options = rounds.options_of(config);
      rounds.profile = std::make_unique<hr::Profile>(rounds.initialised(), options);
      rounds.started = config;
    });
  });
}

Status aclgrphProfStop(aclgrphProfConfig* config) {
  return guarded("aclgrphProfStop", [&] {
    with_rounds([&](Rounds& rounds) {
      rounds.options_of(config), rounds.initialised();
      if (rounds.started != config)
        fail<InputError>("the config has not been started; call aclgrphProfStart first");
      rounds.stop();
    });
  });
}

}  // namespace ge
