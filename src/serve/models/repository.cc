#include "serve/models/repository.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "formats/unicode.h"
#include "serve/models/text_proto.h"

namespace hr::serve {
namespace {

namespace fs = std::filesystem;

// The newest first.
std::vector<int64_t> versions_in(const fs::path& folder) {
  std::vector<int64_t> versions;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const std::optional<int64_t> number = parse_number<int64_t>(name);
    if (number && *number >= 0 && join(*number) == name && entry.is_directory()) versions.push_back(*number);
  }
  std::ranges::sort(versions, std::greater());
  return versions;
}

// A message of config.pbtxt.
class ConfigMessage {
 public:
  explicit ConfigMessage(Json fields) : fields_(std::move(fields)) {}

  bool has(const std::string& name) const { return fields_.contains(name); }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const auto& field : fields_.items()) all.push_back(field.key());
    return all;
  }

  std::vector<ConfigMessage> messages(const std::string& name) const {
    std::vector<ConfigMessage> all;
    for (const Json& value : values(name)) {
      if (!value.is_object()) fail<InputError>(quote(name), " must have its fields in braces");
      all.emplace_back(value);
    }
    return all;
  }

  // An empty one if it is absent.
  ConfigMessage message(const std::string& name) const {
    const std::vector<ConfigMessage> all = messages(name);
    return all.empty() ? ConfigMessage(Json::object()) : all.back();
  }

  std::optional<std::string> text(const std::string& name) const {
    const Json all = values(name);
    if (all.empty()) return std::nullopt;
    if (!all.back().is_string()) fail<InputError>(quote(name), " must be a string");
    return all.back().get<std::string>();
  }

  std::vector<int64_t> integers(const std::string& name, int64_t least) const {
    std::vector<int64_t> all;
    for (const Json& value : values(name)) {
      const auto number = value.is_string() ? parse_number<int64_t>(value.get<std::string>()) : std::nullopt;
      if (!number || *number < least)
        fail<InputError>(quote(name), " is ", json_excerpt(value), ", but must be a whole number from ",
                         least);
      all.push_back(*number);
    }
    return all;
  }

  std::optional<int64_t> count(const std::string& name) const {
    const std::vector<int64_t> all = integers(name, /*least=*/0);
    return all.empty() ? std::nullopt : std::optional(all.back());
  }

 private:
  Json values(const std::string& name) const { return fields_.value(name, Json::array()); }

  Json fields_;
};

// Gives the fields that only tune Triton, and so have no effect here.
std::vector<std::string> check_fields(const ConfigMessage& config) {
  const std::vector<std::string> used = {"name",           "platform",         "backend",
                                         "version_policy", "max_batch_size",   "input",
                                         "output",         "dynamic_batching", "default_model_filename"};
  const std::vector<std::string> tuning = {
      "instance_group",     "optimization",     "parameters",  "model_warmup",  "response_cache",
      "cc_model_filenames", "model_operations", "metric_tags", "model_metrics", "runtime"};
  std::vector<std::string> unused;
  for (const std::string& name : config.names()) {
    if (std::ranges::count(used, name) > 0) continue;
    if (name == "model_transaction_policy" &&
        config.message(name).text("decoupled").value_or("false") == "false")
      continue;
    if (std::ranges::count(tuning, name) == 0)
      fail<InputError>("the field ", quote(name),
                       " is not supported; remove it, or serve a pipeline that does the same");
    unused.push_back(name);
  }
  for (const std::string& name : config.message("dynamic_batching").names()) {
    if (name != "max_queue_delay_microseconds") unused.push_back(name);
  }
  return unused;
}

std::vector<int64_t> chosen_versions(const ConfigMessage& policy, std::vector<int64_t> present) {
  if (policy.has("all")) return present;
  if (policy.has("specific")) {
    std::vector<int64_t> wanted = policy.message("specific").integers("versions", /*least=*/0);
    for (const int64_t version : wanted) {
      if (std::ranges::count(present, version) == 0)
        fail<InputError>("there is no folder for version ", version);
    }
    return wanted;
  }
  present.resize(
      std::min<size_t>(present.size(), policy.message("latest").count("num_versions").value_or(1)));
  return present;
}

int64_t product_of_fixed_sizes(Shape shape) {
  std::erase(shape, -1);
  return checked_size(shape);
}

std::map<std::string, ModelTuning::Reshape> reshapes_of(const std::vector<ConfigMessage>& tensors,
                                                        bool has_batch) {
  std::map<std::string, ModelTuning::Reshape> reshapes;
  for (const ConfigMessage& tensor : tensors) {
    const std::string name = tensor.text("name").value_or("");
    if (tensor.text("allow_ragged_batch") == "true")
      fail<InputError>(quote(name), " allows ragged batches, which are not supported");
    if (!tensor.has("reshape")) continue;
    Shape outer = tensor.integers("dims", /*least=*/-1);
    Shape inner = tensor.message("reshape").integers("shape", /*least=*/-1);
    if (std::ranges::count(outer, -1) != std::ranges::count(inner, -1) ||
        product_of_fixed_sizes(outer) != product_of_fixed_sizes(inner)) {
      fail<InputError>(quote(name), " has the dims ", outer, ", which cannot be reshaped to ", inner);
    }
    if (has_batch) {
      outer.insert(outer.begin(), -1);
      inner.insert(inner.begin(), -1);
    }
    reshapes[name] = {outer, inner};
  }
  return reshapes;
}

ModelTuning tuning_of(const ConfigMessage& config) {
  const std::optional<int64_t> max_batch = config.count("max_batch_size");
  const int64_t delay = config.message("dynamic_batching").count("max_queue_delay_microseconds").value_or(0);
  return {.max_batch = max_batch,
          .batch_delay_ms = static_cast<double>(delay) / 1e3,
          .input_reshapes = reshapes_of(config.messages("input"), /*has_batch=*/max_batch > 0),
          .output_reshapes = reshapes_of(config.messages("output"), /*has_batch=*/max_batch > 0)};
}

fs::path model_file_in(const fs::path& version, const std::optional<std::string>& configured_name) {
  std::vector<std::string> names = {"model.onnx", "model.tflite", "model.circle", "model.gguf"};
  if (configured_name) names = {*configured_name};
  for (const std::string& name : names) {
    if (name.find('/') != std::string::npos || name == "..")
      fail<InputError>("default_model_filename is ", quote(name),
                       ", but must be a file in the version's folder");
    fs::path file = version / name;
    // A model with external data is a folder of that name.
    std::error_code unreadable;
    if (fs::exists(file / "model.onnx", unreadable)) return file / "model.onnx";
    if (fs::exists(file, unreadable)) return file;
  }
  fail<InputError>("version ", version.filename().native(), " has none of ", quote_all(names),
                   "; export the model to ONNX");
}

}  // namespace

bool has_versions(const fs::path& folder) { return fs::is_directory(folder) && !versions_in(folder).empty(); }

std::vector<fs::path> model_folders_in(const fs::path& repository) {
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(repository)) {
    const fs::path& folder = entry.path();
    if (folder.filename().native().starts_with('.')) continue;
    if (has_versions(folder) || (entry.is_directory() && fs::exists(folder / "config.pbtxt")))
      folders.push_back(folder);
  }
  std::ranges::sort(folders);
  return folders;
}

VersionedModel read_versioned_model(const fs::path& folder) {
  const fs::path config_file = folder / "config.pbtxt";
  const bool has_config = fs::exists(config_file);
  try {
    const ConfigMessage config(
        parse_text_proto(has_config ? decode_text(FileBytes(config_file).bytes()) : ""));
    const std::vector<std::string> unused = check_fields(config);
    VersionedModel model = {.tuning = tuning_of(config)};
    for (const int64_t version : chosen_versions(config.message("version_policy"), versions_in(folder)))
      model.files[version] = model_file_in(folder / join(version), config.text("default_model_filename"));
    if (model.files.empty())
      fail<InputError>("it has no version to serve; put the model in a folder named 1");
    if (!unused.empty())
      log(LogLevel::kWarning,
          join(quote(config_file.native()), ": these have no effect here: ", quote_all(unused)));
    return model;
  } catch (const InputError& error) {
    fail<ModelError>(quote((has_config ? config_file : folder).native()), ": ", error.what());
  }
}

}  // namespace hr::serve
