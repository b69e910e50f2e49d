#include "cache/model_cache.h"

#include <algorithm>
#include <mutex>

#include "base/environment.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "cache/upkeep.h"
#include "formats/json.h"

namespace hr::cache {
namespace {

// Checking the size reads every index. It is done at a model's first write, and again after this
// fraction of the limit or 32 entries.
constexpr int kChecksPerLimit = 16;

std::string describe_variables(const GraphDef& graph) {
  Json list = Json::array();
  for (const VariableDef& variable : graph.variables)
    list.push_back({{"name", variable.name},
                    {"dtype", name_of(variable.initial.dtype())},
                    {"shape", variable.initial.shape()}});
  return join(kVariablesMark, to_text(list), "}\n");
}

void warn_once(const Path& folder, std::string_view problem) {
  static auto& mutex = *new std::mutex;  // Both outlive threads at exit.
  static auto& warned = *new std::set<Path>;
  const std::lock_guard lock(mutex);
  if (warned.insert(folder).second)
    log(LogLevel::kWarning, join("what is compiled is not being cached: ", problem));
}

}  // namespace

Location locate(const Path& folder, const std::optional<std::string>& key, std::string_view name) {
  if (key) check_key(*key);
  const Path chosen = folder.empty() ? Path(environment_variable("HEADRACE_CACHE_DIR")) : folder;
  if (!chosen.empty()) size_limit();
  std::error_code ignored;
  return {.folder = chosen.empty() ? chosen : std::filesystem::absolute(chosen, ignored),
          .key = key.value_or(key_like(name)),
          .is_key_chosen = key.has_value()};
}

ModelCache::ModelCache(Location location, const GraphDef& graph, const std::string& model,
                       std::string_view target, int threads)
    : location_(std::move(location)),
      graph_(graph),
      threads_(threads),
      fingerprint_(fingerprint_of(graph, threads)),
      common_{.has_variables = !graph.variables.empty(),
              .node = printable(location_.node),
              .model = printable(model),
              .graph = to_hex(fingerprint_.graph),
              .weights = to_hex(fingerprint_.weights),
              .build = build_id(),
              .target = std::string(target),
              .threads = join(threads)},
      variables_(describe_variables(graph)),
      limit_(size_limit()) {
  if (!common_.build.empty()) return;
  is_writable_ = false;
  warn_once(location_.folder, "Headrace was linked without --build-id, so it cannot tell its own entries");
}

Digest ModelCache::content_of(const Digest& stage) const {
  return digest_of(join(to_hex(stage), common_.graph, common_.weights, common_.build, common_.target, " ",
                        common_.threads, " ", location_.smallest_weight_file));
}

std::string ModelCache::name_of_weight(const Digest& key) const {
  return weight_name(digest_of(join(to_hex(key), common_.build, common_.target)));
}

std::optional<Tensor> ModelCache::find_weight(const Digest& key, const ir::Type& type) {
  if (type.bytes() < location_.smallest_weight_file) return std::nullopt;
  std::optional<Tensor> mapped = map_weight(location_.folder, name_of_weight(key), type, threads_);
  mapped ? void(sound_.insert(key)) : void(sound_.erase(key));
  return mapped;
}

std::vector<std::string> ModelCache::differences_from(const Record& record) const {
  std::vector<std::string> found;
  if (record.has_variables && read_file(location_.folder / record.variables_file()) != variables_) {
    found.emplace_back("the description of the variables has changed");
  } else if (record.graph != common_.graph) {
    found.emplace_back("the graph has changed");
  } else if (record.weights != common_.weights) {
    found.emplace_back("the weights have changed");
  }
  if (record.build != common_.build) found.emplace_back("it was compiled by another build of Headrace");
  if (record.target != common_.target)
    found.push_back(join("it was compiled for the processor and precision ", printable(record.target)));
  if (record.threads != common_.threads)
    found.push_back(join("it was compiled with the option threads=", printable(record.threads)));
  return found;
}

bool ModelCache::knows_model() const {
  return std::ranges::any_of(keys_in(location_.folder), [&](const std::string& key) {
    return std::ranges::any_of(read_index(location_.folder, key, common_.weights),
                               [&](const Record& record) { return differences_from(record).empty(); });
  });
}

// By the entry that comes nearest.
std::string ModelCache::explain_miss() const {
  std::optional<std::vector<std::string>> fewest;
  for (const Record& record : read_index(location_.folder, location_.key)) {
    if (record.node != common_.node) continue;
    if (std::vector<std::string> found = differences_from(record); !fewest || found.size() <= fewest->size())
      fewest = std::move(found);
  }
  if (!fewest) return "there is no entry for it yet";
  std::string text;
  for (const std::string& difference : *fewest) text += (text.empty() ? "" : ", and ") + difference;
  return text.empty() ? "these shapes are new" : text;
}

std::optional<CompiledStage> ModelCache::find(const Digest& stage, const std::string& shapes,
                                              WeightStore& store) {
  const Digest content = content_of(stage);
  const std::string subject = join(
      quote(location_.key), common_.node.empty() ? "" : join(", node ", quote(location_.node)), ", ", shapes);
  std::vector<std::string> keys = keys_in(location_.folder);
  std::ranges::stable_partition(keys, [&](const std::string& key) { return key == location_.key; });
  std::string problem;
  for (const std::string& key : keys) {
    std::vector<Record> records = read_index(location_.folder, key, to_hex(content));
    std::erase_if(records, [&](const Record& record) { return record.content != to_hex(content); });
    std::ranges::stable_partition(records, [&](const Record& record) { return record.node == common_.node; });
    for (const Record& record : records) {
      try {
        const std::optional<std::string> bytes = read_file(location_.folder / record.file);
        if (!bytes) fail<Error>("it is missing");
        if (const auto differences = differences_from(record); !differences.empty())
          fail<Error>(differences[0]);
        Entry entry = decode(*bytes, content, store);
        for (const ir::Literal& weight : entry.pinned) store.pin(weight);
        mark_used(location_.folder / record.file);
        log(LogLevel::kInfo, join("cache hit for ", subject, ": ", record.file));
        // A chosen key gets its own copy, which outlasts `cache clear --key` of the other.
        const bool is_elsewhere = key != location_.key || record.node != common_.node;
        if (is_elsewhere && location_.is_key_chosen) save(stage, shapes, entry.stage, store);
        return std::move(entry.stage);
      } catch (const Error& error) {
        if (problem.empty()) problem = join(record.file, " cannot be used: ", error.what());
      }
    }
  }
  if (log_enabled(LogLevel::kInfo))
    log(LogLevel::kInfo, join("cache miss for ", subject, ": ", problem.empty() ? explain_miss() : problem));
  return std::nullopt;
}

// A file that was rewritten under its old size and date must not put new weights under the old digest.
bool ModelCache::has_same_weights() const {
  try {
    return std::ranges::all_of(fingerprint_.files, &FileBytes::is_untouched) ||
           fingerprint_of(graph_, threads_).weights == fingerprint_.weights;
  } catch (const Error&) {
    return false;
  }
}

void ModelCache::save(const Digest& stage, const std::string& shapes, const CompiledStage& compiled,
                      const WeightStore& store) {
  if (!is_writable_ || !(is_writable_ = has_same_weights())) return;
  Record record = common_;
  record.shapes = shapes;
  record.content = to_hex(content_of(stage));
  try {
    write(std::move(record),
          encode({compiled, store.pinned()}, content_of(stage), location_.smallest_weight_file,
                 [&](const Digest& key) { return name_of_weight(key); }));
  } catch (const FileError& error) {
    is_writable_ = false;
    warn_once(location_.folder, error.what());
  }
}

void ModelCache::write_weights(const Writer& writer, const std::vector<ir::Literal>& weights,
                               std::vector<std::string>& written) {
  for (const ir::Literal& weight : weights) {
    const std::string name = name_of_weight(weight.key);
    std::error_code ignored;
    if (sound_.contains(weight.key)
            ? std::filesystem::exists(location_.folder / name, ignored)
            : find_weight(weight.key, {weight.tensor.dtype(), weight.tensor.shape()}).has_value())
      continue;
    writer.write_weight(name, weight.tensor, threads_);
    written.push_back(name);
    sound_.insert(weight.key);
    unchecked_ +=
        static_cast<double>(weight.tensor.byte_size()) / static_cast<double>(limit_) * kChecksPerLimit;
  }
}

void ModelCache::write(Record record, const Encoded& entry) {
  std::unordered_set<Digest, Digest::Hash> counted;
  int64_t bytes = std::ssize(entry.bytes);
  for (const ir::Literal& weight : entry.weights)
    bytes += counted.insert(weight.key).second ? static_cast<int64_t>(weight.tensor.byte_size()) : 0;
  // Room is left for what may be written before the next check.
  const int64_t target = limit_ - limit_ / kChecksPerLimit;
  if (bytes > target)
    return warn_once(location_.folder, join("a plan and its weights take ", bytes,
                                            " bytes, which is too much for HEADRACE_CACHE_LIMIT"));

  const Writer writer(location_.folder);
  std::vector<Record> records = read_index(location_.folder, location_.key);
  const auto old = std::ranges::find_if(records, [&](const Record& other) {
    return other.content == record.content && other.node == record.node;
  });
  record.file = old != records.end()
                    ? old->file
                    : new_entry_name(location_.folder, location_.key, location_.node, records);
  (old != records.end() ? *old : records.emplace_back()) = record;
  std::vector<std::string> written;
  try {
    write_weights(writer, entry.weights, written);
    if (record.has_variables) writer.write(written.emplace_back(record.variables_file()), variables_);
    writer.write(written.emplace_back(record.file), entry.bytes);
    write_index(writer, location_.key, records);
  } catch (const FileError&) {
    // A full disk should not stay full for nothing.
    std::error_code ignored;
    for (const std::string& name : written) std::filesystem::remove(location_.folder / name, ignored);
    throw;
  }
  mark_used(location_.folder / record.file);
  unchecked_ +=
      1.0 / 32 + static_cast<double>(entry.bytes.size()) / static_cast<double>(limit_) * kChecksPerLimit;
  if (unchecked_ >= 1) unchecked_ = 0, trim(writer, target);
}

}  // namespace hr::cache
