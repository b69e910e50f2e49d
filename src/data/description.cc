#include "data/description.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "formats/json.h"

namespace hr::data {

static constexpr int64_t kDescriptionVersion = 1;

std::string encode_description(const DataDescription& description) {
  Json json = {{"version", kDescriptionVersion}};
  if (!description.classes.empty()) json["classes"] = description.classes;
  if (!description.images.mean.empty()) json["mean"] = description.images.mean;
  if (!description.images.deviation.empty()) json["std"] = description.images.deviation;
  if (!description.images.size.empty()) json["size"] = description.images.size;
  if (!description.columns.empty()) json["columns"] = description.columns;
  return json.size() > 1 ? to_text(json) : "";
}

static std::vector<double> numbers_in(const JsonObject& object, const std::string& key) {
  const Json* list = object.find(key);
  if (list == nullptr) return {};
  if (!list->is_array() || !std::ranges::all_of(*list, &Json::is_number))
    fail<InputError>(quote(key), " is ", json_excerpt(*list), ", but must be a list of numbers");
  return list->get<std::vector<double>>();
}

DataDescription decode_description(std::string_view text) {
  if (text.empty()) return {};
  const Json json = parse_json(text);
  if (json.contains("version") && json["version"] != kDescriptionVersion) {
    fail<InputError>("it has version ", json_excerpt(json["version"]), ", but this Headrace reads version ",
                     kDescriptionVersion, "; upgrade Headrace");
  }
  const JsonObject object(json, {"version", "classes", "mean", "std", "size", "columns"});
  DataDescription description = {.classes = object.texts("classes"), .columns = object.texts("columns")};
  description.images.mean = numbers_in(object, "mean");
  description.images.deviation = numbers_in(object, "std");
  if (const Json* size = object.find("size")) {
    for (const Json& side : *size) description.images.size.push_back(whole_number(side));
  }
  check_image_options(description.images);
  return description;
}

DataDescription description_of(const GraphDef& model) {
  for (const auto& [key, text] : model.metadata.properties) {
    if (key != kDataDescriptionKey) continue;
    try {
      return decode_description(text);
    } catch (const InputError& error) {
      fail<ModelError>("the model's metadata ", quote(key), ": ", error.what());
    }
  }
  return {};
}

void set_description(GraphDef& model, const DataDescription& description) {
  auto& properties = model.metadata.properties;
  std::erase_if(properties, [](const auto& property) { return property.first == kDataDescriptionKey; });
  const std::string text = encode_description(description);
  if (!text.empty()) properties.emplace_back(kDataDescriptionKey, text);
}

ImageOptions completed(ImageOptions given, const ImageOptions& stored) {
  if (given.mean.empty()) given.mean = stored.mean;
  if (given.deviation.empty()) given.deviation = stored.deviation;
  if (given.size.empty()) given.size = stored.size;
  return given;
}

// One number stands for all channels.
static bool are_alike(const std::vector<double>& a, const std::vector<double>& b) {
  if (a.empty() || b.empty()) return true;
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    if (a[i % a.size()] != b[i % b.size()]) return false;
  }
  return true;
}

bool normalise_alike(const ImageOptions& a, const ImageOptions& b) {
  return are_alike(a.mean, b.mean) && are_alike(a.deviation, b.deviation);
}

void check_image_options(const ImageOptions& options) {
  constexpr int64_t kLongestSide = 1 << 14;
  for (const double mean : options.mean) {
    // Such as 123.675, which is meant for pixels from 0 to 255.
    if (!(std::abs(mean) <= 1))
      fail<InputError>("a mean is ", mean, ", but pixels are from 0 to 1; divide the mean and std by 255");
  }
  for (const double deviation : options.deviation) {
    if (!(deviation > 0) || std::isinf(deviation))
      fail<InputError>("a std is ", deviation, ", but must be a positive number");
  }
  const Shape& size = options.size;
  const auto is_side = [](int64_t side) { return side >= 1 && side <= kLongestSide; };
  const bool has_fitting_length = size.size() == 2 || (size.size() == 3 && (size[2] == 1 || size[2] == 3));
  if (!size.empty() && !(has_fitting_length && std::ranges::all_of(size, is_side)))
    fail<InputError>("the images' size is ", size, ", but must be a height and a width of 1 to ",
                     kLongestSide);
}

}  // namespace hr::data
