#include "formats/tflite/package.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/numbers.h"
#include "formats/zip_reader.h"

namespace hr::tflite {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kManifest = "metadata/MANIFEST";

[[noreturn]] void refuse_path(std::string_view path) {
  fail<ModelError>("the path ", quote(path), " leaves the package; put the file inside it");
}

// Archives that were made on Windows may separate with backslashes.
std::string inner_path(std::string text) {
  std::ranges::replace(text, '\\', '/');
  const fs::path path = fs::path(text).lexically_normal();
  const bool has_drive = text.size() > 2 && text.substr(1, 2) == ":/";
  const bool goes_up = !path.empty() && *path.begin() == "..";
  if (path.is_absolute() || has_drive || goes_up || text.find('\0') != std::string::npos) refuse_path(text);
  return path;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

Port port_in(std::string_view text) {
  const size_t first_colon = text.find(':');
  const size_t last_colon = text.rfind(':');
  if (first_colon != last_colon) {
    const auto model = parse_number<size_t>(trimmed(text.substr(0, first_colon)));
    const auto subgraph =
        parse_number<size_t>(trimmed(text.substr(first_colon + 1, last_colon - first_colon - 1)));
    const auto position = parse_number<size_t>(trimmed(text.substr(last_colon + 1)));
    if (model && subgraph && position) return {.model = *model, .subgraph = *subgraph, .position = *position};
  }
  fail<ModelError>(quote(text), " is not of the form model:subgraph:position, such as \"0:0:1\"");
}

std::optional<Wiring> wiring_in(const JsonObject& manifest) {
  Wiring wiring;
  for (const std::string& text : manifest.texts("pkg-inputs")) wiring.inputs.push_back(port_in(text));
  for (const std::string& text : manifest.texts("pkg-outputs")) wiring.outputs.push_back(port_in(text));
  if (const Json* connections = manifest.find("model-connect")) {
    if (!connections->is_array()) fail<ModelError>("\"model-connect\" must be a list");
    for (const Json& item : *connections) {
      const JsonObject connection(item, {"from", "to"});
      const Port from = port_in(connection.text("from").value_or(""));
      for (const std::string& to : connection.texts("to")) {
        const bool is_new = wiring.sources.emplace(port_in(to), from).second;
        if (!is_new) fail<ModelError>("input ", quote(to), " is fed twice");
      }
    }
  }
  if (wiring.outputs.empty() && !(wiring.inputs.empty() && wiring.sources.empty()))
    fail<ModelError>("it joins models, so it needs \"pkg-outputs\"");
  return wiring.outputs.empty() ? std::nullopt : std::optional(wiring);
}

// The keys that the MANIFEST may have. Any other is added to them, with a warning.
std::vector<std::string> manifest_keys(const Json& json) {
  std::vector<std::string> keys = {"major-version", "minor-version", "patch-version",
                                   "models",        "model-types",   "configs",
                                   "pkg-inputs",    "pkg-outputs",   "model-connect"};
  if (!json.is_object()) return keys;
  for (const auto& item : json.items()) {
    if (std::ranges::count(keys, item.key()) > 0) continue;
    log(LogLevel::kWarning,
        join("the MANIFEST's key ", quote(item.key()), " has no effect", suggest(item.key(), keys)));
    keys.push_back(item.key());
  }
  return keys;
}

// Whether Headrace follows a setting of the configuration, or behaves that way in any case.
bool is_honoured(const std::string& key, const std::string& value) {
  if (key == "BACKENDS") return value.starts_with("cpu") || value.starts_with("train");
  return key == "NUM_THREADS" || value == "0" || (key == "EXECUTOR" && value == "Linear");
}

}  // namespace

Package Package::of_folder(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder / kManifest, error))
    throw FileError("it is a folder, but lacks an nnpackage's metadata/MANIFEST; give the model's own file",
                    std::make_error_code(std::errc::is_a_directory));
  const fs::path root = fs::canonical(folder, error);
  return Package([&](const std::string& path) {
    const fs::path target = fs::weakly_canonical(root / path, error);
    if (!error && std::ranges::mismatch(root, target).in1 != root.end()) refuse_path(path);
    if (!fs::is_regular_file(target, error)) fail<ModelError>("the package has no file ", quote(path));
    return Contents::of_file(std::make_shared<FileBytes>(target));
  });
}

// The package may be the archive itself, or a folder in it.
std::optional<Package> Package::of_zip(std::string_view bytes) {
  try {
    const ZipReader archive(bytes, "download or pack it again");
    std::vector<std::string> names;
    for (const std::string& name : archive.names()) names.push_back(inner_path(name));
    std::vector<std::string> roots;
    for (const std::string& name : names) {
      if (("/" + name).ends_with(join("/", kManifest)))
        roots.push_back(name.substr(0, name.size() - kManifest.size()));
    }
    if (roots.empty()) return std::nullopt;
    if (roots.size() > 1)
      fail<ModelError>("the archive holds ", roots.size(), " packages; unpack it and open one");
    // A MANIFEST may list one model many times.
    std::map<std::string, Contents> unpacked;
    return Package([&](const std::string& path) {
      if (unpacked.contains(path)) return unpacked.at(path);
      const auto found = std::ranges::find(names, roots[0] + path);
      if (found == names.end()) fail<ModelError>("the package has no file ", quote(path));
      unpacked[path] = Contents::of_text(archive.read(found - names.begin()));
      return unpacked[path];
    });
  } catch (const InputError& error) {
    throw ModelError(error.what());
  }
}

Package::Package(const Opener& open) {
  const std::vector<std::string> configs = read_manifest(open(std::string(kManifest)).bytes);
  for (const std::string& path : paths_) {
    Contents contents = open(inner_path(path));
    try {
      files_.emplace_back(std::move(contents));
    } catch (const Error&) {
      rethrow_at(quote(path));
    }
  }
  for (size_t i = 0; i < configs.size(); ++i) {
    if (configs[i].starts_with('/')) refuse_path(configs[i]);
    const std::string path = inner_path("metadata/" + configs[i]);
    if (i == 0) {
      read_config(open(path).bytes, path);
    } else {
      log(LogLevel::kWarning, join("only a package's first configuration counts, and not ", quote(path)));
    }
  }
}

std::vector<std::string> Package::read_manifest(std::string_view text) {
  std::vector<std::string> types, configs;
  try {
    const Json json = parse_json(text);
    const std::vector<std::string> keys = manifest_keys(json);
    const JsonObject manifest(json, keys);
    paths_ = manifest.texts("models");
    types = manifest.texts("model-types");
    configs = manifest.texts("configs");
    if (paths_.empty()) fail<ModelError>("it lists no \"models\"");
    wiring_ = wiring_in(manifest);
  } catch (const Error& error) {
    fail<ModelError>(kManifest, ": ", error.what());
  }
  for (const std::string& type : types) {
    if (type == "tflite" || type == "circle") continue;
    fail<ModelError>("it has a model of type ", quote(type), ", but Headrace runs \"tflite\" and \"circle\"");
  }
  return configs;
}

void Package::read_config(std::string_view text, const std::string& path) {
  if (text.find('\0') != std::string_view::npos)
    fail<ModelError>(quote(path), " is not UTF-8 text; save it as that");
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trimmed(text.substr(0, std::min(end, text.find('#'))));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (line.empty()) continue;
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos)
      fail<ModelError>(quote(path), ": ", quote(line), " is not of the form KEY=value");
    config_[std::string(trimmed(line.substr(0, equals)))] = trimmed(line.substr(equals + 1));
  }
  const auto threads = config_.find("NUM_THREADS");
  if (threads == config_.end()) return;
  const std::optional<int> count = parse_number<int>(threads->second);
  if (!count || *count < -1) {
    fail<ModelError>(quote(path), ": NUM_THREADS is ", quote(threads->second),
                     ", but must be a count, or -1 for all");
  }
  threads_ = *count;
}

GraphDef Package::translate(const std::string& signature) const {
  if (wiring_ && !signature.empty()) fail<InputError>("a package that joins models has no signatures");
  GraphDef graph = wiring_ ? tflite::translate(files_, *wiring_)
                           : tflite::translate(files_[0], files_[0].signature(signature));
  graph.threads = std::max(threads_, 0);
  for (const auto& [key, value] : config_) {
    if (!is_honoured(key, value))
      log(LogLevel::kWarning,
          join("the package's setting ", quote(join(key, "=", value)), " has no effect in Headrace"));
  }
  return graph;
}

Json Package::describe() const {
  Json models = Json::array();
  for (size_t i = 0; i < files_.size(); ++i) {
    models.push_back({{"path", paths_[i]}});
    models.back().update(tflite::describe(files_[i]));
  }
  return {{"format", "nnpackage"}, {"config", config_}, {"models", models}};
}

}  // namespace hr::tflite
