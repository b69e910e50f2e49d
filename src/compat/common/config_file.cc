#include "compat/common/config_file.h"

#include <algorithm>

#include "base/file.h"
#include "compat/common/status.h"

namespace hr::compat {

Json without_unknown_keys(const Json& json, const std::vector<std::string>& known_keys,
                          std::string_view place) {
  Json known = json;
  if (!json.is_object()) return known;
  for (const auto& item : json.items()) {
    if (std::ranges::count(known_keys, item.key()) > 0) continue;
    warn_once(join("the key ", quote(item.key()), " of ", place, " is unknown, and has no effect",
                   suggest(item.key(), known_keys)));
    known.erase(item.key());
  }
  return known;
}

Json list_at(const JsonObject& object, const std::string& key) {
  const Json* list = object.find(key);
  if (list == nullptr) return Json::array();
  if (!list->is_array()) fail<InputError>(quote(key), " must be a list");
  return *list;
}

std::vector<int64_t> integers_at(const JsonObject& object, const std::string& key) {
  std::vector<int64_t> integers;
  for (const Json& item : list_at(object, key)) {
    if (!is_whole_number(item))
      fail<InputError>(quote(key), " has ", json_excerpt(item), ", but must be a list of whole numbers");
    integers.push_back(item.get<int64_t>());
  }
  return integers;
}

void ConfigFormat::read(const std::filesystem::path& path, const Keys& known_keys, const Visit& visit) const {
  const FileBytes file(path);
  try {
    const Json known = without_unknown_keys(parse_json(file.bytes()), known_keys, name);
    visit(JsonObject(known, known_keys));
  } catch (const StatusError& error) {
    fail_with_status(error.status(), quote(path.native()), ": ", error.what());
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

void ConfigFormat::for_each_in(const JsonObject& object, const std::string& key, const Keys& known_keys,
                               const Visit& visit) const {
  for (const Json& item : list_at(object, key)) {
    const Json known = without_unknown_keys(item, known_keys, name);
    visit(JsonObject(known, known_keys));
  }
}

}  // namespace hr::compat
