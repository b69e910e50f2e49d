#include "cache/index.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "formats/json.h"

namespace hr::cache {
namespace {

constexpr size_t kMaxKeyLength = 128;
constexpr size_t kMaxIndexBytes = size_t{64} << 20;
constexpr std::string_view kTimeSuffix = "_YYYYMMDDhhmmss.om";
constexpr std::string_view kEntryExtension = ".om";

constexpr std::string_view kIndexOpening = "{\"cache_file_list\": [\n";
constexpr std::string_view kLineSeparator = ",\n";
constexpr std::string_view kIndexClosing = "\n]}\n";
constexpr std::string_view kLineOpening = R"({"cache_file_name":")";

constexpr std::pair<const char*, std::string Record::*> kTextFields[] = {
    {"node", &Record::node},       {"model", &Record::model},   {"shapes", &Record::shapes},
    {"content", &Record::content}, {"graph", &Record::graph},   {"weights", &Record::weights},
    {"build", &Record::build},     {"target", &Record::target}, {"threads", &Record::threads}};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Unlike isalnum, it does not depend on the locale.
bool is_key_letter(char letter) {
  const bool is_letter = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
  return is_letter || is_digit(letter) || letter == '_' || letter == '-';
}

std::string to_line(const std::string& key, const Record& record) {
  Json item = {{"cache_file_name", record.file}, {"graph_key", key}};
  if (record.has_variables) item["var_desc_file_name"] = record.variables_file();
  for (const auto& [name, field] : kTextFields) item[name] = record.*field;
  return to_text(item);
}

std::optional<Record> record_in(const Json& item) {
  const auto has_text = [&](const char* name) { return item.contains(name) && item[name].is_string(); };
  if (!has_text("cache_file_name")) return std::nullopt;
  Record record = {.file = item["cache_file_name"], .has_variables = has_text("var_desc_file_name")};
  for (const auto& [name, field] : kTextFields) {
    if (!has_text(name)) return std::nullopt;
    record.*field = item[name];
  }
  return record;
}

std::optional<Record> parse_line(std::string_view line) {
  return record_in(Json::parse(line, nullptr, /*allow_exceptions=*/false));
}

// The name of an entry needs no escapes, so it can be cut out of the text.
std::string file_in(std::string_view line) {
  const std::string_view rest = line.substr(kLineOpening.size());
  return std::string(rest.substr(0, rest.find('"')));
}

// How a node's name stands in a line. It cannot occur inside a string, where quotes are escaped.
std::string node_field(const std::string& node) { return join(R"("node":)", to_text(Json(node)), ","); }

void add_if_record(std::string_view line, std::vector<std::string_view>& lines) {
  if (line.ends_with(',')) line.remove_suffix(1);
  if (line.starts_with(kLineOpening) && line.ends_with('}')) lines.push_back(line);
}

}  // namespace

bool is_valid_key(std::string_view key) {
  return !key.empty() && key.size() <= kMaxKeyLength && std::ranges::all_of(key, is_key_letter);
}

void check_key(const std::string& key) {
  if (!is_valid_key(key))
    fail<InputError>("the key is ", quote(key), ", but must be 1 to 128 letters, digits, _ or -");
}

std::string key_like(std::string_view text) {
  std::string key(text.substr(0, kMaxKeyLength));
  std::ranges::replace_if(key, std::not_fn(is_key_letter), '_');
  return key.empty() ? "model" : key;
}

std::string entry_name(const std::string& key, const std::string& node, std::time_t time) {
  std::tm utc = {};
  gmtime_r(&time, &utc);
  std::array<char, 32> suffix = {};
  std::strftime(suffix.data(), suffix.size(), "_%Y%m%d%H%M%S.om", &utc);
  const std::string stem = node.empty() ? key : join(key, "/", key_like(node), "/", key_like(node));
  return stem + suffix.data();
}

bool is_entry_name(const std::string& name) {
  if (name.size() <= kTimeSuffix.size() || !name.ends_with(kEntryExtension)) return false;
  const size_t stem_size = name.size() - kTimeSuffix.size();
  const auto time_begin = name.begin() + static_cast<int64_t>(stem_size) + 1;
  const auto time_end = name.end() - std::ssize(kEntryExtension);
  if (name[stem_size] != '_' || !std::all_of(time_begin, time_end, is_digit)) return false;

  const Path stem = name.substr(0, stem_size);
  const auto parts = std::distance(stem.begin(), stem.end());
  const auto is_key = [](const Path& part) { return is_valid_key(part.native()); };
  return (parts == 1 || parts == 3) && std::all_of(stem.begin(), stem.end(), is_key);
}

KeyListing list_keys(const Path& folder) {
  KeyListing listing;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error); file != end(file); file.increment(error)) {
    ++listing.files;
    if (!file->path().native().ends_with(".idx")) continue;
    std::string key = file->path().stem();
    if (is_valid_key(key)) listing.keys.push_back(std::move(key));
  }
  std::ranges::sort(listing.keys);
  return listing;
}

Index::Index(const Path& folder, std::string key)
    : key_(std::move(key)), text_(read_file(folder / file_name(), kMaxIndexBytes).value_or("")) {}

std::vector<std::string_view> Index::lines() const {
  std::vector<std::string_view> found;
  std::string_view rest = text_;
  while (!rest.empty()) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    add_if_record(line, found);
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  return found;
}

// memmem skips ahead by the length of what it seeks, so it is many times as fast as `find` on digests.
std::vector<std::string_view> Index::lines_with(std::string_view text) const {
  std::vector<std::string_view> found;
  std::string_view rest = text_;
  while (const void* match = memmem(rest.data(), rest.size(), text.data(), text.size())) {
    const size_t position = static_cast<const char*>(match) - rest.data();
    const size_t newline = rest.rfind('\n', position);
    const size_t start = newline == std::string_view::npos ? 0 : newline + 1;
    const size_t end = std::min(rest.find('\n', position), rest.size());
    add_if_record(rest.substr(start, end - start), found);
    rest.remove_prefix(end);
  }
  return found;
}

// A record may name nothing but an entry of its own key, since upkeep removes what records name.
bool Index::is_own_entry(const std::string& file) const {
  return file.starts_with(key_) && is_entry_name(file);
}

std::vector<Record> Index::parse(const std::vector<std::string_view>& lines) const {
  std::vector<Record> records;
  for (const std::string_view line : lines) {
    std::optional<Record> record = parse_line(line);
    if (record && is_own_entry(record->file)) records.push_back(std::move(*record));
  }
  return records;
}

std::vector<Record> Index::records() const { return parse(lines()); }

std::vector<Record> Index::records_with(std::string_view text) const { return parse(lines_with(text)); }

std::vector<Record> Index::records_of(const std::set<std::string>& files) const {
  std::vector<std::string_view> named = lines();
  std::erase_if(named, [&](std::string_view line) { return !files.contains(file_in(line)); });
  return parse(named);
}

std::vector<std::string> Index::files_of(const std::string& node) const {
  std::vector<std::string> files;
  for (const std::string_view line : lines_with(node_field(node))) {
    std::string file = file_in(line);
    if (is_own_entry(file)) files.push_back(std::move(file));
  }
  return files;
}

bool Index::has_more_entries_than(size_t count, const std::string& node) const {
  // The first test is much the cheaper.
  return lines().size() > count && lines_with(node_field(node)).size() > count;
}

bool Index::has_own_records_in_another_layout() const {
  if (!lines().empty()) return false;
  const Json json = Json::parse(text_, nullptr, /*allow_exceptions=*/false);
  const auto list = json.find("cache_file_list");
  if (list == json.end() || !list->is_array() || list->empty()) return false;
  return std::all_of(list->begin(), list->end(), [&](const Json& item) {
    const std::optional<Record> record = record_in(item);
    return record && is_own_entry(record->file);
  });
}

void Index::rewrite(const Writer& writer, const std::vector<std::string_view>& lines) const {
  if (lines.empty()) {
    writer.remove(file_name());
    return;
  }
  std::string text(kIndexOpening);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text += kLineSeparator;
    text += lines[i];
  }
  writer.write(file_name(), text, kIndexClosing);
}

void Index::add(const Writer& writer, const Record& record) const {
  const bool is_intact = text_.starts_with(kIndexOpening) && text_.ends_with(kIndexClosing);
  if (is_intact) {
    const std::string ending = join(kLineSeparator, to_line(key_, record), kIndexClosing);
    if (writer.try_write_at(file_name(), text_.size() - kIndexClosing.size(), ending)) return;
  }
  replace(writer, record);
}

void Index::replace(const Writer& writer, const Record& record) const {
  const std::string new_line = to_line(key_, record);
  std::vector<std::string_view> kept = lines();
  std::erase_if(kept,
                [&](std::string_view line) { return file_in(line) == record.file || !parse_line(line); });
  kept.push_back(new_line);
  rewrite(writer, kept);
}

void Index::erase(const Writer& writer, const std::set<std::string>& files) const {
  std::vector<std::string_view> kept = lines();
  std::erase_if(kept, [&](std::string_view line) { return files.contains(file_in(line)); });
  rewrite(writer, kept);
}

}  // namespace hr::cache
