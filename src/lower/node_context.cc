#include "lower/node_context.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {

template <class T>
static T or_fallback(const T* found, std::string_view name, std::optional<T> fallback) {
  if (found != nullptr) return *found;
  if (!fallback) fail<ModelError>("attribute ", quote(name), " is required");
  return std::move(*fallback);
}

int64_t NodeView::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return or_fallback(find<int64_t>(name), name, fallback);
}

int64_t NodeView::count(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t value = integer(name, fallback);
  if (value < 1 || value > 1 << 30) fail<ModelError>(name, " is ", value, ", but must be from 1 to 2^30");
  return value;
}

std::vector<int64_t> NodeView::integers(std::string_view name,
                                        std::optional<std::vector<int64_t>> fallback) const {
  return or_fallback(find<std::vector<int64_t>>(name), name, std::move(fallback));
}

double NodeView::number(std::string_view name, double fallback) const {
  const auto* found = find<double>(name);
  return found != nullptr ? *found : static_cast<float>(fallback);
}

std::vector<double> NodeView::numbers(std::string_view name) const {
  const auto* found = find<std::vector<double>>(name);
  return found != nullptr ? *found : std::vector<double>();
}

DType NodeView::dtype(std::string_view name, std::optional<DType> fallback) const {
  constexpr int64_t kUndefined = 0;
  if (fallback && integer(name, kUndefined) == kUndefined) return *fallback;
  const int64_t code = integer(name);
  const std::optional<DType> dtype = dtype_from_onnx(code);
  if (!dtype) fail<ModelError>("the element type ", onnx_type_name(code), " is not supported");
  return *dtype;
}

std::string NodeView::text(std::string_view name, std::optional<std::string> fallback) const {
  return or_fallback(find<std::string>(name), name, std::move(fallback));
}

std::string_view NodeView::choice(std::string_view name,
                                  std::initializer_list<std::string_view> choices) const {
  const auto* found = find<std::string>(name);
  if (found == nullptr || found->empty()) return *choices.begin();
  if (std::ranges::count(choices, *found) == 0)
    fail<ModelError>(name, " is ", quote(*found), ", but must be one of ", std::vector(choices));
  return *found;
}

void NodeView::refuse_flag(std::string_view name) const {
  if (flag(name))
    fail<ModelError>(name, " is ", integer(name), ", which is not supported; export the model without it");
}

void NodeView::refuse_input(size_t input, std::string_view name) const {
  if (input < def_.inputs.size() && !def_.inputs[input].empty())
    fail<ModelError>("the input ", name, " is not supported; export the model without it");
}

Value NodeContext::input(size_t index) const {
  if (!has(index)) fail<ModelError>("input ", index, " is required, but was left out");
  return inputs_[index];
}

Value NodeContext::input(size_t index, const Shape& shape) const {
  const Shape& found = b_.shape(input(index));
  const auto fits = [](int64_t size, int64_t wanted) { return wanted == -1 || size == wanted; };
  if (!std::ranges::equal(found, shape, fits)) {
    fail<ShapeError>("input ", index, " has shape ", found, ", but must be ",
                     std::vector<Dim>(shape.begin(), shape.end()));
  }
  return inputs_[index];
}

Tensor NodeContext::contents_of_list(size_t index) const {
  const ir::Type& type = b_.type(input(index));
  if (type.size() > kMany)
    fail<ShapeError>("input ", index, " must be a short list, but has shape ", type.shape);
  return b_.contents(input(index));
}

std::vector<int64_t> NodeContext::integers_in(size_t input) const {
  const Tensor tensor = contents_of_list(input);
  if (is_float(tensor.dtype()) && tensor.size() > 0)
    fail<ModelError>("input ", input, " must hold integers, but is ", tensor.dtype());
  std::vector<int64_t> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::kInt64, values.data(), tensor.size());
  return values;
}

std::vector<double> NodeContext::numbers_in(size_t input) const {
  const Tensor tensor = contents_of_list(input);
  std::vector<double> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::kFloat64, values.data(), tensor.size());
  return values;
}

void NodeContext::expect_scalar(size_t index) const {
  const ir::Type& type = b_.type(input(index));
  if (type.size() != 1) fail<ShapeError>("input ", index, " must be a scalar, but has shape ", type.shape);
}

int64_t NodeContext::integer_in(size_t input) const {
  expect_scalar(input);
  return integers_in(input)[0];
}

double NodeContext::number_in(size_t input) const {
  expect_scalar(input);
  return numbers_in(input)[0];
}

std::optional<std::vector<int64_t>> NodeContext::list(std::string_view attribute, size_t input) const {
  if (has(input)) return integers_in(input);
  const auto* found = find<std::vector<int64_t>>(attribute);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

int64_t NodeContext::axis(std::optional<int64_t> fallback) const {
  return wrap_axis(integer("axis", fallback), b_.rank(input(0)));
}

Values NodeContext::as(Builder& b, std::string_view op, const Values& inputs, int64_t opset) const {
  const NodeContext other(b, NodeView(def(), opset), inputs, entropy_, mode_);
  return find_lowering("", op, opset)->code.lower(b, other);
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

}  // namespace hr::lower
