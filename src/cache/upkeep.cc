#include "cache/upkeep.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/environment.h"
#include "base/fail.h"
#include "base/paths.h"
#include "cache/entry_file.h"
#include "cache/times_file.h"

namespace hr::cache {
namespace {

// For one key or node. It bounds the index, and what an endless run of new shapes can take.
constexpr int kMostPlans = 256;
// About what an entry takes in its index.
constexpr int64_t kRecordBytes = 1024;

struct stat status_of(const Path& path) {
  struct stat status = {};
  lstat(path.c_str(), &status);
  return status;
}

bool is_stray(const Path& folder, const std::string& name) {
  const bool has_variables = name.ends_with(".rdcpkt");
  const std::string_view mark = has_variables ? kVariablesMark : kEntryMark;
  return is_entry_name(has_variables ? Path(name).replace_extension(".om").native() : name) &&
         read_file(folder / name, mark.size()) == mark;
}

void find_unlisted_files(const Path& folder, const std::set<std::string>& listed, Survey& found) {
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator
           file(folder, std::filesystem::directory_options::skip_permission_denied, error),
       end;
       file != end; file.increment(error)) {
    if (file.depth() == 2) file.disable_recursion_pending();
    const std::string name = file->path().lexically_relative(folder);
    if (std::error_code ignored; file->is_directory(ignored)) found.folders.push_back(file->path());
    if (listed.contains(name) || !(is_weight_name(name) || is_stray(folder, name))) continue;
    const struct stat status = status_of(file->path());
    if (S_ISREG(status.st_mode))
      found.bytes += (is_weight_name(name) ? found.weights : found.strays)[name] = status.st_size;
  }
}

// Counts entries by owner, and says whether this one still has a place.
class Quota {
 public:
  bool admits(const Listed& entry) { return ++counts_[{entry.key, entry.record.node}] <= kMostPlans; }

 private:
  std::map<std::pair<std::string, std::string>, int> counts_;
};

}  // namespace

int64_t size_limit() {
  const std::string text = environment_variable("HEADRACE_CACHE_LIMIT");
  return parse_size(text.empty() ? "8G" : text, "HEADRACE_CACHE_LIMIT");
}

Survey survey(const Path& folder, bool is_thorough) {
  Survey found;
  std::set<std::string> listed;
  for (const std::string& key : keys_in(folder)) {
    for (const Record& record : read_index(folder, key)) {
      const struct stat status = status_of(folder / record.file);
      const int64_t bytes = status.st_size + kRecordBytes +
                            (record.has_variables ? status_of(folder / record.variables_file()).st_size : 0);
      const auto used =
          std::chrono::seconds(status.st_atim.tv_sec) + std::chrono::nanoseconds(status.st_atim.tv_nsec);
      found.entries.push_back({key, record, bytes, std::chrono::system_clock::time_point(used)});
      found.bytes += bytes;
      listed.insert(record.file);
      if (record.has_variables) listed.insert(record.variables_file());
    }
  }
  find_unlisted_files(folder, listed, found);
  std::ranges::stable_sort(found.entries, std::greater(), &Listed::used);
  for (Listed& entry : std::span(found.entries).first(is_thorough ? found.entries.size() : 0)) {
    entry.weights = weight_names_in(read_file(folder / entry.record.file).value_or(""));
    if (entry.weights && !std::ranges::all_of(*entry.weights, [&](const std::string& name) {
          return found.weights.contains(name);
        }))
      entry.weights.reset();
  }
  return found;
}

void prune(const Writer& writer, int64_t limit, const std::optional<std::string>& key) {
  const Survey found = survey(writer.folder());
  std::map<std::string, int64_t> unneeded = found.weights;
  std::map<std::string, std::set<std::string>> removed;
  Quota quota;
  int64_t bytes = 0;
  for (const Listed& entry : found.entries) {
    if (entry.weights && entry.key != key && quota.admits(entry)) {
      bytes += entry.bytes;
      const std::set<std::string> names(entry.weights->begin(), entry.weights->end());
      for (const std::string& name : names) bytes += unneeded.contains(name) ? unneeded[name] : 0;
      if (bytes <= limit) {
        for (const std::string& name : names) unneeded.erase(name);
        continue;
      }
    }
    removed[entry.key].insert(entry.record.file);
    writer.remove(entry.record.file);
    if (entry.record.has_variables) writer.remove(entry.record.variables_file());
  }
  unneeded.insert(found.strays.begin(), found.strays.end());
  for (const auto& [name, size] : unneeded) writer.remove(name);
  remove_abandoned_files(writer.folder());
  for (const Path& folder : found.folders) remove_abandoned_files(folder);
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(writer.folder(), ignored)) {
    if (limit == 0 && is_times_name(file.path().filename())) writer.remove(file.path().filename());
  }
  // Last, because it needs room on the disk.
  for (const auto& files : removed) {
    std::vector<Record> records = read_index(writer.folder(), files.first);
    std::erase_if(records, [&](const Record& record) { return files.second.contains(record.file); });
    write_index(writer, files.first, records);
  }
}

void trim(const Writer& writer, int64_t limit) {
  const Survey found = survey(writer.folder(), false);
  Quota quota;
  if (found.bytes > limit ||
      !std::ranges::all_of(found.entries, [&](const Listed& entry) { return quota.admits(entry); }))
    prune(writer, limit);
}

}  // namespace hr::cache
