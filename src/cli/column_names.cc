#include "cli/column_names.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/fail.h"
#include "formats/unicode.h"

namespace hr::cli {

static std::string column_key(const std::string& name) {
  std::string key = composed(name);
  for (char& letter : key) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return key;
}

std::vector<std::string> names_of_columns(const Table& table, const ColumnIndices& columns) {
  const std::vector<std::string> header = table.header();
  if (header.empty()) return {};
  std::vector<std::string> names;
  std::set<std::string> keys;
  for (const size_t column : columns) {
    const std::string& name = header[column];
    if (name.empty() || !keys.insert(column_key(name)).second) return {};
    names.push_back(name);
  }
  return names;
}

std::optional<ColumnIndices> columns_by_name(const Table& table, const std::vector<std::string>& names) {
  const std::vector<std::string> header = table.header();
  std::multimap<std::string, size_t> by_key;
  for (size_t column = 0; column < header.size(); ++column)
    by_key.emplace(column_key(header[column]), column);
  const auto is_there = [&](const std::string& name) { return by_key.contains(column_key(name)); };
  if (std::ranges::none_of(names, is_there)) return std::nullopt;

  ColumnIndices columns;
  for (const std::string& name : names) {
    const std::string key = column_key(name);
    if (!by_key.contains(key))
      fail<InputError>("the model takes a column ", quote(name), ", which it lacks; add it, or rename one");
    if (by_key.count(key) > 1) fail<InputError>("it has several columns ", quote(name), "; keep one");
    columns.push_back(by_key.find(key)->second);
  }
  return columns;
}

}  // namespace hr::cli
