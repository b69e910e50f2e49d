// Filling the compile cache, and looking after it.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <set>
#include <utility>

#include "base/fail.h"
#include "base/progress.h"
#include "cache/upkeep.h"
#include "cli/values.h"
#include "engine/engine.h"
#include "flow/layout/layout.h"

namespace hr::cli {
namespace {

std::filesystem::path cache_folder_of(const Arguments& arguments) {
  std::filesystem::path folder = cache::locate(arguments.cache_dir, {}, "").folder;
  if (folder.empty()) fail<UsageError>("name the cache's folder with --cache-dir or HEADRACE_CACHE_DIR");
  return folder;
}

std::vector<std::pair<std::string, Model>> models_in(const Arguments& arguments, const Host& host) {
  if (!is_pipeline_name(arguments.file))
    return {{arguments.file, Model(arguments.file, arguments.model_options())}};
  const FlowGraph graph =
      FlowGraph::load(arguments.file, host.load_python, arguments.cache_dir, arguments.key);
  std::vector<std::pair<std::string, Model>> models;
  for (const flow::StageLayout& stage : flow::layout_of(graph).stages) {
    if (const auto* model = std::get_if<Model>(&stage.task)) models.emplace_back(stage.name, *model);
  }
  return models;
}

// Entries share weights, so these do not add up to the cache's size.
int64_t weight_bytes_of(const cache::Listed& entry, const cache::Survey& survey) {
  if (!entry.weights) return 0;
  int64_t bytes = 0;
  for (const std::string& name : std::set(entry.weights->begin(), entry.weights->end()))
    bytes += survey.weights.at(name);
  return bytes;
}

const char* state_of(const cache::Listed& entry) {
  if (!entry.weights) return "damaged";
  return entry.record.build == cache::build_id() ? "ok" : "other build";
}

std::string last_use_of(const cache::Listed& entry) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(entry.used));
}

Json entry_json(const cache::Listed& entry, const cache::Survey& survey) {
  const cache::Record& record = entry.record;
  return {{"key", entry.key},
          {"node", record.node},
          {"model", record.model},
          {"shapes", record.shapes},
          {"target", record.target},
          {"threads", record.threads},
          {"file", record.file},
          {"bytes", entry.bytes},
          {"weight_bytes", weight_bytes_of(entry, survey)},
          {"used", last_use_of(entry)},
          {"state", state_of(entry)}};
}

void print_entry(const cache::Listed& entry, const cache::Survey& survey) {
  const cache::Record& record = entry.record;
  std::string owner = entry.key;
  if (!record.node.empty()) owner += "/" + record.node;
  if (!record.model.empty()) owner += join(" (", record.model, ")");
  const std::string details = join(record.file, ", ", record.target, ", threads ", record.threads, ", ",
                                   mebibytes_text(weight_bytes_of(entry, survey)), " of weights, used ",
                                   last_use_of(entry), ", ", state_of(entry));
  print(join(printable(owner), ": ", printable(record.shapes), "\n  ", printable(details), "\n"));
}

void list_entries(const Arguments& arguments, const std::filesystem::path& folder) {
  cache::Survey survey = cache::survey(folder, /*is_thorough=*/true);
  if (arguments.key)
    std::erase_if(survey.entries, [&](const cache::Listed& entry) { return entry.key != *arguments.key; });
  if (arguments.json) {
    Json entries = Json::array();
    for (const cache::Listed& entry : survey.entries) entries.push_back(entry_json(entry, survey));
    print_json({{"entries", entries}, {"bytes", survey.bytes}});
    return;
  }
  for (const cache::Listed& entry : survey.entries) print_entry(entry, survey);
  const size_t count = survey.entries.size();
  print(join(count, count == 1 ? " entry" : " entries", "; the cache holds ", mebibytes_text(survey.bytes),
             "\n"));
}

// The size that the cache must get under, once the entries of --key are gone.
int64_t size_to_keep(const Arguments& arguments, const std::string& action) {
  if (action == "clear") return arguments.key ? INT64_MAX : 0;
  if (arguments.max_size.empty()) return cache::size_limit();
  try {
    return parse_size(arguments.max_size, "--max-size");
  } catch (const InputError& error) {
    throw UsageError(error.what());
  }
}

void remove_entries(const Arguments& arguments, const std::filesystem::path& folder, int64_t kept_size) {
  const cache::Survey before = cache::survey(folder, /*is_thorough=*/false);
  cache::prune(cache::Writer(folder), kept_size, arguments.key);
  const cache::Survey after = cache::survey(folder, /*is_thorough=*/false);
  const int64_t removed = std::ssize(before.entries) - std::ssize(after.entries);
  const int64_t freed_bytes = before.bytes - after.bytes;
  if (arguments.json) {
    print_json({{"removed", removed}, {"freed_bytes", freed_bytes}, {"bytes", after.bytes}});
  } else {
    print(join("removed ", removed, " of ", before.entries.size(), " entries, and freed ",
               mebibytes_text(freed_bytes), "\n"));
  }
}

}  // namespace

int compile_ahead(const Arguments& arguments, const Host& host) {
  const std::filesystem::path folder = cache_folder_of(arguments);
  const std::vector<std::pair<std::string, Model>> models = models_in(arguments, host);
  // Models may give one name to different inputs, so the sizes are checked together and chosen apart.
  std::vector<std::vector<TensorSpec>> inputs;
  for (const auto& [name, model] : models) inputs.push_back(model.inputs());
  const std::vector<NamedShapes> shapes = choose_shapes_for_each(arguments, inputs);

  Json done = Json::array();
  Progress progress("models");
  for (const auto& [name, model] : models) {
    const ModelSummary summary = model.compile(shapes[done.size()]);
    Compiler& compiler = Engine::of(model).compiler();
    done.push_back({{"name", name},
                    {"cache", compiler.cache_state()},
                    {"is_static", summary.is_static},
                    {"arena_bytes", summary.arena_bytes},
                    {"weight_bytes", summary.weight_bytes}});
    progress.hide();
    if (!compiler.probe_cache())
      fail<Error>(quote(name), " was compiled, but could not be stored in ", quote(folder.native()));
    if (!arguments.json) {
      const char* outcome = compiler.cache_state() == "hit" ? "already cached" : "compiled";
      const char* remark = summary.is_static ? "" : "; the plans that depend on data are cached as they run";
      print(join(printable(name), ": ", outcome, ", ", mebibytes_text(summary.weight_bytes), " of weights",
                 remark, "\n"));
    }
    progress.show(std::ssize(done), static_cast<double>(done.size()) / static_cast<double>(models.size()));
  }
  if (arguments.json) print_json({{"models", done}});
  return 0;
}

int manage_cache(const Arguments& arguments, const std::string& action) {
  const std::filesystem::path folder = cache_folder_of(arguments);
  const int64_t kept_size = size_to_keep(arguments, action);
  if (!is_folder(folder)) fail<Error>(quote(folder.native()), " is not a folder");
  if (action == "list") {
    list_entries(arguments, folder);
  } else {
    remove_entries(arguments, folder, kept_size);
  }
  return 0;
}

}  // namespace hr::cli
