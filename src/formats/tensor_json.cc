#include "formats/tensor_json.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"

namespace hr {
namespace {

// The part of the tensor at `index` of the axes before `axis`, counted in row-major order.
Json nested_lists(const Tensor& tensor, size_t axis, int64_t index) {
  if (axis == tensor.shape().size()) return element_json(tensor, index);
  const int64_t size = tensor.shape()[axis];
  Json list = Json::array();
  for (int64_t i = 0; i < size; ++i) list.push_back(nested_lists(tensor, axis + 1, index * size + i));
  return list;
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
  if (shape.empty() && json.is_primitive() && !json.is_null()) {
    leaves.push_back(&json);
    return;
  }
  if (shape.empty() || !json.is_array() || std::cmp_not_equal(json.size(), shape[0])) {
    fail<InputError>("expected a string, a number, or lists of those that are all equally long, but found ",
                     json_excerpt(json), json.is_null() ? R"(; write a missing number as "NaN")" : "");
  }
  for (const Json& item : json) collect_leaves(item, shape.subspan(1), leaves);
}

// JSON has no such numbers, so they are written as strings.
std::optional<double> named_number(const Json& leaf) {
  if (leaf == "NaN") return NAN;
  if (leaf == "Infinity") return INFINITY;
  if (leaf == "-Infinity") return -INFINITY;
  return std::nullopt;
}

bool is_text_leaf(const Json* leaf) { return leaf->is_string() && !named_number(*leaf); }

template <class T>
T number_in_leaf(const Json& leaf) {
  if (leaf.is_string()) return static_cast<T>(named_number(leaf).value());
  return leaf.is_boolean() ? static_cast<T>(leaf.get<bool>()) : leaf.get<T>();
}

template <class T>
Tensor tensor_of_leaves(const std::vector<const Json*>& leaves, const Shape& shape) {
  std::vector<T> values;
  for (const Json* leaf : leaves) values.push_back(number_in_leaf<T>(*leaf));
  return Tensor::of(values, shape);
}

Tensor tensor_of_strings(const std::vector<const Json*>& leaves, const Shape& shape) {
  std::vector<std::string> texts;
  for (const Json* leaf : leaves) {
    if (!leaf->is_string()) fail<InputError>("strings are mixed with numbers, such as ", json_excerpt(*leaf));
    texts.push_back(leaf->get<std::string>());
  }
  return Tensor::of(texts, shape);
}

}  // namespace

Json element_json(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) return tensor.values<std::string>()[index];
  if (tensor.dtype() == DType::kBool) return loader<int64_t>(DType::kBool)(tensor.data(), index) != 0;
  if (tensor.dtype() == DType::kUInt64) return loader<uint64_t>(DType::kUInt64)(tensor.data(), index);
  if (!is_float(tensor.dtype())) return loader<int64_t>(tensor.dtype())(tensor.data(), index);
  const double value = loader<double>(tensor.dtype())(tensor.data(), index);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  // The shortest digits that give the same float, not those of its widening.
  return tensor.dtype() == DType::kFloat64 ? value : as_written(static_cast<float>(value));
}

Json to_json(const Tensor& tensor) {
  // An empty tensor may still have any number of rows.
  Shape rows = tensor.shape();
  rows.erase(std::ranges::find(rows, 0), rows.end());
  expect_room(product(rows) * 4 * sizeof(Json));
  return nested_lists(tensor, /*axis=*/0, /*index=*/0);
}

Tensor tensor_from_json(const Json& json) {
  const Shape shape = shape_of_lists(json);
  std::vector<const Json*> leaves;
  collect_leaves(json, shape, leaves);
  const bool has_strings = std::ranges::any_of(leaves, &Json::is_string);
  const bool has_only_strings = has_strings && std::ranges::all_of(leaves, &Json::is_string);
  if (has_only_strings || std::ranges::any_of(leaves, is_text_leaf)) return tensor_of_strings(leaves, shape);
  if (leaves.empty() || has_strings || std::ranges::any_of(leaves, &Json::is_number_float))
    return tensor_of_leaves<double>(leaves, shape);
  for (const Json* leaf : leaves) {
    if (leaf->is_number_unsigned() && leaf->get<uint64_t>() > INT64_MAX)
      fail<InputError>(to_text(*leaf), " is too large for int64; write it with a decimal point");
  }
  const Tensor integers = tensor_of_leaves<int64_t>(leaves, shape);
  return std::ranges::all_of(leaves, &Json::is_boolean) ? convert(integers, DType::kBool) : integers;
}

Json maps_as_json(const Map& map) {
  const int64_t count = map.keys.size();
  const int64_t rows = map.values.shape().size() == 2 ? map.values.shape()[0] : 1;
  expect_room(rows * (count + 1) * 8 * sizeof(Json));
  Json list = Json::array();
  for (int64_t row = 0; row < rows; ++row) {
    Json::object_t object;
    for (int64_t i = 0; i < count; ++i) {
      const Json key = element_json(map.keys, i);
      // The keys are distinct, so the search that adding a member makes is skipped.
      object.emplace_back(key.is_string() ? key.get<std::string>() : key.dump(),
                          element_json(map.values, row * count + i));
    }
    list.emplace_back(std::move(object));
  }
  return list;
}

Json to_json(const Map& map) {
  const Json list = maps_as_json(map);
  return map.values.shape().size() == 2 ? list : list[0];
}

Map map_from_json(const Json& json, DType key_dtype) {
  if (!json.is_object()) fail<InputError>("a map is a JSON object, but found ", json_excerpt(json));
  std::vector<std::string> names;
  Json values = Json::array();
  for (const auto& [name, value] : json.items()) {
    names.push_back(name);
    values.push_back(value);
  }
  if (key_dtype == DType::kString) return {Tensor::of(names), tensor_from_json(values)};
  std::vector<int64_t> numbers;
  for (const std::string& name : names) {
    const std::optional<int64_t> number = parse_number<int64_t>(name);
    if (!number) fail<InputError>("the map's keys must be whole numbers, but one is ", quote(name));
    numbers.push_back(*number);
  }
  return {Tensor::of(numbers), tensor_from_json(values)};
}

}  // namespace hr
