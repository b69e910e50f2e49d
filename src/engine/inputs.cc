#include "engine/inputs.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "base/device_memory.h"
#include "base/element.h"
#include "base/maps.h"

namespace hr {
namespace {

std::string list_inputs(const GraphDef& graph) {
  std::string text;
  for (const TensorSpec& spec : graph.inputs)
    text += join(text.empty() ? "" : ", ", quote(spec.name), " (", describe(spec), ")");
  return text.empty() ? "none" : text;
}

bool fits_after_batch(const std::vector<Dim>& declared, const Shape& shape) {
  const auto fits = [](const Dim& dim, int64_t size) { return dim.size.value_or(size) == size; };
  return declared.size() == shape.size() &&
         std::equal(declared.begin() + 1, declared.end(), shape.begin() + 1, fits);
}

// An input that allows any batch still declares a batch of 1.
void check_shape_or_batch(const GraphDef& graph, const TensorSpec& spec, const Shape& shape) {
  if (!is_other_batch(graph, spec, shape)) {
    check_input_shape(spec, shape);
  } else if (!fits_after_batch(spec.shape.value(), shape)) {
    TensorSpec with_open_batch = spec;
    with_open_batch.shape->front() = "batch";
    check_input_shape(with_open_batch, shape);
  }
}

// Rounding keeps the order, so only the two extremes can be the first to overflow.
std::optional<double> first_out_of_range(const Tensor& doubles, DType to) {
  const auto* bytes = static_cast<const std::byte*>(doubles.data());
  const bool keeps_infinities = is_in_range(INFINITY, to);
  double least = 0;
  double greatest = 0;
  for (int64_t i = 0; i < doubles.size(); ++i) {
    double value = 0;
    std::memcpy(&value, bytes + i * sizeof(double), sizeof(double));
    if (std::isinf(value) && keeps_infinities) continue;
    least = std::min(least, value);
    greatest = std::max(greatest, value);
  }
  for (const double extreme : {greatest, least}) {
    if (extreme != 0 && !is_in_range(extreme, to)) return extreme;
  }
  return std::nullopt;
}

std::optional<double> first_lost_value(const Tensor& tensor, DType to) {
  if (tensor.dtype() == DType::kFloat64 && is_float(to)) return first_out_of_range(tensor, to);
  const int64_t changed = first_inexact(tensor, to);
  if (changed < 0) return std::nullopt;
  return loader<double>(tensor.dtype())(tensor.data(), changed);
}

// The copy is on the same device.
Tensor converted_for(const TensorSpec& spec, const Tensor& tensor) {
  const Tensor on_host = DeviceMemory::to_device(nullptr, tensor);
  if (spec.quantisation && is_float(tensor.dtype()) && first_inexact(on_host, spec.dtype) >= 0) {
    fail<InputError>("input ", quote(spec.name), " is ", tensor.dtype(), ", but the model takes quantised ",
                     spec.dtype,
                     "; give round(x / scale) + zero_point, with the values that its `inputs` list");
  }
  const Tensor converted =
      converted_harmlessly(on_host, spec.dtype, "input " + quote(spec.name), "the model");
  return DeviceMemory::to_device(DeviceMemory::of(tensor), converted);
}

// Whether it is the kind of value that is declared: a tensor, a sequence, a map, or nothing for an optional.
void check_input_kind(const TensorSpec& spec, DatumRef input) {
  const char* wrong_kind = nullptr;
  if (input.tensor() != nullptr) {
    if (spec.is_sequence || spec.key_dtype) wrong_kind = "a tensor";
  } else if (input.sequence() != nullptr) {
    if (!spec.is_sequence || spec.key_dtype) wrong_kind = "a sequence";
  } else if (input.map() != nullptr) {
    if (!spec.key_dtype) wrong_kind = "a map";
  } else if (!spec.is_optional) {
    wrong_kind = "empty";
  }
  if (wrong_kind != nullptr)
    fail<InputError>("input ", quote(spec.name), " is ", wrong_kind, ", but the model takes ",
                     describe(spec));
}

Map conform_map(const TensorSpec& spec, const Map& given) {
  const std::string role = "input " + quote(spec.name);
  check_map(given, role);
  Map map = {converted_harmlessly(given.keys, *spec.key_dtype, "a key of " + role, "the model"),
             converted_harmlessly(given.values, spec.dtype, "a value of " + role, "the model")};
  const int64_t count = map.keys.size();
  const int64_t maps = map.values.shape().size() == 2 ? map.values.shape()[0] : 1;
  if (!spec.is_sequence && maps != 1)
    fail<InputError>(role, " has ", maps, " maps, but the model takes one; run it once for each");
  map.values = map.values.reshaped(spec.is_sequence ? Shape{maps, count} : Shape{count});
  return map;
}

Shape shape_to_compile_for(const GraphDef& graph, const TensorSpec& spec,
                           const std::map<std::string, Shape>& shapes) {
  if (const auto given = shapes.find(spec.name); given != shapes.end()) {
    check_shape_or_batch(graph, spec, given->second);
    return given->second;
  }
  if (has_open_sizes(spec))
    fail<InputError>("input ", quote(spec.name), " is ", describe(spec), ", so its shape must be given");
  Shape shape;
  for (const Dim& dim : *spec.shape) shape.push_back(*dim.size);
  return shape;
}

}  // namespace

void check_input_count(const GraphDef& graph, size_t count) {
  if (count == graph.inputs.size()) return;
  fail<InputError>("the model takes ", count_of(graph.inputs.size(), "input"), ", but got ", count,
                   "; its inputs are ", list_inputs(graph));
}

void check_input_name(const GraphDef& graph, const std::string& name) {
  if (std::ranges::count(graph.inputs, name, &TensorSpec::name) > 0) return;
  const bool is_weight = std::ranges::count(graph.weights, name, &WeightDef::name) > 0;
  const std::string problem =
      is_weight
          ? join(quote(name),
                 " is a weight, which only a run can replace, and only if the file lists it as an input")
          : join("the model has no input named ", quote(name));
  fail<InputError>(problem, "; its inputs are ", list_inputs(graph));
}

void check_input_shape(const TensorSpec& spec, const Shape& shape) {
  if (!spec.shape) return;
  const std::vector<Dim>& declared = *spec.shape;
  if (shape.size() != declared.size()) {
    fail<InputError>("input ", quote(spec.name), " has shape ", shape, " of rank ", shape.size(),
                     ", but the model takes ", declared, " of rank ", declared.size());
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (declared[axis].size.value_or(shape[axis]) == shape[axis]) continue;
    fail<InputError>("input ", quote(spec.name), " has shape ", shape, ", but the model takes ", declared,
                     ": axis ", axis, " must have size ", declared[axis], ", not ", shape[axis]);
  }
}

bool has_open_sizes(const TensorSpec& spec) {
  return !spec.shape || std::ranges::any_of(*spec.shape, [](const Dim& dim) { return !dim.size; });
}

bool is_other_batch(const GraphDef& graph, const TensorSpec& spec, const Shape& shape) {
  return !shape.empty() && shape[0] != 1 && graph.any_batch.contains(spec.name);
}

DatumRef input_named(const GraphDef& graph, const TensorSpec& spec,
                     const std::map<std::string, Datum>& named) {
  if (const auto found = named.find(spec.name); found != named.end()) return DatumRef(found->second);
  if (!spec.is_optional)
    fail<InputError>("input ", quote(spec.name), " is missing; the model's inputs are ", list_inputs(graph));
  return {};
}

std::vector<Datum> in_declared_order(const GraphDef& graph, const std::map<std::string, Datum>& named) {
  check_input_names(graph, named);
  std::vector<Datum> ordered;
  for (const TensorSpec& spec : graph.inputs) ordered.push_back(input_named(graph, spec, named).to_datum());
  return ordered;
}

std::optional<Datum> conform_input(const GraphDef& graph, const TensorSpec& spec, DatumRef input) {
  check_input_kind(spec, input);
  if (input.map() != nullptr) return conform_map(spec, *input.map());
  if (const Tensor* tensor = input.tensor()) {
    // A string in the place of numbers has the wrong shape too, but that is not the cause.
    const bool is_misplaced_text = is_string(tensor->dtype()) && !is_string(spec.dtype) && tensor->size() > 0;
    if (!is_misplaced_text) check_shape_or_batch(graph, spec, tensor->shape());
  }
  const auto is_usable = [&](const Tensor& tensor) {
    return tensor.dtype() == spec.dtype && is_aligned(tensor);
  };
  if (std::ranges::all_of(input.tensors(), is_usable)) return std::nullopt;

  Datum converted = input.to_datum();
  for (Tensor& tensor : tensors_in(converted)) {
    if (!is_usable(tensor)) tensor = converted_for(spec, tensor);
  }
  return converted;
}

void conform_inputs(const GraphDef& graph, std::vector<Datum>& inputs) {
  check_input_count(graph, inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::optional<Datum> converted = conform_input(graph, graph.inputs[i], DatumRef(inputs[i]));
    if (converted) inputs[i] = std::move(*converted);
  }
}

std::vector<Datum> placeholders(const GraphDef& graph, const std::map<std::string, Shape>& shapes) {
  static constexpr int64_t kNeverRead = 0;
  check_input_names(graph, shapes);
  std::vector<Datum> inputs;
  for (const TensorSpec& spec : graph.inputs) {
    if (spec.key_dtype) {
      inputs.emplace_back(Map{Tensor::empty(*spec.key_dtype, {0}), Tensor::empty(spec.dtype, {0})});
    } else if (spec.is_sequence) {
      inputs.emplace_back(std::vector<Tensor>());
    } else {
      const Shape shape = shape_to_compile_for(graph, spec, shapes);
      inputs.emplace_back(Tensor::view(type_in_run(spec.dtype), shape, &kNeverRead));
    }
  }
  for (const VariableDef& variable : graph.variables) inputs.emplace_back(variable.initial);
  return inputs;
}

bool is_in_range(double value, DType to) {
  const double converted = loader<double>(to)(scalar_of(to, value).data(), 0);
  // The smallest types saturate, so their results do not show an overflow.
  if (is_tiny_float(to) && std::abs(value) > range_of(to).second) return converted == value;
  return std::isfinite(converted) || !std::isfinite(value);
}

Tensor converted_harmlessly(const Tensor& tensor, DType to, std::string_view role, std::string_view taker) {
  const Tensor on_host = DeviceMemory::to_device(nullptr, tensor);
  if (on_host.dtype() == to) return on_host.clone();
  if (is_string(on_host.dtype()) || is_string(to)) {
    // An empty list has no type of its own.
    if (on_host.size() == 0) return Tensor::empty(to, on_host.shape());
    fail<InputError>(role, " is ", on_host.dtype(), ", but ", taker, " takes ", to, "; convert it first");
  }
  if (const std::optional<double> lost = first_lost_value(on_host, to)) {
    fail<InputError>(role, " is ", on_host.dtype(), ", but ", taker, " takes ", to,
                     ", which cannot hold its value ", *lost,
                     "; convert it yourself if that loss is intended");
  }
  return convert(on_host, to);
}

bool is_aligned(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return true;
  return reinterpret_cast<uintptr_t>(tensor.address()) % size_of(tensor.dtype()) == 0;
}

std::string describe_sizes(const GraphDef& graph, std::span<const Datum> inputs) {
  std::string text;
  std::string hint;
  std::map<std::string, int64_t> first_sizes;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const TensorSpec& spec = graph.inputs[i];
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    if (tensor == nullptr) continue;
    text += join(text.empty() ? "" : ", ", quote(spec.name), " ", tensor->shape());
    if (!spec.shape) continue;
    for (size_t axis = 0; axis < spec.shape->size(); ++axis) {
      const std::string& name = (*spec.shape)[axis].name;
      if (name.empty()) continue;
      const int64_t size = tensor->shape()[axis];
      const int64_t first = first_sizes.try_emplace(name, size).first->second;
      if (first != size) hint = join(" (", quote(name), " is both ", first, " and ", size, ")");
    }
  }
  return text + hint;
}

void fail_on_shapes(const GraphDef& graph, std::span<const Datum> inputs, const ShapeError& error) {
  fail<InputError>("the model cannot run on inputs ", describe_sizes(graph, inputs), ": ", error.what());
}

}  // namespace hr
