#include "profile/options.h"

#include <algorithm>

#include "base/fail.h"
#include "base/trace.h"
#include "formats/json.h"

namespace hr::profile {
namespace {

using Words = std::vector<std::string>;

// About what an event takes in the timeline and the tables together.
constexpr int64_t kBytesPerEvent = 1024;

std::string text_of_option(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "on" : "off";
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

std::optional<std::string> read_choice(const JsonObject& given, const std::string& key,
                                       const Words& allowed) {
  const Json* value = given.find(key);
  if (value == nullptr) return std::nullopt;
  std::string text = text_of_option(*value);
  if (std::ranges::count(allowed, text) == 0)
    fail<InputError>(quote(key), " is ", quote(text), ", but must be one of ", quote_all(allowed));
  return text;
}

void read_switch(const JsonObject& given, const std::string& key, bool& is_on,
                 const Words& allowed = {"on", "off"}) {
  if (const auto text = read_choice(given, key, allowed)) is_on = *text != "off";
}

void read_resources(const JsonObject& given, const std::string& key, bool& cpu, bool& memory) {
  if (const auto text = read_choice(given, key, {"on", "off", "", "cpu", "mem", "cpu,mem", "mem,cpu"})) {
    cpu = *text == "on" || text->find("cpu") != std::string::npos;
    memory = *text == "on" || text->find("mem") != std::string::npos;
  }
}

void refuse_device_options(const Json& json) {
  for (const char* key : kDeviceOptions) {
    if (json.contains(key)) fail<InputError>(quote(key), " is about hardware that a CPU lacks; leave it out");
  }
}

Words usable_names() {
  return {"output",         "storage_limit",      "task_time", "task_trace",  "training_trace",
          "fp_point",       "bp_point",           "ge_api",    "runtime_api", "hccl",
          "aicpu",          "aic_metrics",        "l2",        "msproftx",    "host_sys",
          "host_sys_usage", "host_sys_usage_freq"};
}

void read_storage_limit(const JsonObject& given, Options& options) {
  const Json* limit = given.find("storage_limit");
  if (limit == nullptr) return;
  const std::string text = limit->is_string() ? limit->get<std::string>() : to_text(*limit);
  options.storage_limit = parse_size(text, "\"storage_limit\"");
  if (options.storage_limit < 1 << 20)
    fail<InputError>("\"storage_limit\" is ", options.storage_limit, " bytes, but must be at least 1MB");
}

void read_event_switches(const JsonObject& given, Options& options) {
  const Words levels = {"on", "off", "l0", "l1"};
  // Two names for one option. If both are given, the second counts.
  for (const char* key : {"task_trace", "task_time"}) {
    if (const std::optional<std::string> level = read_choice(given, key, levels)) {
      options.kernels = *level != "off";
      options.shapes = *level != "l0";
    }
  }
  read_switch(given, "training_trace", options.runs);
  read_switch(given, "ge_api", options.calls, levels);
  read_switch(given, "runtime_api", options.streams);
  read_switch(given, "hccl", options.queues);
  read_switch(given, "aicpu", options.functions);
  read_switch(given, "msproftx", options.ranges);
}

void read_kernel_metrics(const JsonObject& given, Options& options) {
  if (const auto l2 = read_choice(given, "l2", {"on", "off"})) options.l2 = *l2 == "on";
  if (const auto group = read_choice(given, "aic_metrics",
                                     {"ArithmeticUtilization", "PipeUtilization", "Memory", "L2Cache"})) {
    options.arithmetic = *group == "ArithmeticUtilization";
    options.pipe = *group == "PipeUtilization";
    options.memory = *group == "Memory";
    if (*group == "L2Cache") options.l2 = options.l2.value_or(true);
  }
  if (options.l2.value_or(false) && !options.kernels)
    fail<InputError>("\"l2\" counts kernel by kernel, so it needs \"task_time\"");
}

void read_host_sampling(const JsonObject& given, Options& options) {
  read_resources(given, "host_sys", options.process_cpu, options.process_memory);
  read_resources(given, "host_sys_usage", options.system_cpu, options.system_memory);
  const int64_t rate = given.integer("host_sys_usage_freq").value_or(options.samples_per_second);
  if (rate < 1 || rate > 50)
    fail<InputError>("\"host_sys_usage_freq\" is ", rate, ", but must be from 1 to 50");
  options.samples_per_second = static_cast<int>(rate);
}

Options read_options(const Json& json) {
  refuse_device_options(json);
  const JsonObject given(json, usable_names());
  Options options = {.output = given.text("output").value_or("")};
  read_storage_limit(given, options);
  read_event_switches(given, options);
  read_kernel_metrics(given, options);
  read_host_sampling(given, options);
  options.fp_point = given.text("fp_point").value_or("");
  options.bp_point = given.text("bp_point").value_or("");
  return options;
}

}  // namespace

uint32_t Options::switches() const {
  const auto bit = [](bool is_on, trace::Switch which) { return is_on ? uint32_t{which} : 0; };
  return bit(runs || kernels || calls, trace::kRuns) | bit(kernels, trace::kKernels) |
         bit(calls, trace::kCalls) | bit(streams, trace::kStreams) | bit(functions, trace::kNodes) |
         bit(queues, trace::kQueues) | bit(ranges, trace::kRanges) |
         bit(l2.value_or(false), trace::kHardware);
}

int64_t Options::most_events() const { return storage_limit / kBytesPerEvent; }

std::vector<std::string> option_names() {
  Words names = usable_names();
  names.insert(names.end(), std::begin(kDeviceOptions), std::end(kDeviceOptions));
  return names;
}

Options parse_options(std::string_view json) {
  try {
    return read_options(parse_json(json));
  } catch (const InputError&) {
    rethrow_at("the profiler's options");
  }
}

}  // namespace hr::profile
