#include "formats/json.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.h"

namespace hr {

namespace {

constexpr int kDeepestJsonNesting = 64;
// Keys keep their order, so each new one is compared with all before it.
constexpr size_t kMaxJsonKeys = 1 << 15;

}  // namespace

bool is_whole_number(const Json& json) {
  if (json.is_number_unsigned()) return json.get<uint64_t>() <= INT64_MAX;
  if (!json.is_number_float()) return json.is_number_integer();
  const double number = json.get<double>();
  return number == std::floor(number) && std::abs(number) < 0x1p53;
}

std::string describe_syntax_error(const Json::exception& error, std::string_view text) {
  // The message quotes the last token, which may be most of the file.
  constexpr size_t kLongest = 300;
  std::string_view message = std::string_view(error.what()).substr(0, kLongest);
  // The library starts it with an id in brackets.
  message.remove_prefix(message.find("] ") + 2);
  // A text of one line may be any line of a file.
  constexpr std::string_view kOnFirstLine = "parse error at line 1, ";
  if (!message.starts_with(kOnFirstLine) || text.find('\n') != std::string_view::npos)
    return printable(message);
  return join("parse error at ", printable(message.substr(kOnFirstLine.size())));
}

Json parse_json(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 2).find('\0') != std::string_view::npos) {
    fail<InputError>("it is UTF-16; save it as UTF-8");
  }
  // For each object that is open.
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepestJsonNesting)
      fail<InputError>("it is nested more than ", kDeepestJsonNesting, " deep");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key) {
      const std::string key = value.get<std::string>();
      const bool is_new = keys.back().insert(key).second;
      if (!is_new) fail<InputError>("the key ", quote(key), " appears twice in one object");
      if (keys.back().size() > kMaxJsonKeys)
        fail<InputError>("an object has more than ", kMaxJsonKeys, " keys");
    }
    return true;
  };
  try {
    return Json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    fail<InputError>("it is not valid JSON: ", describe_syntax_error(error, text));
  }
}

std::string to_text(const Json& json) {
  return json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string to_script_text(const Json& json) {
  std::string result;
  for (const char letter : to_text(json)) {
    if (letter == '<') {
      result += "\\u003c";
    } else {
      result += letter;
    }
  }
  return result;
}

std::string json_excerpt(const Json& json) {
  constexpr size_t kLongest = 40;
  return printable(to_text(json).substr(0, kLongest));
}

int64_t whole_number(const Json& json) {
  if (!is_whole_number(json)) fail<InputError>("expected a whole number, but found ", json_excerpt(json));
  return json.get<int64_t>();
}

JsonObject::JsonObject(const Json& json, const std::vector<std::string>& known_keys) : json_(json) {
  if (!json.is_object())
    fail<InputError>("expected an object in braces with keys such as ", quote(known_keys[0]), ", but found ",
                     json_excerpt(json));
  for (const auto& item : json.items()) {
    if (std::ranges::count(known_keys, item.key()) == 0)
      fail<InputError>("unknown key ", quote(item.key()), suggest(item.key(), known_keys));
  }
}

const Json* JsonObject::find(const std::string& key) const {
  const auto found = json_.find(key);
  return found == json_.end() || found->is_null() ? nullptr : &*found;
}

const Json* JsonObject::find_of_type(const std::string& key, bool (Json::*has_type)() const noexcept,
                                     std::string_view type) const {
  const Json* value = find(key);
  if (value != nullptr && !(value->*has_type)())
    fail<InputError>(quote(key), " is ", json_excerpt(*value), ", but must be ", type);
  return value;
}

std::optional<std::string> JsonObject::text(const std::string& key) const {
  const Json* value = find_of_type(key, &Json::is_string, "a string");
  return value != nullptr ? std::optional(value->get<std::string>()) : std::nullopt;
}

std::optional<int64_t> JsonObject::integer(const std::string& key) const {
  const Json* value = find(key);
  if (value != nullptr && !is_whole_number(*value))
    fail<InputError>(quote(key), " is ", json_excerpt(*value), ", but must be a whole number");
  return value != nullptr ? std::optional(value->get<int64_t>()) : std::nullopt;
}

std::optional<double> JsonObject::number(const std::string& key) const {
  const Json* value = find_of_type(key, &Json::is_number, "a number");
  return value != nullptr ? std::optional(value->get<double>()) : std::nullopt;
}

bool JsonObject::flag(const std::string& key) const {
  const Json* value = find_of_type(key, &Json::is_boolean, "true or false");
  return value != nullptr && value->get<bool>();
}

std::vector<std::string> JsonObject::texts(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (value->is_string()) return {value->get<std::string>()};
  const auto is_string = [](const Json& item) { return item.is_string(); };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_string))
    fail<InputError>(quote(key), " must be a list of strings");
  return value->get<std::vector<std::string>>();
}

}  // namespace hr
