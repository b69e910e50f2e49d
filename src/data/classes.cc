#include "data/classes.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "engine/output_shapes.h"

namespace hr::data {

TensorSpec scores_of(const GraphDef& model) {
  const TensorSpec& declared = model.outputs.at(0);
  return class_count_of(declared) ? declared : with_output_shapes(model).outputs[0];
}

std::optional<int64_t> class_count_of(const TensorSpec& output) {
  if (!output.shape || output.shape->size() < 2) return std::nullopt;
  int64_t scores = 1;
  // A head that is a convolution leaves axes of 1.
  for (size_t axis = 1; axis < output.shape->size(); ++axis) {
    const std::optional<int64_t> size = (*output.shape)[axis].size;
    if (!size || (*size > 1 && scores > 1)) return std::nullopt;
    scores = std::max(scores, *size);
  }
  return std::max<int64_t>(scores, 2);
}

std::optional<std::vector<int64_t>> numbers_by_name(const std::vector<std::string>& names,
                                                    const std::vector<std::string>& known) {
  std::unordered_map<std::string_view, int64_t> known_numbers;
  for (int64_t i = 0; i < std::ssize(known); ++i) known_numbers.emplace(known[i], i);
  std::vector<int64_t> numbers;
  for (const std::string& name : names) {
    const auto found = known_numbers.find(name);
    if (found == known_numbers.end()) return std::nullopt;
    numbers.push_back(found->second);
  }
  return numbers;
}

void check_names_are_known(const std::vector<std::string>& names, const std::vector<std::string>& known) {
  if (known.empty()) return;
  const std::unordered_set<std::string_view> all(known.begin(), known.end());
  for (const std::string& name : names) {
    if (!all.contains(name)) fail<InputError>("the model has no class ", quote(name), suggest(name, known));
  }
}

// Such as 1, 10, 2: PyTorch would have numbered them in that order, and a person by their values.
static bool are_numbers_out_of_order(const std::vector<std::string>& names) {
  const auto is_number = [](const std::string& name) {
    return name.find_first_not_of("0123456789") == std::string::npos;
  };
  return std::ranges::all_of(names, is_number) && !std::ranges::is_sorted(names, {}, &std::string::size);
}

std::vector<int64_t> numbers_for_measuring(const std::vector<std::string>& names,
                                           const std::vector<std::string>& known, const TensorSpec& output) {
  if (const auto numbers = numbers_by_name(names, known)) return *numbers;
  check_names_are_known(names, known);
  if (are_numbers_out_of_order(names)) {
    fail<InputError>(
        "the model has no names for its classes, and 10 may come before or after 2; name the folders 00, 01 "
        "and so on in the model's order");
  }
  const int64_t count = class_count_of(output).value_or(std::ssize(names));
  if (count != std::ssize(names))
    fail<InputError>("the data has ", names.size(), " classes and the model ", count);
  return axis_range(0, count);
}

Tensor renumbered(const Tensor& labels, const std::vector<int64_t>& numbers) {
  Tensor result = convert(labels, DType::kInt64).clone();
  for (int64_t& label : result.mutable_values<int64_t>()) label = numbers.at(label);
  return convert(result, labels.dtype());
}

}  // namespace hr::data
