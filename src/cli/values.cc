#include "cli/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <set>

#include "base/element.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"
#include "formats/npy.h"

namespace hr::cli {
namespace {

// NAME=1x3x224 or NAME=1,3,224
std::pair<std::string, Shape> parse_sizes(std::string_view option, const std::string& text) {
  const size_t equals = text.rfind('=');
  Shape sizes;
  bool is_valid = equals != std::string::npos;
  for (const char *at = text.data() + equals + 1, *end = text.data() + text.size(); is_valid && at < end;
       ++at) {
    const auto parsed = std::from_chars(at, end, sizes.emplace_back());
    at = parsed.ptr;
    is_valid = parsed.ec == std::errc() && sizes.back() >= 0 && (at == end || *at == 'x' || *at == ',');
  }
  if (!is_valid || (option == "--dim" && sizes.size() != 1)) {
    fail<UsageError>(option, " ", quote(text), " should look like ",
                     option == "--dim" ? "batch=8" : "image=1x3x224x224");
  }
  return {text.substr(0, equals), sizes};
}

Json element(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kBool) return loader<int64_t>(DType::kBool)(tensor.data(), index) != 0;
  if (!is_float(tensor.dtype())) {
    return with_wide_type(tensor.dtype(), [&]<class Wide>(Wide) {
      return Json(loader<Wide>(tensor.dtype())(tensor.data(), index));
    });
  }
  const double value = loader<double>(tensor.dtype())(tensor.data(), index);
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  // The shortest digits that give the same float, not those of its widening.
  return tensor.dtype() == DType::kFloat64 ? value : as_written(static_cast<float>(value));
}

Json nested(const Tensor& tensor, size_t axis, int64_t& next) {
  if (axis == tensor.shape().size()) return element(tensor, next++);
  Json list = Json::array();
  for (int64_t i = 0; i < tensor.shape()[axis]; ++i) list.push_back(nested(tensor, axis + 1, next));
  return list;
}

void flatten(const Json& json, std::span<const int64_t> shape, std::vector<const Json*>& leaves) {
  const bool fits = shape.empty() ? json.is_number() || json.is_boolean()
                                  : json.is_array() && std::cmp_equal(json.size(), shape[0]);
  if (!fits) fail<InputError>("expected a string, a number, or lists of numbers that are all equally long");
  if (shape.empty()) return leaves.push_back(&json);
  for (const Json& item : json) flatten(item, shape.subspan(1), leaves);
}

template <class T>
Tensor collect(const std::vector<const Json*>& leaves, const Shape& shape) {
  std::vector<T> values;
  for (const Json* leaf : leaves)
    values.push_back(leaf->is_boolean() ? static_cast<T>(leaf->get<bool>()) : leaf->get<T>());
  return Tensor::of(values, shape);
}

}  // namespace

std::vector<std::string> names_of(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return names;
}

NamedPath split_name(const std::string& argument) {
  const size_t equals = argument.find('=');
  std::error_code ignored;
  if (equals == std::string::npos || std::filesystem::exists(argument, ignored))
    return {std::nullopt, argument};
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

NamedTensors read_inputs(const std::vector<std::string>& arguments, const std::vector<std::string>& names) {
  NamedTensors named;
  std::vector<Tensor> unnamed;
  for (const std::string& argument : arguments) {
    const NamedPath given = split_name(argument);
    NamedArrays arrays = read_arrays(given.path);
    if (given.name && arrays.size() != 1)
      fail<InputError>(quote(argument), " names one input, but the file has ", arrays.size(), " arrays");
    if (given.name) arrays[0].first = *given.name;
    for (auto& [name, tensor] : arrays) {
      // numpy.savez calls arrays that are given by position arr_0, arr_1 and so on.
      if (name.empty() || (name.starts_with("arr_") && std::ranges::count(names, name) == 0)) {
        unnamed.push_back(std::move(tensor));
      } else if (!named.emplace(name, std::move(tensor)).second) {
        fail<InputError>("input ", quote(name), " is given twice");
      }
    }
  }
  auto next = unnamed.begin();
  for (const std::string& name : names) {
    if (next != unnamed.end() && !named.contains(name)) named[name] = *next++;
  }
  if (next != unnamed.end()) fail<InputError>("there are more arrays than inputs (", quote_all(names), ")");
  return named;
}

NamedShapes choose_shapes(const Arguments& arguments, const std::vector<TensorSpec>& inputs) {
  return choose_shapes_for_each(arguments, {inputs})[0];
}

std::vector<NamedShapes> choose_shapes_for_each(const Arguments& arguments,
                                                const std::vector<std::vector<TensorSpec>>& models) {
  NamedShapes given, dims;
  for (const std::string& text : arguments.shapes) given.insert(parse_sizes("--shape", text));
  for (const std::string& text : arguments.dims) dims.insert(parse_sizes("--dim", text));
  std::set<std::string> used, names;
  std::string notes;
  const auto size_of_axis = [&](const Dim& dim, const TensorSpec& input) -> int64_t {
    if (dim.size) return *dim.size;
    const bool is_new = dim.name.empty() || used.insert(dim.name).second;
    if (dims.contains(dim.name)) return dims[dim.name][0];
    if (is_new)
      notes += dim.name.empty()
                   ? join("headrace: taking 1 for an axis of ", quote(input.name), "; set it with --shape\n")
                   : join("headrace: taking 1 for ", quote(dim.name), "; set it with --dim ",
                          printable(dim.name), "=N\n");
    return 1;
  };
  std::vector<NamedShapes> chosen;
  for (const std::vector<TensorSpec>& inputs : models) {
    NamedShapes& shapes = chosen.emplace_back();
    for (const TensorSpec& input : inputs) {
      names.insert(input.name);
      if (given.contains(input.name)) {
        shapes[input.name] = given[input.name];
      } else if (input.shape) {
        Shape& shape = shapes[input.name];
        for (const Dim& dim : *input.shape) shape.push_back(size_of_axis(dim, input));
      }
    }
  }
  for (const auto& [name, shape] : given) {
    if (!names.contains(name))
      fail<InputError>("there is no input named ", quote(name),
                       suggest(name, std::vector(names.begin(), names.end())));
  }
  for (const auto& [name, size] : dims) {
    if (!used.contains(name))
      fail<InputError>("no input has an open axis named ", quote(name),
                       suggest(name, std::vector(used.begin(), used.end())));
  }
  std::fputs(notes.c_str(), stderr);
  return chosen;
}

Json to_json(const Tensor& tensor) {
  // An empty tensor may still have any number of rows.
  Shape rows = tensor.shape();
  rows.erase(std::ranges::find(rows, 0), rows.end());
  expect_room(product(rows) * 4 * sizeof(Json));
  int64_t next = 0;
  return nested(tensor, 0, next);
}

Json to_json(const TensorSpec& spec) {
  Json shape = spec.shape ? Json::array() : Json();
  for (const Dim& dim : spec.shape.value_or(std::vector<Dim>()))
    shape.push_back(dim.size ? Json(*dim.size) : dim.name.empty() ? Json() : Json(dim.name));
  Json json = {{"name", spec.name}, {"dtype", name_of(spec.dtype)}, {"shape", shape}};
  if (spec.is_sequence) json["sequence"] = true;
  if (spec.is_optional) json["optional"] = true;
  if (const std::optional<Quantisation>& grid = spec.quantisation) {
    const bool is_per_tensor = grid->scales.size() == 1;
    json["scale"] = is_per_tensor ? Json(grid->scales[0]) : Json(grid->scales);
    json["zero_point"] = is_per_tensor ? Json(grid->zero_points[0]) : Json(grid->zero_points);
    if (!is_per_tensor) json["quantised_axis"] = grid->axis;
  }
  return json;
}

Tensor tensor_from_json(const Json& json) {
  Shape shape;
  for (const Json* level = &json; level != nullptr && level->is_array();
       level = level->empty() ? nullptr : &level->front()) {
    shape.push_back(static_cast<int64_t>(level->size()));
  }
  std::vector<const Json*> leaves;
  flatten(json, shape, leaves);
  if (leaves.empty() || std::ranges::any_of(leaves, &Json::is_number_float))
    return collect<double>(leaves, shape);
  for (const Json* leaf : leaves) {
    if (leaf->is_number_unsigned() && leaf->get<uint64_t>() > INT64_MAX)
      fail<InputError>(to_text(*leaf), " is too large for int64; write it with a decimal point");
  }
  const Tensor integers = collect<int64_t>(leaves, shape);
  return std::ranges::all_of(leaves, &Json::is_boolean) ? convert(integers, DType::kBool) : integers;
}

std::string summarise(const Tensor& tensor) {
  constexpr int64_t kShown = 8;
  std::string text = join(tensor.dtype(), " ", tensor.shape(), ":");
  for (int64_t i = 0; i < std::min(tensor.size(), kShown); ++i) {
    const Json value = element(tensor, i);
    text += " " + (value.is_string() ? value.get<std::string>() : to_text(value));
  }
  return tensor.size() > kShown ? text + " ..." : text;
}

}  // namespace hr::cli
