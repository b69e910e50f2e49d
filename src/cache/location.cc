#include "cache/location.h"

#include <tuple>

#include "base/environment.h"
#include "cache/index.h"
#include "cache/upkeep.h"

namespace hr::cache {

Location locate(const Path& folder, const std::optional<std::string>& key, std::string_view name) {
  if (key) check_key(*key);
  Location location = {.key = key.value_or(key_like(name)), .is_key_chosen = key.has_value()};
  const Path chosen = folder.empty() ? Path(environment_variable("HEADRACE_CACHE_DIR")) : folder;
  if (chosen.empty()) return location;

  // A bad limit is reported now, and not at the first write.
  std::ignore = size_limit();
  std::error_code ignored;
  location.folder = std::filesystem::absolute(chosen, ignored);
  return location;
}

}  // namespace hr::cache
