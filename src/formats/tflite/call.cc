#include "formats/tflite/call.h"

#include "base/element.h"
#include "base/fail.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {

static constexpr int64_t kLargestVariable = int64_t{1} << 28;

static Value with_top_bit_flipped(const Value& x, DType to) {
  std::vector<uint8_t> table(256);
  for (size_t i = 0; i < table.size(); ++i) table[i] = i ^ 128;
  return op("headrace.Lookup", {Tensor::view(to, {256}, table.data()), x});
}

Value as_held(const Value& stored) {
  return stored.dtype() == DType::kInt8 ? with_top_bit_flipped(stored, DType::kUInt8) : stored;
}

Value as_stored(const Value& held, DType dtype) {
  return dtype == DType::kInt8 && held.dtype() == DType::kUInt8 ? with_top_bit_flipped(held, dtype) : held;
}

Call::Call(const Site& site, int64_t subgraph, const Operator& op, FlatTable options, Bindings& bindings)
    : site(site),
      options(std::move(options)),
      subgraph_(subgraph),
      tensors_(site.file.subgraph(subgraph).tensors),
      op_(op),
      bindings_(bindings) {}

int64_t Call::index_of(const std::vector<int64_t>& list, size_t position, std::string_view noun) const {
  if (position >= list.size() || list[position] == Operator::kLeftOut)
    fail<ModelError>("it lacks ", noun, " ", position, "; convert the model again");
  if (const std::string& problem = tensors_[list[position]].problem; !problem.empty())
    throw Unsupported("with " + problem);
  return list[position];
}

// Old converters leave an operand out by making it empty.
bool Call::has(size_t input) const {
  return input < inputs() && op_.inputs[input] != Operator::kLeftOut &&
         (tensor(input).shape != Shape{0} || is_given(binding(input).value));
}

const TensorInfo& Call::tensor(size_t input) const { return tensors_[index_of(op_.inputs, input, "input")]; }

const TensorInfo& Call::result(size_t output) const {
  return tensors_[index_of(op_.outputs, output, "output")];
}

const TensorInfo& Call::intermediate(size_t index) const {
  return tensors_[index_of(op_.intermediates, index, "intermediate")];
}

const Binding& Call::binding(size_t input) const { return bindings_[index_of(op_.inputs, input, "input")]; }

void Call::bind(size_t output, Binding binding) const {
  bindings_[index_of(op_.outputs, output, "output")] = std::move(binding);
}

Value Call::operator[](size_t input) const {
  return is_given(binding(input).value) ? binding(input).value : as_held(stored(input));
}

Value Call::stored(size_t input) const {
  const TensorInfo& info = tensor(input);
  if (is_given(binding(input).value)) return as_stored(binding(input).value, info.spec.dtype);
  if (info.is_variable) return state(input);
  if (info.constant) return site.frame.weight(info);
  if (product(info.shape) == 0)
    return site.frame.graph().constant(Tensor::empty(info.spec.dtype, info.shape), "");
  fail<ModelError>("it reads ", quote(info.spec.name),
                   ", which has no data and which nothing before it makes");
}

Value Call::real(size_t input) const {
  const TensorInfo& info = tensor(input);
  if (!info.is_quantised()) return stored(input);
  const bool is_per_channel = info.spec.quantisation && info.spec.quantisation->scales.size() > 1;
  return info.constant || is_per_channel ? dequantise(stored(input), info) : Grid(info).real((*this)[input]);
}

Shape Call::known(size_t input) const {
  const std::optional<WeightDef>& data = tensor(input).constant;
  if (!data && product(tensor(input).shape) > 0)
    throw Unsupported(join("whose input ", input, " is not constant"));
  if (!data) return {};
  const Tensor wide = convert(data->tensor, DType::kInt64);
  return {wide.values<int64_t>().begin(), wide.values<int64_t>().end()};
}

int64_t Call::known_number(size_t input) const {
  const Shape values = known(input);
  if (values.size() != 1) fail<ModelError>("input ", input, " must be one number, but has ", values.size());
  return values[0];
}

int64_t Call::size(size_t input, int64_t axis) const {
  if (axis >= rank(input) || axis < -rank(input))
    fail<ModelError>("input ", input, " has shape ", tensor(input).shape, ", which has too few axes");
  return tensor(input).shape[axis < 0 ? axis + rank(input) : axis];
}

std::string Call::state_key(size_t input) const {
  return join(site.prefix, "tensor ", subgraph_, ":", op_.inputs[input]);
}

Value Call::state(size_t input) const {
  declare(state_key(input), tensor(input).spec.name, tensor(input));
  return site.frame.read(state_key(input));
}

void Call::update(size_t input, const Value& held) const {
  if (!tensor(input).is_variable) return;
  const Value before = state(input);
  site.frame.write(state_key(input), reshape(as_stored(held, before.dtype()), sizes(before)));
}

void Call::declare(const std::string& key, const std::string& name, const TensorInfo& tensor) const {
  if (site.frame.is_declared(key)) return;
  if (product(tensor.shape) > kLargestVariable)
    fail<ModelError>("variable ", quote(name), " has more than ", kLargestVariable, " elements");
  const bool is_constant = tensor.constant && (site.initialises || tensor.is_variable);
  Tensor initial = is_constant ? tensor.constant->tensor : Tensor::zeros(tensor.spec.dtype, tensor.shape);
  if (!is_constant && tensor.spec.quantisation && size_of(initial.dtype()) == 1)
    std::memset(initial.mutable_data(), static_cast<int>(tensor.spec.quantisation->zero_points[0]),
                initial.size());
  site.frame.declare(key, site.prefix + name, initial);
}

}  // namespace hr::tflite
