#include "cache/model_cache.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/fork.h"
#include "base/log.h"
#include "cache/upkeep.h"
#include "formats/json.h"

namespace hr::cache {
namespace {

// Checking the size surveys the whole folder. It is done at a process's first write there, and again after
// this fraction of the limit or this many entries.
constexpr int64_t kChecksPerLimit = 16;
constexpr int64_t kEntriesPerCheck = 1024;
// A folder is listed once in so many searches that each pays for about this many of its files.
constexpr size_t kFilesListedPerSearch = 32;

// What all the models of this process have done to each folder.
class FolderHistory {
 public:
  // Counts a new entry, and says whether the folder's size should now be checked against `limit`.
  bool count_entry(const Path& folder, int64_t bytes, int64_t limit) {
    const std::lock_guard lock(mutex_);
    Unchecked& unchecked = unchecked_[folder];
    unchecked.bytes += bytes;
    ++unchecked.entries;
    const bool is_due = unchecked.last_limit != limit || unchecked.bytes >= limit / kChecksPerLimit ||
                        unchecked.entries >= kEntriesPerCheck;
    if (is_due) unchecked = {.last_limit = limit};
    return is_due;
  }

  // Says whether it is the folder's first.
  bool count_warning(const Path& folder) {
    const std::lock_guard lock(mutex_);
    return warned_.insert(folder).second;
  }

 private:
  // What was written since the last check.
  struct Unchecked {
    std::optional<int64_t> last_limit;
    int64_t bytes = 0;
    int64_t entries = 0;
  };

  ForkSafeMutex mutex_;
  std::map<Path, Unchecked> unchecked_;
  std::set<Path> warned_;
};

FolderHistory& folder_history() {
  // Never destroyed, since threads may outlive the exit.
  static auto& history = *new FolderHistory;
  return history;
}

std::string describe_variables(const GraphDef& graph) {
  Json list = Json::array();
  for (const VariableDef& variable : graph.variables) {
    list.push_back({{"name", variable.name},
                    {"dtype", name_of(variable.initial.dtype())},
                    {"shape", variable.initial.shape()}});
  }
  return join(kVariablesMark, to_text(list), "}\n");
}

void warn_once(const Path& folder, std::string_view problem) {
  const bool is_first = folder_history().count_warning(folder);
  if (is_first) log(LogLevel::kWarning, join("what is compiled is not being cached: ", problem));
}

// The file of an entry that was made for the same content and node, if there is one.
std::optional<std::string> earlier_file_of(const Index& index, const Record& record) {
  for (const Record& other : index.records_with(record.content)) {
    if (other.content == record.content && other.node == record.node) return other.file;
  }
  return std::nullopt;
}

int64_t bytes_with_weights(const Encoded& entry) {
  std::unordered_set<Digest, Digest::Hash> counted;
  int64_t bytes = std::ssize(entry.bytes);
  for (const ir::Literal& weight : entry.weights) {
    const bool is_new = counted.insert(weight.key).second;
    if (is_new) bytes += static_cast<int64_t>(weight.tensor.byte_size());
  }
  return bytes;
}

}  // namespace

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
  if (common_.build.empty()) {
    is_writable_ = false;
    warn_once(location_.folder, "Headrace was linked without --build-id, so it cannot tell its own entries");
  }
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
  if (mapped) {
    verified_weights_.insert(key);
  } else {
    verified_weights_.erase(key);
  }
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
  for (const std::string& key : list_keys(location_.folder).keys) {
    for (const Record& record : Index(location_.folder, key).records_with(common_.weights)) {
      if (differences_from(record).empty()) return true;
    }
  }
  return false;
}

// It goes by the entry that comes nearest.
std::string ModelCache::explain_miss() const {
  std::optional<std::vector<std::string>> fewest;
  for (const Record& record : Index(location_.folder, location_.key).records()) {
    if (record.node != common_.node) continue;
    std::vector<std::string> differences = differences_from(record);
    if (!fewest || differences.size() <= fewest->size()) fewest = std::move(differences);
  }
  if (!fewest) return "there is no entry for it yet";
  if (fewest->empty()) return "these shapes are new";
  std::string text;
  for (const std::string& difference : *fewest) text += (text.empty() ? "" : ", and ") + difference;
  return text;
}

std::string ModelCache::describe(const Search& search) const {
  const std::string node = common_.node.empty() ? "" : join(", node ", quote(location_.node));
  return join(quote(location_.key), node, ", ", search.shapes);
}

// Listing a large folder at each miss would cost more than compiling. Indexes are always read afresh, so
// only a key that is newer than the listing is overlooked, and only for a few searches.
const std::vector<std::string>& ModelCache::recent_keys() {
  if (searches_until_listing_ > 0) {
    --searches_until_listing_;
    return keys_;
  }
  KeyListing listing = list_keys(location_.folder);
  keys_ = std::move(listing.keys);
  searches_until_listing_ = listing.files / kFilesListedPerSearch;
  return keys_;
}

// Throws Error, saying why the entry cannot be used.
CompiledStage ModelCache::read_entry(const Record& record, const Digest& content, WeightStore& store) const {
  const std::optional<std::string> bytes = read_file(location_.folder / record.file);
  if (!bytes) fail<Error>("it is missing");
  const std::vector<std::string> differences = differences_from(record);
  if (!differences.empty()) fail<Error>(differences[0]);
  Entry entry = decode(*bytes, content, store);
  for (const ir::Literal& weight : entry.pinned) store.pin(weight);
  mark_used(location_.folder / record.file);
  return std::move(entry.stage);
}

std::optional<CompiledStage> ModelCache::find_under(const std::string& key, Search& search) {
  const Digest content = content_of(search.stage);
  const std::string wanted = to_hex(content);
  std::vector<Record> records = Index(location_.folder, key).records_with(wanted);
  std::ranges::stable_partition(records, [&](const Record& record) { return record.node == common_.node; });
  for (const Record& record : records) {
    if (record.content != wanted) continue;
    try {
      CompiledStage stage = read_entry(record, content, search.store);
      log(LogLevel::kInfo, join("cache hit for ", describe(search), ": ", record.file));
      // A chosen key gets its own copy, which outlasts `cache clear --key` of the other.
      const bool is_elsewhere = key != location_.key || record.node != common_.node;
      if (is_elsewhere && location_.is_key_chosen) save(search.stage, search.shapes, stage, search.store);
      return stage;
    } catch (const Error& error) {
      if (search.problem.empty()) search.problem = join(record.file, " cannot be used: ", error.what());
    }
  }
  return std::nullopt;
}

std::optional<CompiledStage> ModelCache::find(const Digest& stage, const std::string& shapes,
                                              WeightStore& store) {
  Search search = {stage, shapes, store};
  if (std::optional<CompiledStage> found = find_under(location_.key, search)) return found;
  for (const std::string& key : recent_keys()) {
    if (key == location_.key) continue;
    if (std::optional<CompiledStage> found = find_under(key, search)) return found;
  }
  if (log_enabled(LogLevel::kInfo)) {
    const std::string reason = search.problem.empty() ? explain_miss() : search.problem;
    log(LogLevel::kInfo, join("cache miss for ", describe(search), ": ", reason));
  }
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
  is_writable_ = is_writable_ && has_same_weights();
  if (!is_writable_) return;
  const Digest content = content_of(stage);
  Record record = common_;
  record.shapes = shapes;
  record.content = to_hex(content);
  const auto name_of = [&](const Digest& key) { return name_of_weight(key); };
  const Encoded entry = encode({compiled, store.pinned()}, content, location_.smallest_weight_file, name_of);
  try {
    write(std::move(record), entry);
  } catch (const FileError& error) {
    is_writable_ = false;
    warn_once(location_.folder, error.what());
  }
}

// It leaves room for what may be written before the next check.
int64_t ModelCache::size_target() const { return limit_ - limit_ / kChecksPerLimit; }

void ModelCache::write(Record record, const Encoded& entry) {
  const int64_t bytes = bytes_with_weights(entry);
  if (bytes > size_target()) {
    warn_once(location_.folder, join("a plan and its weights take ", bytes,
                                     " bytes, which is too much for HEADRACE_CACHE_LIMIT"));
    return;
  }
  const Writer writer(location_.folder);
  const Index index(location_.folder, location_.key);
  const std::optional<std::string> earlier_file = earlier_file_of(index, record);
  record.file = earlier_file ? *earlier_file : new_file_name(index);
  std::vector<std::string> written;
  int64_t new_bytes = 0;
  try {
    new_bytes = write_files(writer, record, entry, written);
    // The index comes last, so that it never names an entry which a kill has left unfinished.
    if (earlier_file) {
      index.replace(writer, record);
    } else {
      index.add(writer, record);
    }
  } catch (const FileError&) {
    // A full disk should not stay full for nothing.
    std::error_code ignored;
    for (const std::string& name : written) std::filesystem::remove(location_.folder / name, ignored);
    throw;
  }
  mark_used(location_.folder / record.file);
  keep_within_limits(writer, index, entry, new_bytes);
}

// Names are unique only to the second, so a new one takes the first time from now on that is free.
std::string ModelCache::new_file_name(const Index& index) {
  next_name_time_ = std::max(next_name_time_, std::time(nullptr));
  while (true) {
    std::string name = entry_name(location_.key, location_.node, next_name_time_);
    ++next_name_time_;
    std::error_code ignored;
    if (!std::filesystem::exists(location_.folder / name, ignored) && !index.contains(name)) return name;
  }
}

bool ModelCache::has_weight_file(const ir::Literal& weight) {
  if (!verified_weights_.contains(weight.key))
    return find_weight(weight.key, {weight.tensor.dtype(), weight.tensor.shape()}).has_value();
  std::error_code ignored;
  return std::filesystem::exists(location_.folder / name_of_weight(weight.key), ignored);
}

int64_t ModelCache::write_files(const Writer& writer, const Record& record, const Encoded& entry,
                                std::vector<std::string>& written) {
  int64_t bytes = std::ssize(entry.bytes) + kRecordBytes;
  for (const ir::Literal& weight : entry.weights) {
    if (has_weight_file(weight)) continue;
    const std::string name = name_of_weight(weight.key);
    writer.write_weight(name, weight.tensor, threads_);
    written.push_back(name);
    verified_weights_.insert(weight.key);
    bytes += static_cast<int64_t>(weight.tensor.byte_size());
  }
  if (record.has_variables) {
    written.push_back(record.variables_file());
    writer.write(record.variables_file(), variables_);
    bytes += std::ssize(variables_);
  }
  written.push_back(record.file);
  writer.write(record.file, entry.bytes);
  return bytes;
}

// `index` is from before `entry` was added.
void ModelCache::keep_within_limits(const Writer& writer, const Index& index, const Encoded& entry,
                                    int64_t new_bytes) {
  const bool has_too_many_plans = index.has_more_entries_than(kPlansKept + kSparePlans, common_.node);
  if (has_too_many_plans) {
    std::set<std::string> needed_weights;
    for (const ir::Literal& weight : entry.weights) needed_weights.insert(name_of_weight(weight.key));
    evict_old_plans(writer, location_.key, common_.node, needed_weights, size_target());
  }
  const bool is_check_due = folder_history().count_entry(location_.folder, new_bytes, limit_);
  if (is_check_due) trim(writer, size_target());
  // Eviction frees the earliest names, so the times in them need not run ever further ahead of the clock.
  if (has_too_many_plans || is_check_due) next_name_time_ = 0;
}

}  // namespace hr::cache
