#include "lower/host/host_call.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "base/memory.h"

namespace hr::lower {

const Tensor& as_tensor(const Datum& datum, std::string_view role) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr)
    fail<ModelError>(role, " must be a tensor, but is ",
                     datum.index() == 0 ? "empty or left out" : "a sequence");
  return *tensor;
}

const Tensor& HostCall::tensor(size_t input) const {
  if (has(input)) return as_tensor(inputs[input], join("input ", input));
  fail<ModelError>("input ", input, " is required, but is empty or left out");
}

Sequence& HostCall::sequence(size_t input) {
  auto* sequence = has(input) ? std::get_if<Sequence>(&inputs[input]) : nullptr;
  if (sequence == nullptr) fail<ModelError>("input ", input, " must be a sequence");
  return *sequence;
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
  expect_room(tensor.size() * sizeof(T));
  std::vector<T> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), std::is_same_v<T, uint8_t> ? DType::kBool : dtype_of<T>(),
          values.data(), tensor.size());
  return values;
}

template std::vector<double> elements_of(const Tensor&);
template std::vector<float> elements_of(const Tensor&);
template std::vector<int64_t> elements_of(const Tensor&);
template std::vector<uint8_t> elements_of(const Tensor&);

Tensor take(const Tensor& tensor, int64_t axis, std::span<const int64_t> indices) {
  Shape shape = tensor.shape();
  const int64_t size = std::exchange(shape[axis], std::ssize(indices));
  Tensor result = Tensor::empty(tensor.dtype(), shape);
  const size_t bytes = product(shape, axis + 1, std::ssize(shape)) * size_of(tensor.dtype());
  auto* target = static_cast<std::byte*>(result.mutable_data());
  for (int64_t outer = 0, end = result.size() > 0 ? product(shape, 0, axis) : 0; outer < end; ++outer) {
    for (const int64_t index : indices) {
      std::memcpy(target, static_cast<const std::byte*>(tensor.data()) + (outer * size + index) * bytes,
                  bytes);
      target += bytes;
    }
  }
  return result;
}

Tensor take_one(const Tensor& tensor, int64_t axis, int64_t index) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + axis);
  return take(tensor, axis, {&index, 1}).reshaped(std::move(shape));
}

Tensor join_tensors(const Sequence& parts, int64_t axis, bool is_new_axis) {
  axis = wrap_axis(axis, std::ssize(parts[0].shape()) + (is_new_axis ? 1 : 0));
  Builder b;
  Values typed;
  for (const Tensor& part : parts) {
    if (is_new_axis && part.shape() != parts[0].shape())
      fail<ShapeError>("shapes ", parts[0].shape(), " and ", part.shape(), " cannot be stacked");
    const Value input = b.input(0, {part.dtype(), part.shape()});
    typed.push_back(is_new_axis ? b.expand(input, axis) : input);
  }
  const ir::Type& type = b.type(b.concat(typed, axis));
  Tensor result = Tensor::empty(type.dtype, type.shape);
  auto* target = static_cast<std::byte*>(result.mutable_data());
  for (int64_t row = 0, rows = result.size() > 0 ? product(type.shape, 0, axis) : 0; row < rows; ++row) {
    for (const Tensor& part : parts) {
      const size_t bytes = part.byte_size() / rows;
      target = std::copy_n(static_cast<const std::byte*>(part.data()) + row * bytes, bytes, target);
    }
  }
  return result;
}

}  // namespace hr::lower
