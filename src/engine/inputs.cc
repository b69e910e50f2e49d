#include "engine/inputs.h"

#include <algorithm>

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

Tensor with_declared_type(const TensorSpec& spec, const Tensor& tensor) {
  const bool rounds_by_habit = tensor.dtype() == DType::kFloat64 && is_float(spec.dtype);
  if (const int64_t changed = rounds_by_habit ? -1 : first_inexact(tensor, spec.dtype); changed >= 0) {
    fail<InputError>("input ", quote(spec.name), " is ", tensor.dtype(), ", but the model takes ", spec.dtype,
                     ", which cannot hold its value ", loader<double>(tensor.dtype())(tensor.data(), changed),
                     "; convert it yourself if that loss is intended");
  }
  return convert(tensor, spec.dtype);
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
}

}  // namespace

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

std::vector<Tensor> in_declared_order(const GraphDef& graph, const std::map<std::string, Tensor>& named) {
  for (const auto& [name, tensor] : named) check_input_name(graph, name);
  std::vector<Tensor> ordered;
  for (const TensorSpec& spec : graph.inputs) {
    const auto found = named.find(spec.name);
    if (found == named.end())
      fail<InputError>("input ", quote(spec.name), " is missing; the model's inputs are ",
                       list_inputs(graph));
    ordered.push_back(found->second);
  }
  return ordered;
}

std::vector<Tensor> conform_inputs(const GraphDef& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail<InputError>("the model takes ", count_of(graph.inputs.size(), "input"), ", but got ", inputs.size(),
                     "; its inputs are ", list_inputs(graph));
  }
  std::vector<Tensor> converted;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = graph.inputs[i];
    check_input_shape(spec, inputs[i].shape());
    if (inputs[i].dtype() == spec.dtype && is_aligned(inputs[i])) continue;
    if (converted.empty()) converted.assign(inputs.begin(), inputs.end());
    converted[i] = with_declared_type(spec, inputs[i]);
  }
  return converted;
}

std::vector<Tensor> placeholders(const GraphDef& graph, const std::map<std::string, Shape>& shapes) {
  static constexpr int64_t kNeverRead = 0;
  for (const auto& [name, shape] : shapes) check_input_name(graph, name);
  std::vector<Tensor> tensors;
  for (const TensorSpec& spec : graph.inputs) {
    Shape shape;
    if (const auto found = shapes.find(spec.name); found != shapes.end()) {
      check_input_shape(spec, shape = found->second);
    } else if (has_open_sizes(spec)) {
      fail<InputError>("input ", quote(spec.name), " is ", describe(spec), ", so its shape must be given");
    } else {
      for (const Dim& dim : *spec.shape) shape.push_back(*dim.size);
    }
    tensors.push_back(Tensor::view(spec.dtype, std::move(shape), &kNeverRead));
  }
  return tensors;
}

std::string describe_sizes(const GraphDef& graph, std::span<const Tensor> inputs) {
  std::string text, hint;
  std::map<std::string, int64_t> named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = graph.inputs[i];
    text += join(i == 0 ? "" : ", ", quote(spec.name), " ", inputs[i].shape());
    for (size_t axis = 0; spec.shape && axis < spec.shape->size(); ++axis) {
      const std::string& name = (*spec.shape)[axis].name;
      const int64_t size = inputs[i].shape()[axis], first = named.try_emplace(name, size).first->second;
      if (!name.empty() && first != size)
        hint = join(" (", quote(name), " is both ", first, " and ", size, ")");
    }
  }
  return text + hint;
}

}  // namespace hr
