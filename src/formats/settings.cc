#include "formats/settings.h"

#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "formats/json.h"
#include "formats/unicode.h"

namespace hr {

struct Settings::Document {
  nlohmann::json json;
  std::string file;
};

Settings::Settings(nlohmann::json json, std::string file)
    : document_(std::make_shared<Document>(Document{std::move(json), std::move(file)})),
      json_(&document_->json) {}

Settings Settings::parse(std::string_view text, std::string file) {
  // The most that parsing makes of one byte, which is an opening bracket.
  constexpr size_t kMaxBytesPerCharacter = 80;
  try {
    expect_room(text.size() * kMaxBytesPerCharacter);
    Settings settings(nlohmann::json::parse(decode_text(text)), file);
    settings.object();
    return settings;
  } catch (const nlohmann::json::exception& error) {
    fail<ModelError>(file, " is damaged: ", describe_syntax_error(error, text));
  } catch (const InputError& error) {
    fail<ModelError>(file, " is damaged: ", error.what());
  }
}

Settings Settings::read(const std::filesystem::path& path) {
  const std::string name = printable(path.filename().native());
  std::error_code unreadable;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, unreadable))) return {nullptr, name};
  return parse(FileBytes(path).bytes(), name);
}

Settings Settings::child(const nlohmann::json* json) const {
  Settings view = *this;
  view.json_ = json;
  return view;
}

Settings Settings::operator[](const std::string& key) const {
  const bool has_key = *this && object().contains(key);
  Settings member = child(has_key ? &object()[key] : nullptr);
  member.key_ = std::make_shared<std::string>(key);
  return member;
}

void Settings::refuse(std::string_view problem) const {
  constexpr size_t kMaxShown = 80;
  const std::string file = document_ ? document_->file : "the model";
  const std::string place = key_ ? join(quote(*key_), " in ", file) : file;
  std::string value = "missing";
  if (is_list() || is_object()) {
    value = is_list() ? join("a list of ", json_->size()) : "an object";
  } else if (*this) {
    value = is_text() ? quote(text().substr(0, kMaxShown)) : json_->dump();
  }
  fail<ModelError>(place, " is ", value, ", but ", problem);
}

int64_t Settings::integer(std::optional<int64_t> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!*this || !json_->is_number_integer()) refuse("must be a whole number");
  return json_->get<int64_t>();
}

int64_t Settings::count(std::optional<int64_t> fallback) const {
  constexpr int64_t kMaxCount = 1 << 24;
  const int64_t value = integer(fallback);
  if (value < 1 || value > kMaxCount) refuse(join("must be from 1 to ", kMaxCount));
  return value;
}

double Settings::number(std::optional<double> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!*this || !json_->is_number() || !std::isfinite(json_->get<double>())) refuse("must be a number");
  return json_->get<double>();
}

double Settings::positive(std::optional<double> fallback) const {
  const double value = number(fallback);
  if (*this && value <= 0) refuse("must be above 0");
  return value;
}

bool Settings::flag(bool fallback) const {
  if (!*this) return fallback;
  if (!json_->is_boolean()) refuse("must be true or false");
  return json_->get<bool>();
}

std::string_view Settings::text(std::optional<std::string_view> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!is_text()) refuse("must be a text");
  return json_->get_ref<const std::string&>();
}

size_t Settings::size() const {
  if (!*this) return 0;
  if (!is_list()) refuse("must be a list");
  return json_->size();
}

Settings Settings::at(size_t index) const {
  if (index >= size()) refuse(join("must have at least ", count_of(index + 1, "item")));
  return child(&(*json_)[index]);
}

std::vector<Settings> Settings::items() const {
  if (*this && !is_list()) return {*this};
  std::vector<Settings> all;
  for (size_t i = 0; i < size(); ++i) all.push_back(at(i));
  return all;
}

const nlohmann::json& Settings::object() const {
  if (!is_object()) refuse("must be an object");
  return *json_;
}

}  // namespace hr
