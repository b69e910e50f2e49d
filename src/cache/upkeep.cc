#include "cache/upkeep.h"

#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/environment.h"
#include "base/fail.h"
#include "base/paths.h"
#include "cache/entry_file.h"
#include "cache/times_file.h"

namespace hr::cache {
namespace {

using TimePoint = std::chrono::system_clock::time_point;

// All zeros if there is no such file.
struct stat status_of(const Path& path) {
  struct stat status = {};
  lstat(path.c_str(), &status);
  return status;
}

TimePoint last_use_in(const struct stat& status) {
  return TimePoint(std::chrono::seconds(status.st_atim.tv_sec) +
                   std::chrono::nanoseconds(status.st_atim.tv_nsec));
}

Listed describe_entry(const Path& folder, const std::string& key, Record record) {
  const struct stat status = status_of(folder / record.file);
  int64_t bytes = status.st_size + kRecordBytes;
  if (record.has_variables) bytes += status_of(folder / record.variables_file()).st_size;
  return {.key = key, .record = std::move(record), .bytes = bytes, .used = last_use_in(status)};
}

// Whether the cache wrote it, as an entry or as an entry's description of variables.
bool is_entry_file(const Path& folder, const std::string& name) {
  const bool is_variables = name.ends_with(".rdcpkt");
  const std::string entry = is_variables ? Path(name).replace_extension(".om").native() : name;
  const std::string_view mark = is_variables ? kVariablesMark : kEntryMark;
  return is_entry_name(entry) && read_file(folder / name, mark.size()) == mark;
}

void add_unlisted_files(const Path& folder, const std::set<std::string>& listed, Survey& found) {
  // That of KEY/NODE/NODE_<time>.om.
  constexpr int kMaxDepth = 2;
  constexpr auto kOptions = std::filesystem::directory_options::skip_permission_denied;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator file(folder, kOptions, error); file != end(file);
       file.increment(error)) {
    if (file.depth() == kMaxDepth) file.disable_recursion_pending();
    if (std::error_code ignored; file->is_directory(ignored)) found.folders.push_back(file->path());
    const std::string name = file->path().lexically_relative(folder);
    const bool is_weight = is_weight_name(name);
    if (listed.contains(name) || !(is_weight || is_entry_file(folder, name))) continue;
    const struct stat status = status_of(file->path());
    if (!S_ISREG(status.st_mode)) continue;
    std::map<std::string, int64_t>& sizes = is_weight ? found.weights : found.strays;
    sizes[name] = status.st_size;
    found.bytes += status.st_size;
  }
}

std::optional<std::vector<std::string>> weights_named_by(const Path& entry) {
  return weight_names_in(read_file(entry).value_or(""));
}

void remove_entry(const Writer& writer, const Record& record) {
  writer.remove(record.file);
  if (record.has_variables) writer.remove(record.variables_file());
}

void remove_temporary_files(const Path& folder, const Survey& found) {
  remove_abandoned_files(folder);
  for (const Path& inner : found.folders) remove_abandoned_files(inner);
}

void remove_measured_times(const Writer& writer) {
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(writer.folder(), ignored)) {
    const std::string name = file.path().filename();
    if (is_times_name(name)) writer.remove(name);
  }
}

/// Decides which entries stay, when it is shown the most recently used first.
class Budget {
 public:
  Budget(const Survey& survey, int64_t limit) : limit_(limit), unneeded_weights_(survey.weights) {}

  bool admits(const Listed& entry) {
    size_t& plans = plans_by_owner_[{entry.key, entry.record.node}];
    ++plans;
    if (plans > kPlansKept) return false;

    const std::set<std::string> names(entry.weights->begin(), entry.weights->end());
    bytes_ += entry.bytes;
    for (const std::string& name : names) {
      if (const auto weight = unneeded_weights_.find(name); weight != unneeded_weights_.end())
        bytes_ += weight->second;
    }
    if (bytes_ > limit_) return false;
    for (const std::string& name : names) unneeded_weights_.erase(name);
    return true;
  }

  /// The weight files that no admitted entry needs.
  const std::map<std::string, int64_t>& unneeded_weights() const { return unneeded_weights_; }

 private:
  const int64_t limit_;
  /// It only grows, so that no entry outlives a more recent one that did not fit.
  int64_t bytes_ = 0;
  std::map<std::string, int64_t> unneeded_weights_;
  std::map<std::pair<std::string, std::string>, size_t> plans_by_owner_;
};

// All but the `kPlansKept` that were used last.
std::set<std::string> least_recently_used(const Path& folder, std::vector<std::string> files) {
  std::vector<std::pair<TimePoint, std::string>> by_use;
  for (std::string& file : files) {
    const TimePoint used = last_use_in(status_of(folder / file));
    by_use.emplace_back(used, std::move(file));
  }
  std::ranges::sort(by_use, std::greater());
  std::set<std::string> oldest;
  for (size_t i = kPlansKept; i < by_use.size(); ++i) oldest.insert(std::move(by_use[i].second));
  return oldest;
}

}  // namespace

int64_t size_limit() {
  const std::string text = environment_variable("HEADRACE_CACHE_LIMIT");
  return parse_size(text.empty() ? "8G" : text, "HEADRACE_CACHE_LIMIT");
}

Survey survey(const Path& folder, bool is_thorough) {
  Survey found;
  std::set<std::string> listed;
  for (const std::string& key : list_keys(folder).keys) {
    const Index index(folder, key);
    if (index.has_own_records_in_another_layout()) {
      const int64_t bytes = status_of(folder / index.file_name()).st_size;
      found.strays[index.file_name()] = bytes;
      found.bytes += bytes;
    }
    for (Record& record : index.records()) {
      listed.insert(record.file);
      if (record.has_variables) listed.insert(record.variables_file());
      found.entries.push_back(describe_entry(folder, key, std::move(record)));
      found.bytes += found.entries.back().bytes;
    }
  }
  add_unlisted_files(folder, listed, found);
  std::ranges::stable_sort(found.entries, std::greater(), &Listed::used);
  if (!is_thorough) return found;

  const auto exists = [&](const std::string& weight) { return found.weights.contains(weight); };
  for (Listed& entry : found.entries) {
    entry.weights = weights_named_by(folder / entry.record.file);
    if (entry.weights && !std::ranges::all_of(*entry.weights, exists)) entry.weights.reset();
  }
  return found;
}

void prune(const Writer& writer, int64_t limit, const std::optional<std::string>& key) {
  const Survey found = survey(writer.folder());
  Budget budget(found, limit);
  std::map<std::string, std::set<std::string>> removed_by_key;
  for (const Listed& entry : found.entries) {
    const bool is_sound = entry.weights.has_value();
    if (is_sound && entry.key != key && budget.admits(entry)) continue;
    remove_entry(writer, entry.record);
    removed_by_key[entry.key].insert(entry.record.file);
  }
  for (const auto& [name, size] : budget.unneeded_weights()) writer.remove(name);
  for (const auto& [name, size] : found.strays) writer.remove(name);
  remove_temporary_files(writer.folder(), found);
  if (limit == 0) remove_measured_times(writer);
  // The indexes come last, because rewriting them needs room on the disk.
  for (const auto& [changed_key, files] : removed_by_key)
    Index(writer.folder(), changed_key).erase(writer, files);
}

void trim(const Writer& writer, int64_t limit) {
  const Survey found = survey(writer.folder(), /*is_thorough=*/false);
  if (found.bytes > limit) {
    prune(writer, limit);
  } else {
    remove_temporary_files(writer.folder(), found);
  }
}

void evict_old_plans(const Writer& writer, const std::string& key, const std::string& node,
                     const std::set<std::string>& needed_weights, int64_t limit) {
  const Path& folder = writer.folder();
  const Index index(folder, key);
  const std::set<std::string> evicted = least_recently_used(folder, index.files_of(node));
  const auto is_needed = [&](const std::string& weight) { return needed_weights.contains(weight); };
  bool may_leave_weights = false;
  for (const Record& record : index.records_of(evicted)) {
    const std::optional<std::vector<std::string>> weights = weights_named_by(folder / record.file);
    may_leave_weights |= !weights || !std::ranges::all_of(*weights, is_needed);
    remove_entry(writer, record);
  }
  index.erase(writer, evicted);
  // Only a survey can tell whether another entry needs them.
  if (may_leave_weights) prune(writer, limit);
}

}  // namespace hr::cache
