#include "cli/describing.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/text.h"

namespace hr::cli {

static constexpr int64_t kShownElements = 8;

static std::string element_text(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) return quote(tensor.values<std::string>()[index]);
  return plain_text_of(element_json(tensor, index));
}

static Json dim_json(const Dim& dim) {
  if (dim.size) return *dim.size;
  return dim.name.empty() ? Json() : Json(dim.name);
}

Json spec_json(const TensorSpec& spec) {
  Json shape = spec.shape ? Json::array() : Json();
  for (const Dim& dim : spec.shape.value_or(std::vector<Dim>())) shape.push_back(dim_json(dim));
  Json json = {{"name", spec.name}, {"dtype", name_of(spec.dtype)}, {"shape", shape}};
  if (spec.is_sequence) json["sequence"] = true;
  if (spec.key_dtype) json["key_dtype"] = name_of(*spec.key_dtype);
  if (spec.is_optional) json["optional"] = true;
  if (const std::optional<Quantisation>& quantisation = spec.quantisation) {
    const bool is_per_tensor = quantisation->scales.size() == 1;
    json["scale"] = is_per_tensor ? Json(quantisation->scales[0]) : Json(quantisation->scales);
    json["zero_point"] = is_per_tensor ? Json(quantisation->zero_points[0]) : Json(quantisation->zero_points);
    if (!is_per_tensor) json["quantised_axis"] = quantisation->axis;
  }
  return json;
}

std::string summarise(const Tensor& tensor) {
  std::string text = join(tensor.dtype(), " ", tensor.shape(), ":");
  for (int64_t i = 0; i < std::min(tensor.size(), kShownElements); ++i) text += " " + element_text(tensor, i);
  return tensor.size() > kShownElements ? text + " ..." : text;
}

std::string summarise(const Map& map) {
  const int64_t maps = map.values.shape().size() == 2 ? map.values.shape()[0] : 1;
  const int64_t shown = std::min({map.keys.size(), map.values.size(), kShownElements});
  std::string text = count_of(maps, "map") + ":";
  for (int64_t i = 0; i < shown; ++i)
    text += join(" ", element_text(map.keys, i), "=", element_text(map.values, i));
  return map.values.size() > shown ? text + " ..." : text;
}

std::string plain_text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

}  // namespace hr::cli
