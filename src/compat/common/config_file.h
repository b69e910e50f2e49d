// The Graph Engine's JSON files. Real ones often have keys to spare, so an unknown key only warns.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace hr::compat {

/// Warns of each key that it leaves out. `place` names where `json` came from.
Json without_unknown_keys(const Json& json, const std::vector<std::string>& known_keys,
                          std::string_view place);
/// Empty if it is absent. Throws InputError on anything but a list.
Json list_at(const JsonObject& object, const std::string& key);

/// Reads one kind of file. `visit` gets each object without its unknown keys.
struct ConfigFormat {
  using Keys = std::vector<std::string>;
  using Visit = std::function<void(const JsonObject&)>;

  /// Errors name the file, those of `visit` too.
  void read(const std::filesystem::path& path, const Keys& known_keys, const Visit& visit) const;
  /// Visits the objects of the list at `key`.
  void for_each_in(const JsonObject& object, const std::string& key, const Keys& known_keys,
                   const Visit& visit) const;

  /// For messages, such as "a deploy file".
  std::string_view name;
};

/// What compile configs are called in messages.
inline constexpr ConfigFormat kCompileConfig = {"a compile config"};

/// Throws InputError unless the list at `key` is absent or has only integers.
std::vector<int64_t> integers_at(const JsonObject& object, const std::string& key);

}  // namespace hr::compat
