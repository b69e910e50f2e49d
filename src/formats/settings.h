// Typed access to the JSON and the metadata that come with a language model. Other tools write these, so keys
// that nothing asks for are no mistake.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hr {

/// A view of one value, which may be absent. Null counts as absent. Reading it as another type than it has,
/// or without a fallback where it is absent, throws a ModelError that gives its place.
class Settings {
 public:
  Settings() = default;
  /// `file` names it in messages.
  Settings(nlohmann::json json, std::string file);
  static Settings parse(std::string_view text, std::string file);
  /// Absent if there is no such file.
  static Settings read(const std::filesystem::path& path);

  explicit operator bool() const { return json_ != nullptr && !json_->is_null(); }
  Settings operator[](const std::string& key) const;
  /// This one, or else `other`.
  Settings or_else(const Settings& other) const { return *this || !other ? *this : other; }

  bool is_list() const { return *this && json_->is_array(); }
  bool is_object() const { return *this && json_->is_object(); }
  bool is_text() const { return *this && json_->is_string(); }

  int64_t integer(std::optional<int64_t> fallback = {}) const;
  /// An integer from 1 to 2^24.
  int64_t count(std::optional<int64_t> fallback = {}) const;
  /// It is finite.
  double number(std::optional<double> fallback = {}) const;
  double positive(std::optional<double> fallback = {}) const;
  bool flag(bool fallback) const;
  /// It lasts as long as any view of the same file.
  std::string_view text(std::optional<std::string_view> fallback = {}) const;

  /// Of a list, which is empty if it is absent.
  size_t size() const;
  Settings at(size_t index) const;
  /// The same, but anything else counts as a list of one.
  std::vector<Settings> items() const;
  /// For what is too large to go through views.
  const nlohmann::json& object() const;

  /// Throws `<place> is <value>, but <problem>`.
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  struct Document;

  Settings child(const nlohmann::json* json) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* json_ = nullptr;
  /// The last key that led here.
  std::shared_ptr<const std::string> key_;
};

}  // namespace hr
