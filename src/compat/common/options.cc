#include "compat/common/options.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "cache/index.h"
#include "compat/common/parsing.h"
#include "compat/common/status.h"

namespace hr::compat {
namespace {

// Without ge.externalWeight only huge weights get files, since an entry is read whole.
constexpr int64_t kHugeWeightBytes = 16 << 20;

std::vector<FrozenInput> parse_frozen_inputs(const std::string& text) {
  std::vector<FrozenInput> inputs;
  for (const std::string& entry : split(text, ';')) {
    const std::vector<std::string> parts = split(entry, ',');
    if (parts.size() != 1 && parts.size() != 3)
      fail<InputError>("each entry must be an index, or index,address,length");
    FrozenInput& input = inputs.emplace_back();
    input.index = parse_integer(parts[0], 0);
    if (parts.size() == 1) continue;
    input.address = reinterpret_cast<const void*>(parse_integer(parts[1], 0));
    input.length = parse_integer(parts[2], 0);
  }
  return inputs;
}

std::vector<size_t> parse_indexes(const std::string& text) {
  std::vector<size_t> indexes;
  for (const std::string& entry : split(text, ';')) indexes.push_back(parse_integer(entry, 0));
  return indexes;
}

void check_frozen_inputs(const std::string& text) { parse_frozen_inputs(text); }
void check_indexes(const std::string& text) { parse_indexes(text); }
void check_shapes(const std::string& text) { parse_shapes(text); }

void check_device_option(const std::string& text) {
  const int64_t id = parse_integer(text, -1);
  if (id != -1) check_device(id);
}

void check_logical_devices(const std::string& given) {
  std::string text = given;
  std::erase_if(text, [](char letter) { return letter == '[' || letter == ']'; });
  for (const std::string& device : split(text, ',')) {
    const std::vector<std::string> parts = split(device, ':');
    if (parts.size() < 2) fail<InputError>("it must be like [0:0]");
    for (const std::string& part : parts) parse_integer(part, 0);
  }
}

void check_dynamic_dims(const std::string& text) {
  for (const std::string& sizes : split(text, ';')) {
    for (const std::string& size : split(sizes, ',')) parse_integer(size, 1);
  }
}

struct KnownOption {
  std::string_view name;
  /// The levels at which it has an effect, as bits.
  int levels;
  /// The values that it may have, with spaces between. If empty, `check` decides, or any will do.
  std::string_view choices = {};
  void (*check)(const std::string&) = nullptr;
};

constexpr int kUpToGraph = OptionSet::kGlobal | OptionSet::kSession | OptionSet::kGraph;
constexpr int kUpToLoad = kUpToGraph | OptionSet::kLoad;

constexpr KnownOption kKnownOptions[] = {
    {.name = "ge.exec.deviceId",
     .levels = OptionSet::kGlobal | OptionSet::kSession,
     .check = check_device_option},
    {.name = "ge.graphRunMode", .levels = kUpToGraph, .choices = "0 1"},
    {.name = "ge.socVersion", .levels = kUpToGraph},
    {.name = "ge.aicoreNum", .levels = kUpToGraph},
    {.name = "ge.autoMultistreamParallelMode", .levels = kUpToGraph},
    {.name = "ge.dynamicNodeType", .levels = kUpToGraph, .choices = "0 1"},
    {.name = "ge.exec.logicalDeviceClusterDeployMode", .levels = kUpToGraph, .choices = "SINGLE"},
    {.name = "ge.exec.logicalDeviceId", .levels = kUpToGraph, .check = check_logical_devices},
    {.name = option::kPrecision,
     .levels = kUpToGraph,
     .choices = "force_fp16 force_fp32 cube_fp16in_fp32out allow_fp32_to_fp16 must_keep_origin_dtype "
                "allow_mix_precision allow_mix_precision_fp16 allow_mix_precision_bf16 allow_fp32_to_bf16"},
    {.name = option::kPrecisionV2,
     .levels = kUpToGraph,
     .choices = "fp16 origin cube_fp16in_fp32out mixed_float16 mixed_bfloat16 mixed_hif8 cube_hif8"},
    {.name = option::kProfilingMode, .levels = OptionSet::kGlobal, .choices = "0 1"},
    {.name = option::kProfilingOptions, .levels = OptionSet::kGlobal},
    {.name = option::kCacheFolder, .levels = kUpToGraph},
    {.name = option::kCacheKey, .levels = kUpToGraph},
    {.name = option::kExternalWeight, .levels = kUpToGraph, .choices = "0 1 2"},
    {.name = option::kRefreshableArena, .levels = kUpToGraph, .choices = "0 1"},
    {.name = option::kInputShape, .levels = kUpToGraph, .check = check_shapes},
    {.name = option::kDynamicDims, .levels = kUpToGraph, .check = check_dynamic_dims},
    {.name = option::kFrozenInputs, .levels = kUpToLoad, .check = check_frozen_inputs},
    {.name = option::kHostInputs, .levels = kUpToLoad, .check = check_indexes},
    {.name = option::kDeployFile, .levels = kUpToGraph},
};

void check_option_value(const KnownOption& known, const std::string& value) {
  const std::vector<std::string> choices = split(known.choices, ' ');
  try {
    if (known.check != nullptr) known.check(value);
    if (!choices.empty() && std::ranges::count(choices, value) == 0)
      fail<InputError>("it must be one of ", quote_all(choices));
  } catch (const Error& error) {
    fail<InputError>("option ", quote(known.name), " is ", quote(value), ": ", error.what());
  }
}

}  // namespace

OptionSet OptionSet::with(const OptionMap& given, Level level) const {
  if (given.contains(option::kPrecision) && given.contains(option::kPrecisionV2))
    fail<InputError>("options ", quote(option::kPrecision), " and ", quote(option::kPrecisionV2),
                     " are both set; keep one");
  OptionSet result = *this;
  for (const auto& entry : given) {
    const std::string name = text_of(entry.first);
    const std::string value = text_of(entry.second);
    const KnownOption* known = std::ranges::find(kKnownOptions, name, &KnownOption::name);
    if (known == std::end(kKnownOptions)) {
      warn_once(join("option ", quote(name), " is unknown, and has no effect"));
      continue;
    }
    if (!value.empty()) check_option_value(*known, value);
    if ((known->levels & level) == 0) {
      const char* call = (known->levels & kGraph) != 0 ? "AddGraph" : "GEInitialize";
      if (value != get(name))
        warn_once(join("option ", quote(name), " has no effect here; give it to ", call));
      continue;
    }
    // Either spelling replaces an inherited precision.
    if (name == option::kPrecision) result.values_.erase(option::kPrecisionV2);
    if (name == option::kPrecisionV2) result.values_.erase(option::kPrecision);
    result.values_[name] = value;
  }
  return result;
}

OptionSet OptionSet::for_nodes() const {
  OptionSet result = *this;
  for (const char* key :
       {option::kInputShape, option::kDynamicDims, option::kFrozenInputs, option::kHostInputs}) {
    if (!values_.contains(key)) continue;
    result.values_.erase(key);
    warn_once(
        join("option ", quote(key), " has no effect on a FlowGraph; put it in a GraphPp's compile config"));
  }
  return result;
}

std::string OptionSet::get(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

Precision OptionSet::precision() const {
  const bool is_mixed =
      get(option::kPrecision) == "allow_mix_precision_bf16" || get(option::kPrecisionV2) == "mixed_bfloat16";
  return is_mixed ? Precision::kBFloat16 : Precision::kFloat32;
}

cache::Location OptionSet::cache_location(const std::string& node) const {
  const std::string folder = get(option::kCacheFolder);
  const std::string key = get(option::kCacheKey);
  const bool is_on = !folder.empty() && !key.empty();
  if (!key.empty() && !cache::is_valid_key(key))
    fail<InputError>("option \"ge.graph_key\" is ", quote(key),
                     ", but must be 1 to 128 letters, digits, _ or -");
  std::error_code ignored;
  if (is_on && !std::filesystem::is_directory(folder, ignored))
    fail_with_status(ge::PATH_INVALID, "the folder ", quote(folder),
                     " of option \"ge.graph_compiler_cache_dir\" does not exist; make it first");

  const std::string external = get(option::kExternalWeight);
  const bool has_external_weights = external == "1" || external == "2";
  if (has_external_weights && !is_on)
    warn_once("option \"ge.externalWeight\" has no effect without both a cache folder and a key");
  if (external == "2" && is_on)
    warn_once(
        "option \"ge.externalWeight\" is 2, but there is no combined file; "
        "each weight gets its own, as with 1");

  const std::optional<std::string> chosen_key = key.empty() ? std::nullopt : std::optional(key);
  cache::Location location = cache::locate(is_on ? folder : "", chosen_key, "graph");
  location.node = node;
  if (is_on) location.smallest_weight_file = has_external_weights ? 1 : kHugeWeightBytes;
  return location;
}

std::vector<FrozenInput> OptionSet::frozen_inputs() const {
  return parse_frozen_inputs(get(option::kFrozenInputs));
}

std::vector<size_t> OptionSet::host_inputs() const { return parse_indexes(get(option::kHostInputs)); }

void check_device(int64_t id) {
  if (id != 0)
    fail_with_status(ACL_ERROR_RT_INVALID_DEVICEID, "there is no device ", id,
                     "; the only one is 0, the CPU");
}

}  // namespace hr::compat
