#include "data/classes.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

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

std::vector<int64_t> numbers_for_measuring(const std::vector<std::string>& names,
                                           const std::vector<std::string>& known, const TensorSpec& output) {
  if (const auto numbers = numbers_by_name(names, known)) return *numbers;
  if (!known.empty()) {
    const auto is_unknown = [&](const std::string& name) { return std::ranges::count(known, name) == 0; };
    fail<InputError>("the model has no class ", quote(*std::ranges::find_if(names, is_unknown)));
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
