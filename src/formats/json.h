// Reading JSON that people write by hand: every mistake is named, with its place.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hr {

using Json = nlohmann::ordered_json;

/// Throws InputError on bad syntax, a repeated key or deep nesting.
Json parse_json(std::string_view text);
/// What the parser found wrong with `text`, and where.
std::string describe_syntax_error(const Json::exception& error, std::string_view text);
/// On one line. Bytes that are not UTF-8 are replaced.
std::string to_text(const Json& json);
/// The same for a page's script element, which no text inside can end.
std::string to_script_text(const Json& json);
/// The start of a value, for a message.
std::string json_excerpt(const Json& json);
/// 2.0 is one too, since some programs write every number with a point.
bool is_whole_number(const Json& json);
/// Throws InputError unless it is a whole number. `get<int64_t>` would cast any float instead.
int64_t whole_number(const Json& json);

/// Typed access to an object whose keys are all known. An unknown key or a value of the wrong type throws
/// InputError.
class JsonObject {
 public:
  JsonObject(const Json& json, const std::vector<std::string>& known_keys);

  /// Null if it is absent or null.
  const Json* find(const std::string& key) const;
  std::optional<std::string> text(const std::string& key) const;
  std::optional<int64_t> integer(const std::string& key) const;
  std::optional<double> number(const std::string& key) const;
  bool flag(const std::string& key) const;
  /// A lone string counts as a list of one.
  std::vector<std::string> texts(const std::string& key) const;

 private:
  const Json* find_of_type(const std::string& key, bool (Json::*has_type)() const noexcept,
                           std::string_view type) const;
  const Json& json_;
};

}  // namespace hr
