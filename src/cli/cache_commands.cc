// Filling the compile cache, and looking after it.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include "base/progress.h"
#include "cache/upkeep.h"
#include "cli/values.h"
#include "engine/engine.h"
#include "flow/ports.h"

namespace hr::cli {
namespace {

std::filesystem::path folder_of(const Arguments& arguments) {
  std::filesystem::path folder = cache::locate(arguments.cache_dir, {}, "").folder;
  if (folder.empty()) fail<UsageError>("name the cache's folder with --cache-dir or HEADRACE_CACHE_DIR");
  return folder;
}

std::string mebibytes(int64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / 0x1p20);
}

std::vector<std::pair<std::string, Model>> models_in(const Arguments& arguments, const Host& host) {
  if (!has_extension(arguments.file, ".json"))
    return {{arguments.file, Model(arguments.file, arguments.model_options())}};
  const FlowGraph graph =
      FlowGraph::load(arguments.file, host.load_python, arguments.cache_dir, arguments.key);
  std::vector<std::pair<std::string, Model>> models;
  for (const flow::StageLayout& stage : flow::Access::runtime_of(graph).layout().stages) {
    if (const auto* model = std::get_if<Model>(&stage.task)) models.emplace_back(stage.name, *model);
  }
  return models;
}

void list(const Arguments& arguments, const cache::Survey& survey) {
  Json entries = Json::array();
  for (const cache::Listed& entry : survey.entries) {
    if (arguments.key && entry.key != arguments.key) continue;
    const cache::Record& record = entry.record;
    int64_t weight_bytes = 0;
    const std::vector<std::string> names = entry.weights.value_or(std::vector<std::string>());
    for (const std::string& name : std::set(names.begin(), names.end()))
      weight_bytes += survey.weights.at(name);
    const std::string used = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(entry.used));
    const char* state = !entry.weights ? "damaged" : record.build != cache::build_id() ? "other build" : "ok";
    entries.push_back({{"key", entry.key},
                       {"node", record.node},
                       {"model", record.model},
                       {"shapes", record.shapes},
                       {"target", record.target},
                       {"threads", record.threads},
                       {"file", record.file},
                       {"bytes", entry.bytes},
                       {"weight_bytes", weight_bytes},
                       {"used", used},
                       {"state", state}});
    if (arguments.json) continue;
    print(printable(join(entry.key, record.node.empty() ? "" : "/", record.node,
                         record.model.empty() ? "" : join(" (", record.model, ")"), ": ", record.shapes)) +
          "\n");
    print(printable(join("  ", record.file, ", ", record.target, ", threads ", record.threads, ", ",
                         mebibytes(weight_bytes), " of weights, used ", used, ", ", state)) +
          "\n");
  }
  print(arguments.json ? to_text({{"entries", entries}, {"bytes", survey.bytes}}) + "\n"
                       : join(entries.size(), entries.size() == 1 ? " entry" : " entries",
                              "; the cache holds ", mebibytes(survey.bytes), "\n"));
}

}  // namespace

int compile_ahead(const Arguments& arguments, const Host& host) {
  const std::filesystem::path folder = folder_of(arguments);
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
    if (!arguments.json)
      print(join(printable(name), compiler.cache_state() == "hit" ? ": already cached, " : ": compiled, ",
                 mebibytes(static_cast<int64_t>(summary.weight_bytes)), " of weights",
                 summary.is_static ? "" : "; the plans that depend on data are cached as they run", "\n"));
    progress.show(std::ssize(done), static_cast<double>(done.size()) / static_cast<double>(models.size()));
  }
  if (arguments.json) print(to_text({{"models", done}}) + "\n");
  return 0;
}

int manage_cache(const Arguments& arguments, const std::string& action) {
  const std::filesystem::path folder = folder_of(arguments);
  int64_t limit = action == "clear" ? (arguments.key ? INT64_MAX : 0) : cache::size_limit();
  try {
    if (!arguments.max_size.empty()) limit = parse_size(arguments.max_size, "--max-size");
  } catch (const InputError& error) {
    throw UsageError(error.what());
  }
  if (std::error_code error; !std::filesystem::is_directory(folder, error))
    fail<Error>(quote(folder.native()), " is not a folder");
  const cache::Survey before = cache::survey(folder, action == "list");
  if (action == "list") return list(arguments, before), 0;

  cache::prune(cache::Writer(folder), limit, arguments.key);
  const cache::Survey after = cache::survey(folder, false);
  const int64_t removed = std::ssize(before.entries) - std::ssize(after.entries);
  print(arguments.json ? to_text({{"removed", removed},
                                  {"freed_bytes", before.bytes - after.bytes},
                                  {"bytes", after.bytes}}) +
                             "\n"
                       : join("removed ", removed, " of ", before.entries.size(), " entries, and freed ",
                              mebibytes(before.bytes - after.bytes), "\n"));
  return 0;
}

}  // namespace hr::cli
