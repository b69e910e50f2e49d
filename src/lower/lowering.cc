#include "lower/lowering.h"

#include <algorithm>
#include <tuple>

#include "base/element.h"
#include "base/fail.h"

namespace hr::lower {

Value Call::input(size_t index) const {
  if (!has(index)) fail<ModelError>("input ", index, " is required, but was left out");
  return inputs_[index];
}

std::vector<int64_t> Call::integers_in(size_t input) const {
  const Tensor tensor = b_.contents(this->input(input));
  if (is_float(tensor.dtype()) && tensor.size() > 0)
    fail<ModelError>("input ", input, " must hold integers, but is ", tensor.dtype());
  std::vector<int64_t> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::kInt64, values.data(), tensor.size());
  return values;
}

static void expect_scalar(const ir::Type& type, size_t input) {
  if (type.size() != 1) fail<ShapeError>("input ", input, " must be a scalar, but has shape ", type.shape);
}

int64_t Call::integer_in(size_t input) const {
  expect_scalar(b_.type(this->input(input)), input);
  return integers_in(input)[0];
}

double Call::number_in(size_t input) const {
  expect_scalar(b_.type(this->input(input)), input);
  const Tensor tensor = b_.contents(this->input(input));
  return loader<double>(tensor.dtype())(tensor.data(), 0);
}

template <class T>
static T or_fallback(const T* found, std::string_view name, std::optional<T> fallback) {
  if (found == nullptr && !fallback) fail<ModelError>("attribute ", quote(name), " is required");
  return found != nullptr ? *found : std::move(*fallback);
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return or_fallback(find<int64_t>(name), name, fallback);
}

std::vector<int64_t> Call::integers(std::string_view name,
                                    std::optional<std::vector<int64_t>> fallback) const {
  return or_fallback(find<std::vector<int64_t>>(name), name, std::move(fallback));
}

double Call::number(std::string_view name, double fallback) const {
  return or_fallback<double>(find<double>(name), name, static_cast<float>(fallback));
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  const std::optional<DType> dtype = dtype_from_onnx(integer(name));
  if (!dtype) fail<ModelError>("the element type ", onnx_type_name(integer(name)), " is not supported");
  return *dtype;
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const auto* found = find<std::string>(name);
  if (found == nullptr || found->empty()) return *choices.begin();
  if (std::ranges::count(choices, *found) == 0) {
    fail<ModelError>(name, " is ", quote(*found), ", but must be one of ", std::vector(choices));
  }
  return *found;
}

std::optional<std::vector<int64_t>> Call::list(std::string_view attribute, size_t input) const {
  if (has(input)) return integers_in(input);
  const auto* found = find<std::vector<int64_t>>(attribute);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

int64_t Call::axis(std::optional<int64_t> fallback) const {
  return wrap_axis(integer("axis", fallback), b_.rank(input(0)));
}

int64_t wrap_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    fail<ShapeError>("axis ", axis, " is out of range for a tensor of rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

Axes wrap_axes(Axes axes, int64_t rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = wrap_axis(*axis, rank);
    if (std::find(axes.begin(), axis, *axis) != axis) fail<ShapeError>("axis ", *axis, " is named twice");
  }
  return axes;
}

static std::vector<Lowering> collect_lowerings() {
  std::vector<Lowering> rows;
  for (const auto table : {activation_lowerings(), arithmetic_lowerings(), constant_lowerings(),
                           indexing_lowerings(), normalisation_lowerings(), product_lowerings(),
                           reduction_lowerings(), shape_lowerings(), window_lowerings()}) {
    rows.insert(rows.end(), table.begin(), table.end());
  }
  std::ranges::sort(rows, {}, [](const Lowering& row) { return std::tuple(row.domain, row.op, row.since); });
  return rows;
}

std::span<const Lowering> all_lowerings() {
  static const auto& rows = *new std::vector(collect_lowerings());  // Outlives threads at exit.
  return rows;
}

std::span<const Lowering> lowerings_of(std::string_view domain, std::string_view op) {
  const std::span<const Lowering> rows = all_lowerings();
  const auto [first, last] = std::equal_range(rows.begin(), rows.end(), Lowering{.op = op, .domain = domain},
                                              [](const Lowering& a, const Lowering& b) {
                                                return std::tie(a.domain, a.op) < std::tie(b.domain, b.op);
                                              });
  return {first, last};
}

}  // namespace hr::lower
