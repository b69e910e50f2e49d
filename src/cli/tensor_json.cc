#include "cli/tensor_json.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"

namespace hr::cli {
namespace {

Json element_json(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kBool) return loader<int64_t>(DType::kBool)(tensor.data(), index) != 0;
  if (tensor.dtype() == DType::kUInt64) return loader<uint64_t>(DType::kUInt64)(tensor.data(), index);
  if (!is_float(tensor.dtype())) return loader<int64_t>(tensor.dtype())(tensor.data(), index);
  const double value = loader<double>(tensor.dtype())(tensor.data(), index);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  // The shortest digits that give the same float, not those of its widening.
  return tensor.dtype() == DType::kFloat64 ? value : as_written(static_cast<float>(value));
}

// The part of the tensor at `index` of the axes before `axis`, counted in row-major order.
Json nested_lists(const Tensor& tensor, size_t axis, int64_t index) {
  if (axis == tensor.shape().size()) return element_json(tensor, index);
  const int64_t size = tensor.shape()[axis];
  Json list = Json::array();
  for (int64_t i = 0; i < size; ++i) list.push_back(nested_lists(tensor, axis + 1, index * size + i));
  return list;
}

Json dim_json(const Dim& dim) {
  if (dim.size) return *dim.size;
  return dim.name.empty() ? Json() : Json(dim.name);
}

// By the first list at each level.
Shape shape_of_lists(const Json& json) {
  Shape shape;
  for (const Json* level = &json; level->is_array(); level = &level->front()) {
    shape.push_back(static_cast<int64_t>(level->size()));
    if (level->empty()) break;
  }
  return shape;
}

void collect_leaves(const Json& json, std::span<const int64_t> shape, std::vector<const Json*>& leaves) {
  if (shape.empty() && (json.is_number() || json.is_boolean())) {
    leaves.push_back(&json);
    return;
  }
  if (shape.empty() || !json.is_array() || std::cmp_not_equal(json.size(), shape[0])) {
    fail<InputError>("expected a string, a number, or lists of numbers that are all equally long, but found ",
                     json_excerpt(json), json.is_string() ? " in a list" : "");
  }
  for (const Json& item : json) collect_leaves(item, shape.subspan(1), leaves);
}

template <class T>
Tensor tensor_of_leaves(const std::vector<const Json*>& leaves, const Shape& shape) {
  std::vector<T> values;
  for (const Json* leaf : leaves)
    values.push_back(leaf->is_boolean() ? static_cast<T>(leaf->get<bool>()) : leaf->get<T>());
  return Tensor::of(values, shape);
}

}  // namespace

Json to_json(const Tensor& tensor) {
  // An empty tensor may still have any number of rows.
  Shape rows = tensor.shape();
  rows.erase(std::ranges::find(rows, 0), rows.end());
  expect_room(product(rows) * 4 * sizeof(Json));
  return nested_lists(tensor, /*axis=*/0, /*index=*/0);
}

Json to_json(const TensorSpec& spec) {
  Json shape = spec.shape ? Json::array() : Json();
  for (const Dim& dim : spec.shape.value_or(std::vector<Dim>())) shape.push_back(dim_json(dim));
  Json json = {{"name", spec.name}, {"dtype", name_of(spec.dtype)}, {"shape", shape}};
  if (spec.is_sequence) json["sequence"] = true;
  if (spec.is_optional) json["optional"] = true;
  if (const std::optional<Quantisation>& quantisation = spec.quantisation) {
    const bool is_per_tensor = quantisation->scales.size() == 1;
    json["scale"] = is_per_tensor ? Json(quantisation->scales[0]) : Json(quantisation->scales);
    json["zero_point"] = is_per_tensor ? Json(quantisation->zero_points[0]) : Json(quantisation->zero_points);
    if (!is_per_tensor) json["quantised_axis"] = quantisation->axis;
  }
  return json;
}

Tensor tensor_from_json(const Json& json) {
  const Shape shape = shape_of_lists(json);
  std::vector<const Json*> leaves;
  collect_leaves(json, shape, leaves);
  if (leaves.empty() || std::ranges::any_of(leaves, &Json::is_number_float))
    return tensor_of_leaves<double>(leaves, shape);
  for (const Json* leaf : leaves) {
    if (leaf->is_number_unsigned() && leaf->get<uint64_t>() > INT64_MAX)
      fail<InputError>(to_text(*leaf), " is too large for int64; write it with a decimal point");
  }
  const Tensor integers = tensor_of_leaves<int64_t>(leaves, shape);
  return std::ranges::all_of(leaves, &Json::is_boolean) ? convert(integers, DType::kBool) : integers;
}

std::string summarise(const Tensor& tensor) {
  constexpr int64_t kShown = 8;
  std::string text = join(tensor.dtype(), " ", tensor.shape(), ":");
  for (int64_t i = 0; i < std::min(tensor.size(), kShown); ++i)
    text += " " + plain_text_of(element_json(tensor, i));
  return tensor.size() > kShown ? text + " ..." : text;
}

std::string plain_text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

}  // namespace hr::cli
