#include "lower/lowering.h"

#include <algorithm>
#include <tuple>

#include "base/element.h"
#include "base/fail.h"

namespace hr::lower {

Value NodeContext::input(size_t index) const {
  if (!has(index)) fail<ModelError>("input ", index, " is required, but was left out");
  return inputs_[index];
}

Value NodeContext::input(size_t index, const Shape& shape) const {
  const Shape& found = b_.shape(input(index));
  if (!std::ranges::equal(found, shape,
                          [](int64_t size, int64_t wanted) { return wanted == -1 || size == wanted; })) {
    fail<ShapeError>("input ", index, " has shape ", found, ", but must be ",
                     std::vector<Dim>(shape.begin(), shape.end()));
  }
  return inputs_[index];
}

Values NodeContext::as(Builder& b, std::string_view op, const Values& inputs, int64_t opset) const {
  return find_lowering("", op, opset)->code.lower(b, NodeContext(b, def(), opset, inputs, entropy_, mode_));
}

static Tensor list_in(const Builder& b, const NodeContext& node, size_t input) {
  if (const ir::Type& type = b.type(node.input(input)); type.size() > kMany)
    fail<ShapeError>("input ", input, " must be a short list, but has shape ", type.shape);
  return b.contents(node.input(input));
}

std::vector<int64_t> NodeContext::integers_in(size_t input) const {
  const Tensor tensor = list_in(b_, *this, input);
  if (is_float(tensor.dtype()) && tensor.size() > 0)
    fail<ModelError>("input ", input, " must hold integers, but is ", tensor.dtype());
  std::vector<int64_t> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::kInt64, values.data(), tensor.size());
  return values;
}

std::vector<double> NodeContext::numbers_in(size_t input) const {
  const Tensor tensor = list_in(b_, *this, input);
  std::vector<double> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::kFloat64, values.data(), tensor.size());
  return values;
}

static void expect_scalar(const ir::Type& type, size_t input) {
  if (type.size() != 1) fail<ShapeError>("input ", input, " must be a scalar, but has shape ", type.shape);
}

int64_t NodeContext::integer_in(size_t input) const {
  expect_scalar(b_.type(this->input(input)), input);
  return integers_in(input)[0];
}

double NodeContext::number_in(size_t input) const {
  expect_scalar(b_.type(this->input(input)), input);
  return numbers_in(input)[0];
}

template <class T>
static T or_fallback(const T* found, std::string_view name, std::optional<T> fallback) {
  if (found == nullptr && !fallback) fail<ModelError>("attribute ", quote(name), " is required");
  return found != nullptr ? *found : std::move(*fallback);
}

int64_t NodeView::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return or_fallback(find<int64_t>(name), name, fallback);
}

std::vector<int64_t> NodeView::integers(std::string_view name,
                                        std::optional<std::vector<int64_t>> fallback) const {
  return or_fallback(find<std::vector<int64_t>>(name), name, std::move(fallback));
}

double NodeView::number(std::string_view name, double fallback) const {
  return or_fallback<double>(find<double>(name), name, static_cast<float>(fallback));
}

std::vector<double> NodeView::numbers(std::string_view name) const {
  return or_fallback<std::vector<double>>(find<std::vector<double>>(name), name, std::vector<double>());
}

int64_t NodeView::count(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t value = integer(name, fallback);
  if (value < 1 || value > 1 << 30) fail<ModelError>(name, " is ", value, ", but must be from 1 to 2^30");
  return value;
}

DType NodeView::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  const std::optional<DType> dtype = dtype_from_onnx(integer(name));
  if (!dtype) fail<ModelError>("the element type ", onnx_type_name(integer(name)), " is not supported");
  return *dtype;
}

std::string_view NodeView::choice(std::string_view name,
                                  std::initializer_list<std::string_view> choices) const {
  const auto* found = find<std::string>(name);
  if (found == nullptr || found->empty()) return *choices.begin();
  if (std::ranges::count(choices, *found) == 0) {
    fail<ModelError>(name, " is ", quote(*found), ", but must be one of ", std::vector(choices));
  }
  return *found;
}

void NodeView::refuse_flag(std::string_view name) const {
  if (flag(name))
    fail<ModelError>(name, " is ", integer(name), ", which is not supported; export the model without it");
}

void NodeView::refuse_input(size_t input, std::string_view name) const {
  if (input < node_.inputs.size() && !node_.inputs[input].empty())
    fail<ModelError>("the input ", name, " is not supported; export the model without it");
}

std::optional<std::vector<int64_t>> NodeContext::list(std::string_view attribute, size_t input) const {
  if (has(input)) return integers_in(input);
  const auto* found = find<std::vector<int64_t>>(attribute);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

int64_t NodeContext::axis(std::optional<int64_t> fallback) const {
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
  for (Table* table :
       {activation_lowerings,   arithmetic_lowerings,        attention_lowerings, bit_lowerings,
        code_lowerings,         constant_lowerings,          control_lowerings,   convolution_lowerings,
        einsum_lowerings,       fused_attention_lowerings,   fused_lowerings,     indexing_lowerings,
        loss_lowerings,         normalisation_lowerings,     pool_lowerings,      product_lowerings,
        quantisation_lowerings, quantised_product_lowerings, random_lowerings,    rare_lowerings,
        recurrent_lowerings,    reduction_lowerings,         resize_lowerings,    sampling_lowerings,
        scatter_lowerings,      selection_lowerings,         sequence_lowerings,  shape_lowerings,
        signal_lowerings}) {
    std::ranges::copy(table(), std::back_inserter(rows));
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

const Lowering* find_lowering(std::string_view domain, std::string_view op, int64_t opset) {
  const Lowering* newest = nullptr;
  for (const Lowering& row : lowerings_of(domain, op)) {
    if (row.since <= opset) newest = &row;
  }
  return newest;
}

}  // namespace hr::lower
