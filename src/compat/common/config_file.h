// The Graph Engine's JSON files. Its programs often have keys to spare, so an unknown one only warns.
#pragma once

#include <filesystem>
#include <functional>

#include "formats/json.h"

namespace hr::compat {

/// Warns of the other keys, which `place` has.
Json known_part(const Json& json, const std::vector<std::string>& keys, std::string_view place);
/// Empty if it is absent. Throws InputError on anything but a list.
Json list_at(const JsonObject& object, const std::string& key);

/// Reads one kind of file. `visit` gets the known part of each object.
struct ConfigFormat {
  using Keys = std::vector<std::string>;
  using Visit = std::function<void(const JsonObject&)>;

  /// Errors name the file, those of `visit` too.
  void read(const std::filesystem::path& path, const Keys& keys, const Visit& visit) const;
  void for_each_in(const JsonObject& object, const std::string& key, const Keys& keys,
                   const Visit& visit) const;

  /// Such as "a deploy file".
  std::string_view name;
};

}  // namespace hr::compat
