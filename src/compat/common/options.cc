#include "compat/common/options.h"

#include <algorithm>
#include <filesystem>

#include "base/numbers.h"
#include "compat/dataflow/deployment.h"

namespace hr::compat {
namespace {

constexpr const char *kPrecision = "ge.exec.precision_mode", *kPrecisionV2 = "ge.exec.precision_mode_v2";
// Without ge.externalWeight only huge weights get files, since an entry is read whole.
constexpr int64_t kHugeWeight = 16 << 20;

std::vector<FrozenInput> parse_frozen(const std::string& text) {
  std::vector<FrozenInput> inputs;
  for (const std::string& entry : split(text, ';')) {
    const std::vector<std::string> parts = split(entry, ',');
    if (parts.size() != 1 && parts.size() != 3)
      fail<InputError>("each entry must be an index, or index,address,length");
    const auto part = [&](size_t i) {
      return static_cast<size_t>(i < parts.size() ? whole_number(parts[i], 0) : 0);
    };
    inputs.push_back({part(0), reinterpret_cast<const void*>(part(1)), part(2)});
  }
  return inputs;
}

std::vector<size_t> parse_indexes(const std::string& text) {
  std::vector<size_t> indexes;
  for (const std::string& entry : split(text, ';')) indexes.push_back(whole_number(entry, 0));
  return indexes;
}

void check_logical_devices(const std::string& given) {
  std::string text = given;
  std::erase_if(text, [](char letter) { return letter == '[' || letter == ']'; });
  for (const std::string& device : split(text, ',')) {
    const std::vector<std::string> parts = split(device, ':');
    if (parts.size() < 2) fail<InputError>("it must be like [0:0]");
    for (const std::string& part : parts) whole_number(part, 0);
  }
}

void check_gears(const std::string& text) {
  for (const std::string& gear : split(text, ';')) {
    for (const std::string& size : split(gear, ',')) whole_number(size, 1);
  }
}

struct Key {
  std::string_view name;
  int levels;
  /// The values that it may have, unless `check` says so or any will do.
  std::string_view words = {};
  void (*check)(const std::string&) = nullptr;
};

constexpr int kAny = Options::kGlobal | Options::kSession | Options::kGraph;
constexpr Key kKeys[] = {
    {"ge.exec.deviceId",
     Options::kGlobal | Options::kSession,
     {},
     [](const std::string& text) { check_device(std::max<int64_t>(whole_number(text, -1), 0)); }},
    {"ge.graphRunMode", kAny, "0 1"},
    {"ge.socVersion", kAny},
    {"ge.exec.logicalDeviceClusterDeployMode", kAny, "SINGLE"},
    {"ge.exec.logicalDeviceId", kAny, {}, check_logical_devices},
    {kPrecision, kAny,
     "force_fp16 force_fp32 cube_fp16in_fp32out allow_fp32_to_fp16 must_keep_origin_dtype "
     "allow_mix_precision "
     "allow_mix_precision_fp16 allow_mix_precision_bf16 allow_fp32_to_bf16"},
    {kPrecisionV2, kAny, "fp16 origin cube_fp16in_fp32out mixed_float16 mixed_bfloat16 mixed_hif8 cube_hif8"},
    {"ge.exec.profilingMode", Options::kGlobal, "0 1"},
    {"ge.exec.profilingOptions", Options::kGlobal},
    {"ge.graph_compiler_cache_dir", kAny},
    {"ge.graph_key", kAny},
    {"ge.externalWeight", kAny, "0 1 2"},
    {"ge.featureBaseRefreshable", kAny, "0 1"},
    {"ge.inputShape", kAny, {}, [](const std::string& text) { parse_shapes(text); }},
    {"ge.dynamicDims", kAny, {}, check_gears},
    {"ge.dynamicNodeType", kAny, "0 1"},
    {"ge.exec.frozenInputIndexes",
     kAny | Options::kLoad,
     {},
     [](const std::string& text) { parse_frozen(text); }},
    {"ge.exec.hostInputIndexes",
     kAny | Options::kLoad,
     {},
     [](const std::string& text) { parse_indexes(text); }},
    {kDeployOption, kAny},
};

void check_value(const Key& key, const std::string& value) {
  const std::vector<std::string> words = split(key.words, ' ');
  try {
    if (key.check != nullptr) key.check(value);
    if (!words.empty() && std::ranges::count(words, value) == 0)
      fail<InputError>("it must be one of ", quote_all(words));
  } catch (const Error& error) {
    fail<InputError>("option ", quote(key.name), " is ", quote(value), ": ", error.what());
  }
}

}  // namespace

Options Options::with(const OptionMap& given, Level level) const {
  Options result = *this;
  if (given.contains(kPrecision) && given.contains(kPrecisionV2))
    fail<InputError>("options ", quote(kPrecision), " and ", quote(kPrecisionV2), " are both set; keep one");
  for (const auto& [given_name, given_value] : given) {
    const std::string name = text_of(given_name), value = text_of(given_value);
    const Key* key = std::ranges::find(kKeys, name, &Key::name);
    if (key == std::end(kKeys)) {
      warn(join("option ", quote(name), " is unknown, and has no effect"));
      continue;
    }
    if (!value.empty()) check_value(*key, value);
    if ((key->levels & level) != 0) {
      if (name == kPrecision || name == kPrecisionV2)
        result.values_.erase(kPrecision), result.values_.erase(kPrecisionV2);
      result.values_[name] = value;
    } else if (value != (*this)[name]) {
      warn(join("option ", quote(name), " has no effect here; give it to ",
                (key->levels & kGraph) != 0 ? "AddGraph" : "GEInitialize"));
    }
  }
  return result;
}

Options Options::for_nodes() const {
  Options result = *this;
  for (const char* key :
       {"ge.inputShape", "ge.dynamicDims", "ge.exec.frozenInputIndexes", "ge.exec.hostInputIndexes"}) {
    if (result.values_.erase(key) > 0)
      warn(
          join("option ", quote(key), " has no effect on a FlowGraph; put it in a GraphPp's compile config"));
  }
  return result;
}

std::string Options::operator[](const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

Precision Options::precision() const {
  const bool is_mixed =
      (*this)[kPrecision] == "allow_mix_precision_bf16" || (*this)[kPrecisionV2] == "mixed_bfloat16";
  return is_mixed ? Precision::kBFloat16 : Precision::kFloat32;
}

cache::Location Options::cache_location(const std::string& node) const {
  const std::string folder = (*this)["ge.graph_compiler_cache_dir"], key = (*this)["ge.graph_key"],
                    external = (*this)["ge.externalWeight"];
  const bool is_on = !folder.empty() && !key.empty(), is_external = external == "1" || external == "2";
  if (!key.empty() && !cache::is_valid_key(key))
    fail<InputError>("option \"ge.graph_key\" is ", quote(key),
                     ", but must be 1 to 128 letters, digits, _ or -");
  if (std::error_code ignored; is_on && !std::filesystem::is_directory(folder, ignored))
    refuse(ge::PATH_INVALID, "the folder ", quote(folder),
           " of option \"ge.graph_compiler_cache_dir\" does not exist; make it first");
  if (is_external && !is_on)
    warn("option \"ge.externalWeight\" has no effect without both a cache folder and a key");
  if (external == "2" && is_on)
    warn(
        "option \"ge.externalWeight\" is 2, but there is no combined file; each weight gets its own, as with "
        "1");
  cache::Location location =
      cache::locate(is_on ? folder : "", key.empty() ? std::nullopt : std::optional(key), "graph");
  location.node = node;
  if (is_on) location.smallest_weight_file = is_external ? 1 : kHugeWeight;
  return location;
}

std::vector<FrozenInput> Options::frozen_inputs() const {
  return parse_frozen((*this)["ge.exec.frozenInputIndexes"]);
}

std::vector<size_t> Options::host_inputs() const {
  return parse_indexes((*this)["ge.exec.hostInputIndexes"]);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (text.find_first_not_of(' ') != std::string_view::npos) {
    std::string_view part = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    parts.emplace_back(part.substr(0, part.find_last_not_of(' ') + 1));
  }
  return parts;
}

int64_t whole_number(std::string_view text, int64_t least) {
  const std::optional<int64_t> number = parse_number<int64_t>(text);
  if (!number || *number < least) fail<InputError>(quote(text), " is not a whole number from ", least, " up");
  return *number;
}

std::vector<std::pair<std::string, Shape>> parse_shapes(std::string_view text) {
  std::vector<std::pair<std::string, Shape>> shapes;
  for (const std::string& entry : split(text, ';')) {
    const size_t colon = entry.rfind(':');
    if (colon == std::string::npos) fail<InputError>(quote(entry), " must be like name:1,-1,8");
    Shape& shape = shapes.emplace_back(entry.substr(0, colon), Shape()).second;
    for (const std::string& size : split(entry.substr(colon + 1), ','))
      shape.push_back(whole_number(size, -1));
  }
  return shapes;
}

void check_device(int64_t id) {
  if (id != 0)
    refuse(ACL_ERROR_RT_INVALID_DEVICEID, "there is no device ", id, "; the only one is 0, the CPU");
}

}  // namespace hr::compat
