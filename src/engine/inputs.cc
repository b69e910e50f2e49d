#include "engine/inputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/device_memory.h"
#include "base/element.h"
#include "base/fail.h"

namespace hr {
namespace {

std::string list_inputs(const GraphDef& graph) {
  std::string text;
  for (const TensorSpec& spec : graph.inputs)
    text += join(text.empty() ? "" : ", ", quote(spec.name), " (", describe(spec), ")");
  return text.empty() ? "none" : text;
}

// Searching for each name in turn is left for when one is wrong.
template <class Named>
void check_input_names(const GraphDef& graph, const Named& named) {
  const auto is_named = [&](const TensorSpec& spec) { return named.contains(spec.name); };
  if (std::ranges::count_if(graph.inputs, is_named) == std::ssize(named)) return;
  for (const auto& each : named) check_input_name(graph, each.first);
}

void check_shape_in(const GraphDef& graph, const TensorSpec& spec, const Shape& shape) {
  if (!is_other_batch(graph, spec, shape)) return check_input_shape(spec, shape);
  TensorSpec open = spec;
  open.shape.value().front() = "batch";
  check_input_shape(open, shape);
}

}  // namespace

bool is_other_batch(const GraphDef& graph, const TensorSpec& spec, const Shape& shape) {
  return !shape.empty() && shape[0] != 1 && graph.any_batch.contains(spec.name);
}

bool is_in_range(double value, DType to) {
  const double converted = loader<double>(to)(scalar_of(to, value).data(), 0);
  // The smallest types saturate, so their results do not show it.
  if (is_tiny_float(to) && std::abs(value) > range_of(to).second) return converted == value;
  return std::isfinite(converted) || !std::isfinite(value);
}

// Rounding keeps the order, so only the two extremes can be the first to overflow.
static std::optional<double> first_out_of_range(const Tensor& doubles, DType to) {
  const auto* bytes = static_cast<const std::byte*>(doubles.data());
  const bool keeps_infinities = is_in_range(INFINITY, to);
  double least = 0, greatest = 0;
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

static std::optional<double> first_lost(const Tensor& tensor, DType to) {
  if (tensor.dtype() == DType::kFloat64 && is_float(to)) return first_out_of_range(tensor, to);
  const int64_t changed = first_inexact(tensor, to);
  if (changed < 0) return std::nullopt;
  return loader<double>(tensor.dtype())(tensor.data(), changed);
}

Tensor converted_harmlessly(const Tensor& given, DType to, std::string_view role, std::string_view taker) {
  const Tensor tensor = DeviceMemory::bring(nullptr, given);
  if (tensor.dtype() == to) return tensor.clone();
  if (const std::optional<double> lost = first_lost(tensor, to)) {
    fail<InputError>(role, " is ", tensor.dtype(), ", but ", taker, " takes ", to,
                     ", which cannot hold its value ", *lost,
                     "; convert it yourself if that loss is intended");
  }
  return convert(tensor, to);
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.address()) % size_of(tensor.dtype()) == 0;
}

bool has_open_sizes(const TensorSpec& spec) {
  return !spec.shape || std::ranges::any_of(*spec.shape, [](const Dim& dim) { return !dim.size; });
}

void check_input_name(const GraphDef& graph, const std::string& name) {
  if (std::ranges::count(graph.inputs, name, &TensorSpec::name) > 0) return;
  const bool is_weight = std::ranges::count(graph.weights, name, &WeightDef::name) > 0;
  fail<InputError>(is_weight ? join(quote(name), " is a weight, which cannot be overridden")
                             : join("the model has no input named ", quote(name)),
                   "; its inputs are ", list_inputs(graph));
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

std::vector<Datum> in_declared_order(const GraphDef& graph, const std::map<std::string, Datum>& named) {
  check_input_names(graph, named);
  std::vector<Datum> ordered;
  for (const TensorSpec& spec : graph.inputs) {
    const auto found = named.find(spec.name);
    if (found == named.end() && !spec.is_optional)
      fail<InputError>("input ", quote(spec.name), " is missing; the model's inputs are ",
                       list_inputs(graph));
    ordered.push_back(found == named.end() ? Datum() : found->second);
  }
  return ordered;
}

void conform_inputs(const GraphDef& graph, std::vector<Datum>& inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail<InputError>("the model takes ", count_of(graph.inputs.size(), "input"), ", but got ", inputs.size(),
                     "; its inputs are ", list_inputs(graph));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = graph.inputs[i];
    const auto conform = [&](Tensor& tensor) {
      if (spec.quantisation && is_float(tensor.dtype()) &&
          first_inexact(DeviceMemory::bring(nullptr, tensor), spec.dtype) >= 0) {
        fail<InputError>("input ", quote(spec.name), " is ", tensor.dtype(),
                         ", but the model takes quantised ", spec.dtype,
                         "; give round(x / scale) + zero_point, with the values that its `inputs` list");
      }
      if (tensor.dtype() != spec.dtype || !is_aligned(tensor))
        tensor = DeviceMemory::bring(
            DeviceMemory::of(tensor),
            converted_harmlessly(tensor, spec.dtype, "input " + quote(spec.name), "the model"));
    };
    auto* tensor = std::get_if<Tensor>(&inputs[i]);
    auto* sequence = std::get_if<std::vector<Tensor>>(&inputs[i]);
    if (tensor != nullptr && !spec.is_sequence) {
      check_shape_in(graph, spec, tensor->shape());
      conform(*tensor);
    } else if (sequence != nullptr && spec.is_sequence) {
      std::ranges::for_each(*sequence, conform);
    } else if (inputs[i].index() != 0 || !spec.is_optional) {
      fail<InputError>("input ", quote(spec.name), " is ",
                       tensor != nullptr     ? "a tensor"
                       : sequence != nullptr ? "a sequence"
                                             : "empty",
                       ", but the model takes ", describe(spec));
    }
  }
}

std::vector<Datum> placeholders(const GraphDef& graph, const std::map<std::string, Shape>& shapes) {
  static constexpr int64_t kNeverRead = 0;
  check_input_names(graph, shapes);
  std::vector<Datum> tensors;
  for (const TensorSpec& spec : graph.inputs) {
    if (spec.is_sequence) {
      tensors.emplace_back(std::vector<Tensor>());
      continue;
    }
    Shape shape;
    if (const auto found = shapes.find(spec.name); found != shapes.end()) {
      shape = found->second;
      check_shape_in(graph, spec, shape);
    } else if (has_open_sizes(spec)) {
      fail<InputError>("input ", quote(spec.name), " is ", describe(spec), ", so its shape must be given");
    } else {
      for (const Dim& dim : *spec.shape) shape.push_back(*dim.size);
    }
    tensors.emplace_back(Tensor::view(spec.dtype, std::move(shape), &kNeverRead));
  }
  for (const VariableDef& variable : graph.variables) tensors.emplace_back(variable.initial);
  return tensors;
}

std::string describe_sizes(const GraphDef& graph, std::span<const Datum> inputs) {
  std::string text, hint;
  std::map<std::string, int64_t> named;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const TensorSpec& spec = graph.inputs[i];
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    if (tensor == nullptr) continue;
    text += join(text.empty() ? "" : ", ", quote(spec.name), " ", tensor->shape());
    for (size_t axis = 0; spec.shape && axis < spec.shape->size(); ++axis) {
      const std::string& name = (*spec.shape)[axis].name;
      const int64_t size = tensor->shape()[axis], first = named.try_emplace(name, size).first->second;
      if (!name.empty() && first != size)
        hint = join(" (", quote(name), " is both ", first, " and ", size, ")");
    }
  }
  return text + hint;
}

}  // namespace hr
