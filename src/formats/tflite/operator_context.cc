#include "formats/tflite/operator_context.h"

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {

static constexpr int64_t kMaxVariableElements = int64_t{1} << 28;

// Adds or takes away kInt8Offset. As a lookup, it merges with the lookups of neighbouring operators.
static Value with_top_bit_flipped(const Value& x, DType to) {
  std::vector<uint8_t> table(256);
  for (size_t i = 0; i < table.size(); ++i) table[i] = i ^ kInt8Offset;
  return op("headrace.Lookup", {Tensor::view(to, {256}, table.data()), x});
}

Value as_held(const Value& stored) {
  return stored.dtype() == DType::kInt8 ? with_top_bit_flipped(stored, DType::kUInt8) : stored;
}

Value as_stored(const Value& held, DType dtype) {
  return dtype == DType::kInt8 && held.dtype() == DType::kUInt8 ? with_top_bit_flipped(held, dtype) : held;
}

OperatorContext::OperatorContext(const Scope& scope, int64_t subgraph, const Operator& op, FlatTable options,
                                 Bindings& bindings)
    : scope(scope),
      options(std::move(options)),
      subgraph_(subgraph),
      tensors_(scope.file.subgraph(subgraph).tensors),
      op_(op),
      bindings_(bindings) {}

int64_t OperatorContext::tensor_index(const std::vector<int64_t>& operands, size_t position,
                                      std::string_view noun) const {
  if (position >= operands.size() || operands[position] == Operator::kLeftOut)
    fail<ModelError>("it lacks ", noun, " ", position, "; convert the model again");
  const int64_t index = operands[position];
  if (!tensors_[index].problem.empty()) throw Unsupported("with " + tensors_[index].problem);
  return index;
}

bool OperatorContext::has(size_t input) const {
  if (input >= input_count() || op_.inputs[input] == Operator::kLeftOut) return false;
  // Old converters leave an operand out by making it empty.
  return tensor(input).shape != Shape{0} || binding(input).is_data();
}

const TensorInfo& OperatorContext::tensor(size_t input) const {
  return tensors_[tensor_index(op_.inputs, input, "input")];
}

const TensorInfo& OperatorContext::result(size_t output) const {
  return tensors_[tensor_index(op_.outputs, output, "output")];
}

const TensorInfo& OperatorContext::intermediate(size_t index) const {
  return tensors_[tensor_index(op_.intermediates, index, "intermediate")];
}

int64_t OperatorContext::declared_size(size_t input, int64_t axis) const {
  const Shape& shape = tensor(input).shape;
  const int64_t rank = std::ssize(shape);
  if (axis >= rank || axis < -rank)
    fail<ModelError>("input ", input, " has shape ", shape, ", which has too few axes");
  return shape[axis < 0 ? axis + rank : axis];
}

Value OperatorContext::input(size_t index) const {
  return binding(index).is_data() ? binding(index).value : as_held(stored(index));
}

Value OperatorContext::stored(size_t input) const {
  const TensorInfo& info = tensor(input);
  if (binding(input).is_data()) return as_stored(binding(input).value, info.spec.dtype);
  if (info.is_variable) return read_state(input);
  if (info.constant) return scope.frame.weight(info);
  if (product(info.shape) == 0)
    return scope.frame.builder().constant(Tensor::empty(info.spec.dtype, info.shape), "");
  fail<ModelError>("it reads ", quote(info.spec.name),
                   ", which has no data and which nothing before it makes");
}

Value OperatorContext::real(size_t index) const {
  const TensorInfo& info = tensor(index);
  if (!info.is_quantised()) return stored(index);
  if (info.constant || info.is_quantised_per_channel()) return dequantise(stored(index), info);
  return QuantisedType(info).dequantise(input(index));
}

Shape OperatorContext::constant_integers(size_t input) const {
  const TensorInfo& info = tensor(input);
  if (!info.constant) {
    if (product(info.shape) > 0) throw Unsupported(join("whose input ", input, " is not constant"));
    return {};
  }
  const Tensor wide = convert(info.constant->tensor, DType::kInt64);
  const std::span<const int64_t> values = wide.values<int64_t>();
  return {values.begin(), values.end()};
}

int64_t OperatorContext::constant_integer(size_t input) const {
  const Shape values = constant_integers(input);
  if (values.size() != 1) fail<ModelError>("input ", input, " must be one number, but has ", values.size());
  return values[0];
}

const Binding& OperatorContext::binding(size_t input) const {
  return bindings_[tensor_index(op_.inputs, input, "input")];
}

void OperatorContext::bind(size_t output, Binding binding) const {
  bindings_[tensor_index(op_.outputs, output, "output")] = std::move(binding);
}

std::string OperatorContext::state_key(size_t input) const {
  return join(scope.prefix, "tensor ", subgraph_, ":", op_.inputs[input]);
}

Value OperatorContext::read_state(size_t input) const {
  declare_variable(state_key(input), tensor(input).spec.name, tensor(input));
  return scope.frame.read(state_key(input));
}

void OperatorContext::update_state(size_t input, const Value& held) const {
  if (!tensor(input).is_variable) return;
  const Value before = read_state(input);
  scope.frame.write(state_key(input), reshape(as_stored(held, before.dtype()), shape_of(before)));
}

// For quantised bytes, zero is the zero point.
static Tensor zeros_like(const TensorInfo& tensor) {
  Tensor zeros = Tensor::zeros(tensor.spec.dtype, tensor.shape);
  if (tensor.spec.quantisation && size_of(tensor.spec.dtype) == 1) {
    const auto zero_point = static_cast<int>(tensor.spec.quantisation->zero_points[0]);
    std::memset(zeros.mutable_data(), zero_point, zeros.size());
  }
  return zeros;
}

void OperatorContext::declare_variable(const std::string& key, const std::string& name,
                                       const TensorInfo& tensor) const {
  if (scope.frame.is_declared(key)) return;
  if (product(tensor.shape) > kMaxVariableElements)
    fail<ModelError>("variable ", quote(name), " has more than ", kMaxVariableElements, " elements");
  const bool starts_with_data = tensor.constant && (scope.is_initialiser || tensor.is_variable);
  scope.frame.declare(key, scope.prefix + name,
                      starts_with_data ? tensor.constant->tensor : zeros_like(tensor));
}

}  // namespace hr::tflite
