#include "serve/models/catalogue.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <utility>

#include "base/fail.h"
#include "serve/models/language_endpoint.h"
#include "serve/models/model_endpoint.h"
#include "serve/models/pipeline_endpoint.h"
#include "serve/models/repository.h"

namespace hr::serve {
namespace {

namespace fs = std::filesystem;
using Endpoints = std::vector<std::unique_ptr<Endpoint>>;

bool has_extension(const fs::path& path, std::string_view extension) {
  return equals_ignoring_case(path.extension().native(), extension);
}

bool is_language_model(const fs::path& path) {
  if (!fs::is_directory(path)) return has_extension(path, ".gguf");
  return fs::exists(path / "config.json") || fs::exists(path / "genai_config.json");
}

// A folder's name may have a dot in it, and so has one on a hub, such as Qwen2.5.
std::string name_for(const fs::path& path) {
  fs::path whole = fs::absolute(path).lexically_normal();
  if (!whole.has_filename()) whole = whole.parent_path();
  return fs::is_regular_file(path) || has_extension(path, ".gguf") ? whole.stem() : whole.filename();
}

class Opener {
 public:
  Opener(const Settings& settings, const Host& host) : settings_(settings), host_(host) {}

  Endpoints open_all(const std::vector<Entry>& entries) && {
    if (entries.empty()) fail<InputError>("there is nothing to serve; give at least one model");
    try {
      for (const Entry& entry : entries) open(entry);
    } catch (const fs::filesystem_error& error) {
      throw FileError(join("cannot read ", quote(error.path1().native()), ": ", error.code().message()),
                      error.code());
    }
    check_options_were_used();
    return std::move(endpoints_);
  }

 private:
  void open(const Entry& entry) {
    if (const auto* path = std::get_if<fs::path>(&entry.source)) return open_path(entry.name, *path);
    claim(entry.name);
    if (const auto* model = std::get_if<Model>(&entry.source)) return add_model(entry.name, *model, {});
    if (const auto* model = std::get_if<LanguageModel>(&entry.source))
      return add_language_model(entry.name, *model);
    // It shares in no owner.
    add_pipeline(entry.name, {std::shared_ptr<void>(), std::get<FlowGraph*>(entry.source)});
  }

  void open_path(const std::string& given_name, const fs::path& given) {
    if (given.empty()) fail<InputError>("a model's path is empty");
    const bool may_be_on_hub = host_.find_language_model && !fs::exists(given) &&
                               (!has_extension(given, ".json") && !has_extension(given, ".onnx"));
    const fs::path path = may_be_on_hub ? fs::path(host_.find_language_model(given)) : given;
    const std::string name = given_name.empty() ? name_for(given) : given_name;
    const bool is_plain_folder =
        fs::is_directory(path) && !is_language_model(path) && !fs::exists(path / "metadata/MANIFEST");
    if (is_plain_folder) return open_folder(name, path);
    claim(name);
    if (has_extension(path, ".json") && !fs::is_directory(path))
      return add_pipeline(name, std::make_shared<FlowGraph>(
                                    FlowGraph::load(path, host_.load_python, settings_.model.cache_dir)));
    open_model_file(name, path, {});
    if (path != given) endpoints_.back()->hub_name = given;
  }

  void open_folder(const std::string& name, const fs::path& folder) {
    const std::vector<fs::path> models = model_folders_in(folder);
    if (models.empty() && has_versions(folder)) return open_versions(name, folder);
    if (models.empty()) {
      fail<ModelError>(quote(folder.native()),
                       " is neither a language model nor a repository with NAME/1/model.onnx; ",
                       "to serve the files in it, name them");
    }
    for (const fs::path& model : models) open_versions(model.filename(), model);
  }

  // Never a pipeline, because that is code, and a repository's files are only data.
  void open_versions(const std::string& name, const fs::path& folder) {
    claim(name);
    const VersionedModel model = read_versioned_model(folder);
    for (const auto& [version, file] : model.files) {
      open_model_file(name, file, model.tuning);
      endpoints_.back()->version = version;
    }
  }

  void open_model_file(const std::string& name, const fs::path& path, const ModelTuning& tuning) {
    if (!is_language_model(path)) {
      has_opened_model_ = true;
      return add_model(name, Model(path, settings_.model), tuning);
    }
    has_opened_language_model_ = true;
    add_language_model(name, LanguageModel(path, {.threads = settings_.model.threads,
                                                  .cache_dir = settings_.model.cache_dir,
                                                  .context = settings_.context,
                                                  .weights = settings_.weights,
                                                  .tools = host_.text_tools}));
  }

  void claim(const std::string& name) {
    if (name.empty() || printable(name) != name)
      fail<InputError>("a model cannot be named ", quote(name), "; give it a name of printable characters");
    const auto ends_name = [&](std::string_view ending) { return name.ends_with(ending); };
    if (name.find("/versions/") != std::string::npos ||
        std::ranges::any_of(std::array{"/", "/infer", "/ready", "/config", "/stats"}, ends_name))
      fail<InputError>("a model cannot be named ", quote(name), ", which would be taken for a part of a URL");
    if (!names_.insert(name).second)
      fail<InputError>("two models are named ", quote(name), "; give one another name, as in NAME=PATH");
  }

  template <class Make>
  void add(const std::string& name, const Make& make) {
    try {
      endpoints_.push_back(make());
    } catch (const ModelError&) {
      rethrow_at(join(quote(name), " cannot be served"));
    }
  }

  void add_model(const std::string& name, const Model& model, const ModelTuning& tuning) {
    add(name, [&] { return make_model_endpoint(name, model, tuning); });
  }

  void add_pipeline(const std::string& name, const std::shared_ptr<FlowGraph>& flow) {
    add(name, [&] { return make_pipeline_endpoint(name, flow); });
  }

  void add_language_model(const std::string& name, const LanguageModel& model) {
    endpoints_.push_back(std::make_unique<LanguageEndpoint>(name, model));
  }

  void check_options_were_used() const {
    const ModelOptions& options = settings_.model;
    if (!has_opened_language_model_ && (settings_.context || !settings_.weights.empty()))
      fail<InputError>("--context and --weights are for language models, and none is served");
    if (!has_opened_model_ && (options.device != "cpu" || options.precision != Precision::kFloat32))
      fail<InputError>("--device and --precision are for ONNX and TFLite files, and none is served");
    if (!has_opened_model_ && !has_opened_language_model_ && options.threads != 0)
      fail<InputError>("--threads is for models, not pipelines");
  }

  const Settings& settings_;
  const Host& host_;
  Endpoints endpoints_;
  std::set<std::string> names_;
  bool has_opened_model_ = false;
  bool has_opened_language_model_ = false;
};

}  // namespace

Catalogue::Catalogue(const std::vector<Entry>& entries, const Settings& settings, const Host& host)
    : endpoints_(Opener(settings, host).open_all(entries)) {}

Endpoint* Catalogue::find(std::string_view name, std::string_view version) const {
  const auto found = std::find_if(endpoints_.rbegin(), endpoints_.rend(), [&](const auto& endpoint) {
    const bool has_name = endpoint->name == name || (!name.empty() && endpoint->hub_name == name);
    return has_name && (version.empty() || join(endpoint->version) == version);
  });
  return found == endpoints_.rend() ? nullptr : found->get();
}

Endpoint& Catalogue::at(std::string_view name, std::string_view version) const {
  if (Endpoint* endpoint = find(name, version)) return *endpoint;
  if (const Endpoint* newest = find(name))
    refuse(Status::kNotFound, quote(name), " has no version ", quote(version), "; its newest is ",
           newest->version);
  std::vector<std::string> names;
  for (const auto& endpoint : endpoints_) {
    if (names.empty() || names.back() != endpoint->name) names.push_back(endpoint->name);
  }
  // A name that looks like a path is not repeated.
  const std::string shown = name.find('/') == std::string_view::npos ? quote(name) : "of that name";
  refuse(Status::kNotFound, "there is no model ", shown, suggest(name, names));
}

}  // namespace hr::serve
