#include "compat/common/config_file.h"

#include <algorithm>

#include "base/file.h"
#include "compat/common/status.h"

namespace hr::compat {

Json known_part(const Json& json, const std::vector<std::string>& keys, std::string_view place) {
  Json known = json;
  if (!json.is_object()) return known;
  for (const auto& item : json.items()) {
    if (std::ranges::count(keys, item.key()) > 0) continue;
    warn(join("the key ", quote(item.key()), " of ", place, " is unknown, and has no effect",
              suggest(item.key(), keys)));
    known.erase(item.key());
  }
  return known;
}

Json list_at(const JsonObject& object, const std::string& key) {
  const Json* list = object.find(key);
  if (list != nullptr && !list->is_array()) fail<InputError>(quote(key), " must be a list");
  return list != nullptr ? *list : Json::array();
}

void ConfigFormat::read(const std::filesystem::path& path, const Keys& keys, const Visit& visit) const {
  const FileBytes file(path);
  try {
    const Json known = known_part(parse_json(file.bytes()), keys, name);
    visit(JsonObject(known, keys));
  } catch (const Refusal& refusal) {
    refuse(refusal.status, quote(path.native()), ": ", refusal.what());
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

void ConfigFormat::for_each_in(const JsonObject& object, const std::string& key, const Keys& keys,
                               const Visit& visit) const {
  for (const Json& item : list_at(object, key)) {
    const Json known = known_part(item, keys, name);
    visit(JsonObject(known, keys));
  }
}

}  // namespace hr::compat
