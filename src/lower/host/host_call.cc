#include "lower/host/host_call.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"

namespace hr::lower {

const Tensor& as_tensor(const Datum& datum, std::string_view role) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return *tensor;
  if (std::holds_alternative<Map>(datum)) fail<ModelError>(role, " must be a tensor, but is a map");
  fail<ModelError>(role, " must be a tensor, but is ",
                   std::holds_alternative<Sequence>(datum) ? "a sequence" : "empty or left out");
}

const Tensor& HostCall::tensor(size_t input) const {
  if (!has(input)) fail<ModelError>("input ", input, " is required, but is empty or left out");
  return as_tensor(inputs[input], join("input ", input));
}

Sequence& HostCall::sequence(size_t input) {
  auto* sequence = has(input) ? std::get_if<Sequence>(&inputs[input]) : nullptr;
  if (sequence == nullptr) fail<ModelError>("input ", input, " must be a sequence");
  return *sequence;
}

const Map& HostCall::map(size_t input) const {
  const auto* map = has(input) ? std::get_if<Map>(&inputs[input]) : nullptr;
  if (map == nullptr || map->values.shape().size() != 1) fail<ModelError>("input ", input, " must be a map");
  return *map;
}

template <class T>
static T scalar_in(const HostCall& call, size_t input, std::optional<T> fallback) {
  if (fallback && (!call.has(input) || call.tensor(input).size() == 0)) return *fallback;
  const Tensor& tensor = call.tensor(input);
  if (tensor.size() != 1)
    fail<ShapeError>("input ", input, " must be a scalar, but has shape ", tensor.shape());
  return loader<T>(tensor.dtype())(tensor.data(), 0);
}

int64_t HostCall::integer_in(size_t input, std::optional<int64_t> fallback) const {
  return scalar_in(*this, input, fallback);
}

double HostCall::number_in(size_t input, double fallback) const {
  return scalar_in<double>(*this, input, fallback);
}

template <class T>
std::vector<T> elements_of(const Tensor& tensor) {
  if (is_string(tensor.dtype())) fail<ModelError>("it needs numbers, but got strings");
  expect_room(tensor.size() * sizeof(T));
  std::vector<T> values(tensor.size());
  const DType dtype = std::is_same_v<T, uint8_t> ? DType::kBool : dtype_of<T>();
  convert(tensor.dtype(), tensor.data(), dtype, values.data(), tensor.size());
  return values;
}

template std::vector<double> elements_of(const Tensor&);
template std::vector<float> elements_of(const Tensor&);
template std::vector<int64_t> elements_of(const Tensor&);
template std::vector<uint8_t> elements_of(const Tensor&);

Tensor take(const Tensor& tensor, int64_t axis, std::span<const int64_t> indices) {
  Shape shape = tensor.shape();
  shape[axis] = std::ssize(indices);
  Tensor result = Tensor::empty(tensor.dtype(), shape);
  if (result.size() == 0) return result;

  const int64_t rows = product(shape, 0, axis);
  const int64_t slices_per_row = tensor.shape()[axis];
  const size_t slice_bytes = product(shape, axis + 1, std::ssize(shape)) * size_of(tensor.dtype());
  const auto* source = static_cast<const std::byte*>(tensor.data());
  auto* target = static_cast<std::byte*>(result.mutable_data());
  for (int64_t row = 0; row < rows; ++row) {
    for (const int64_t index : indices) {
      std::memcpy(target, source + (row * slices_per_row + index) * slice_bytes, slice_bytes);
      target += slice_bytes;
    }
  }
  return result;
}

Tensor take_one(const Tensor& tensor, int64_t axis, int64_t index) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + axis);
  return take(tensor, axis, {&index, 1}).reshaped(std::move(shape));
}

// Fills a tensor of `type`. Each index of its axes before `axis` gets one run of bytes from each part.
static Tensor interleave(const Sequence& parts, const ir::Type& type, int64_t axis) {
  Tensor result = Tensor::empty(type.dtype, type.shape);
  if (result.size() == 0) return result;
  const int64_t rows = product(type.shape, 0, axis);
  auto* target = static_cast<std::byte*>(result.mutable_data());
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor& part : parts) {
      const size_t bytes = part.byte_size() / rows;
      target = std::copy_n(static_cast<const std::byte*>(part.data()) + row * bytes, bytes, target);
    }
  }
  return result;
}

// In both of these, a builder checks the parts' types and gives that of the result.

Tensor concat_tensors(const Sequence& parts, int64_t axis) {
  axis = wrap_axis(axis, std::ssize(parts[0].shape()));
  Builder b;
  Values placeholders;
  for (const Tensor& part : parts) placeholders.push_back(b.input(0, {part.dtype(), part.shape()}));
  return interleave(parts, b.type(b.concat(placeholders, axis)), axis);
}

Tensor stack_tensors(const Sequence& parts, int64_t axis) {
  axis = wrap_axis(axis, std::ssize(parts[0].shape()) + 1);
  Builder b;
  Values placeholders;
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape())
      fail<ShapeError>("shapes ", parts[0].shape(), " and ", part.shape(), " cannot be stacked");
    placeholders.push_back(b.expand(b.input(0, {part.dtype(), part.shape()}), axis));
  }
  return interleave(parts, b.type(b.concat(placeholders, axis)), axis);
}

}  // namespace hr::lower
