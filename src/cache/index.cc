#include "cache/index.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "base/fail.h"
#include "formats/json.h"

namespace hr::cache {
namespace {

constexpr size_t kLongestKey = 128;
constexpr std::string_view kTimePattern = "_YYYYMMDDhhmmss.om";
constexpr std::pair<const char*, std::string Record::*> kFields[] = {
    {"node", &Record::node},       {"model", &Record::model},   {"shapes", &Record::shapes},
    {"content", &Record::content}, {"graph", &Record::graph},   {"weights", &Record::weights},
    {"build", &Record::build},     {"target", &Record::target}, {"threads", &Record::threads}};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool fits_key(char letter) {
  return is_digit(letter) || ((letter | 32) >= 'a' && (letter | 32) <= 'z') || letter == '_' || letter == '-';
}

std::optional<Record> record_in(const Json& item, const std::string& key) {
  const auto has_text = [&](const char* name) { return item.contains(name) && item[name].is_string(); };
  if (!has_text("cache_file_name")) return std::nullopt;
  Record record = {item["cache_file_name"], has_text("var_desc_file_name")};
  for (const auto& [name, field] : kFields) {
    if (!has_text(name)) return std::nullopt;
    record.*field = item[name];
  }
  return is_entry_name(record.file) && record.file.starts_with(key) ? std::optional(record) : std::nullopt;
}

}  // namespace

bool is_valid_key(std::string_view key) {
  return !key.empty() && key.size() <= kLongestKey && std::ranges::all_of(key, fits_key);
}

void check_key(const std::string& key) {
  if (!is_valid_key(key))
    fail<InputError>("the key is ", quote(key), ", but must be 1 to 128 letters, digits, _ or -");
}

std::string key_like(std::string_view text) {
  std::string key(text.substr(0, kLongestKey));
  std::ranges::replace_if(key, std::not_fn(fits_key), '_');
  return key.empty() ? "model" : key;
}

bool is_entry_name(const std::string& name) {
  if (name.size() <= kTimePattern.size() || !name.ends_with(".om")) return false;
  const size_t end = name.size() - kTimePattern.size();
  const Path stem = name.substr(0, end);
  const auto parts = std::distance(stem.begin(), stem.end());
  return name[end] == '_' && std::all_of(&name[end + 1], &name[name.size() - 3], is_digit) &&
         (parts == 1 || parts == 3) &&
         std::all_of(stem.begin(), stem.end(), [](const Path& part) { return is_valid_key(part.native()); });
}

// Names are unique only to the second, so an entry may take a later one.
std::string new_entry_name(const Path& folder, const std::string& key, const std::string& node,
                           const std::vector<Record>& records) {
  const std::string stem = node.empty() ? key : join(key, "/", key_like(node), "/", key_like(node));
  for (std::time_t time = std::time(nullptr);; ++time) {
    std::tm parts = {};
    std::array<char, 32> text = {};
    const std::string name =
        stem + std::string(text.data(), std::strftime(text.data(), text.size(), "_%Y%m%d%H%M%S.om",
                                                      gmtime_r(&time, &parts)));
    std::error_code ignored;
    if (std::ranges::count(records, name, &Record::file) == 0 &&
        !std::filesystem::exists(folder / name, ignored))
      return name;
  }
}

std::vector<std::string> keys_in(const Path& folder) {
  std::vector<std::string> keys;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    if (file->path().extension() == ".idx" && is_valid_key(file->path().stem().native()))
      keys.push_back(file->path().stem());
  }
  std::ranges::sort(keys);
  return keys;
}

std::vector<Record> read_index(const Path& folder, const std::string& key, std::string_view wanted) {
  const std::string text = read_file(folder / (key + ".idx"), size_t{64} << 20).value_or("");
  if (text.find(wanted) == std::string::npos) return {};
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("cache_file_list")) return {};
  std::vector<Record> records;
  for (const Json& item : json["cache_file_list"]) {
    if (std::optional<Record> record = record_in(item, key)) records.push_back(std::move(*record));
  }
  return records;
}

void write_index(const Writer& writer, const std::string& key, const std::vector<Record>& records) {
  if (records.empty()) return writer.remove(key + ".idx");
  Json index;
  for (const Record& record : records) {
    Json& item =
        index["cache_file_list"].emplace_back(Json{{"cache_file_name", record.file}, {"graph_key", key}});
    if (record.has_variables) item["var_desc_file_name"] = record.variables_file();
    for (const auto& [name, field] : kFields) item[name] = record.*field;
  }
  writer.write(key + ".idx", index.dump(4, ' ', false, Json::error_handler_t::replace), "\n");
}

}  // namespace hr::cache
