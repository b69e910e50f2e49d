#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace hr::cache {

/// Where a model's entries go. Its names play no part in what is found.
struct Location {
  /// Empty if the cache is off.
  std::filesystem::path folder;
  std::string key;
  /// The model's name in its pipeline, if any.
  std::string node;
  /// In bytes. Smaller constants stay inside their entry.
  int64_t smallest_weight_file = 32 << 10;
  /// Whether the user chose the key, and so expects entries under it.
  bool is_key_chosen = false;
};

/// From options, or else from HEADRACE_CACHE_DIR and `name`. Throws InputError on a bad key or limit.
Location locate(const std::filesystem::path& folder, const std::optional<std::string>& key,
                std::string_view name);

}  // namespace hr::cache
