// Operators that run a subgraph again and again. The subgraph has stages and plans of its own.
#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "headrace/interrupt.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

const GraphDef& body_of(const HostCall& call) { return *call.def().subgraphs.begin()->second; }

// Each iteration passes its first results on to the next, and collects the others.
class LoopState {
 public:
  LoopState(const HostCall& call, Data carried) : call_(call), carried_(std::move(carried)) {
    const size_t outputs = body_of(call).outputs.size();
    if (outputs < carried_.size())
      fail<ModelError>("its body has ", count_of(outputs, "output"), ", but must carry ", carried_.size());
    collected_.resize(outputs - carried_.size());
  }

  Data& carried() { return carried_; }
  std::vector<Sequence>& collected() { return collected_; }

  // The body gets `leading`, the carried values and `trailing`.
  void iterate(Data leading, const Data& trailing = {}) {
    InterruptScope::poll();
    Data inputs = std::move(leading);
    std::ranges::move(carried_, std::back_inserter(inputs));
    inputs.insert(inputs.end(), trailing.begin(), trailing.end());
    Data results = call_.body(std::move(inputs));
    std::move(results.begin(), results.begin() + std::ssize(carried_), carried_.begin());
    for (size_t i = 0; i < collected_.size(); ++i)
      collected_[i].push_back(as_tensor(results[carried_.size() + i], "a collected output"));
  }

  Tensor stacked(size_t index, int64_t axis) const {
    if (!collected_[index].empty()) return stack_tensors(collected_[index], axis);
    // After no iteration at all, only the body's declaration can tell the type.
    const TensorSpec& spec = body_of(call_).outputs[carried_.size() + index];
    if (!spec.shape) return Tensor::empty(type_in_run(spec.dtype), {0});
    Shape shape;
    for (const Dim& dim : *spec.shape) shape.push_back(dim.size.value_or(0));
    shape.insert(shape.begin() + wrap_axis(axis, std::ssize(shape) + 1), 0);
    return Tensor::empty(type_in_run(spec.dtype), shape);
  }

 private:
  const HostCall& call_;
  Data carried_;
  std::vector<Sequence> collected_;
};

bool is_true(const Datum& condition) {
  const Tensor& tensor = as_tensor(condition, "the condition");
  if (tensor.size() != 1) fail<ShapeError>("the condition must be a scalar, but has shape ", tensor.shape());
  return loader<double>(tensor.dtype())(tensor.data(), 0) != 0;
}

Data move_all_but_first(Data& data) {
  return {std::make_move_iterator(data.begin() + 1), std::make_move_iterator(data.end())};
}

// The inputs are the most iterations, the condition and the other carried values.
Data run_loop(HostCall& call) {
  const int64_t limit = call.integer_in(0, INT64_MAX);
  if (call.inputs.size() < 2) call.inputs.resize(2);
  if (!call.has(1)) call.inputs[1] = Tensor::scalar(true);
  LoopState state(call, move_all_but_first(call.inputs));
  for (int64_t i = 0; i < limit && is_true(state.carried()[0]); ++i) state.iterate({Tensor::scalar(i)});
  Data outputs = move_all_but_first(state.carried());
  for (size_t i = 0; i < state.collected().size(); ++i) outputs.emplace_back(state.stacked(i, 0));
  return outputs;
}

// An attribute with `count` integers, which default to 0.
Shape list_attribute(const HostCall& call, std::string_view name, size_t count) {
  Shape values = call.integers(name, Shape(count));
  if (values.size() != count)
    fail<ModelError>(name, " is ", values, ", but needs ", count_of(count, "value"));
  return values;
}

size_t count_scanned(const HostCall& call, size_t inputs) {
  const int64_t count = call.integer("num_scan_inputs");
  if (count < 1 || count > static_cast<int64_t>(inputs))
    fail<ModelError>("num_scan_inputs is ", count, ", but it has ", inputs);
  return count;
}

// A Scan that ended early has its collected outputs filled up to `full_length` with zeros.
Data scan_outputs(const HostCall& call, LoopState& state, int64_t full_length) {
  Data outputs = state.carried();
  const size_t count = state.collected().size();
  for (size_t i = 0; i < count; ++i) {
    Sequence& parts = state.collected()[i];
    if (list_attribute(call, "scan_output_directions", count)[i] != 0) std::ranges::reverse(parts);
    if (!parts.empty()) parts.resize(full_length, Tensor::zeros(parts[0].dtype(), parts[0].shape()));
    outputs.emplace_back(state.stacked(i, list_attribute(call, "scan_output_axes", count)[i]));
  }
  return outputs;
}

// `inputs` are the states and then the scanned tensors. Without `length`, those are scanned to their end.
Data scan_over(const HostCall& call, const Data& inputs, std::optional<int64_t> length) {
  const size_t count = count_scanned(call, inputs.size());
  const size_t states = inputs.size() - count;
  const Shape is_backward =
      list_attribute(call, call.opset() < 9 ? "directions" : "scan_input_directions", count);
  Axes axes = list_attribute(call, "scan_input_axes", count);
  Shape lengths;
  for (size_t i = 0; i < count; ++i) {
    const Shape& shape = as_tensor(inputs[states + i], "a scanned input").shape();
    axes[i] = wrap_axis(axes[i], std::ssize(shape));
    lengths.push_back(shape[axes[i]]);
  }
  const int64_t steps = length.value_or(lengths[0]);
  if (lengths != Shape(count, lengths[0]) || steps < 0 || steps > lengths[0])
    fail<ShapeError>("inputs of lengths ", lengths, " cannot be scanned for ", steps, " steps");

  LoopState state(call, Data(inputs.begin(), inputs.begin() + static_cast<int64_t>(states)));
  for (int64_t step = 0; step < steps; ++step) {
    Data slices;
    for (size_t i = 0; i < count; ++i) {
      const int64_t index = is_backward[i] != 0 ? steps - 1 - step : step;
      slices.emplace_back(take_one(std::get<Tensor>(inputs[states + i]), axes[i], index));
    }
    state.iterate({}, slices);
  }
  return scan_outputs(call, state, lengths[0]);
}

Data run_scan(HostCall& call) { return scan_over(call, call.inputs, std::nullopt); }

int64_t batch_of(const Tensor& tensor) { return tensor.shape()[wrap_axis(0, std::ssize(tensor.shape()))]; }

// In opset 8 every value has a batch axis, and the first input may give each row's length.
Data run_batched_scan(HostCall& call) {
  const int64_t batch = batch_of(call.tensor(1));
  if (batch == 0) fail<ShapeError>("the batch is empty");
  for (size_t i = call.has(0) ? 0 : 1; i < call.inputs.size(); ++i) {
    if (const int64_t other = batch_of(call.tensor(i)); other != batch)
      fail<ShapeError>("its inputs have batches of ", batch, " and ", other);
  }
  const Shape lengths = call.has(0) ? elements_of<int64_t>(call.tensor(0).reshaped({batch})) : Shape();

  std::vector<Sequence> rows_of_output(body_of(call).outputs.size());
  for (int64_t row = 0; row < batch; ++row) {
    Data inputs;
    for (size_t i = 1; i < call.inputs.size(); ++i) inputs.emplace_back(take_one(call.tensor(i), 0, row));
    const Data outputs =
        scan_over(call, inputs, lengths.empty() ? std::nullopt : std::optional(lengths[row]));
    for (size_t i = 0; i < rows_of_output.size(); ++i)
      rows_of_output[i].push_back(as_tensor(outputs[i], "an output"));
  }
  Data outputs;
  for (const Sequence& rows : rows_of_output) outputs.emplace_back(stack_tensors(rows, 0));
  return outputs;
}

// The body gets one element of each sequence, and the whole of each tensor.
Data run_sequence_map(HostCall& call) {
  const size_t count = call.sequence(0).size();
  LoopState state(call, {});
  for (size_t i = 0; i < count; ++i) {
    Data inputs;
    for (const Datum& input : call.inputs) {
      const auto* sequence = std::get_if<Sequence>(&input);
      if (sequence != nullptr && sequence->size() != count)
        fail<ShapeError>("its sequences have lengths ", count, " and ", sequence->size());
      inputs.push_back(sequence != nullptr ? (*sequence)[i] : input);
    }
    state.iterate(std::move(inputs));
  }
  return {state.collected().begin(), state.collected().end()};
}

}  // namespace

std::span<const Lowering> control_lowerings() {
  static constexpr Lowering kTable[] = {
      // A Source lays out both branches in line, and a stage lowers the one that is taken.
      {.op = "If",
       .since = 1,
       .attributes = "else_branch:graph then_branch:graph",
       .by_value = only_input(0),
       .outputs = kMany},
      {.op = "Loop",
       .since = 1,
       .code = run_loop,
       .inputs = {0, kMany},
       .attributes = "body:graph",
       .outputs = kMany},
      {.op = "Scan",
       .since = 8,
       .code = run_batched_scan,
       .inputs = {2, kMany},
       .attributes = "body:graph directions:ints num_scan_inputs:int",
       .outputs = kMany},
      {.op = "Scan",
       .since = 9,
       .code = run_scan,
       .inputs = {1, kMany},
       .attributes = "body:graph num_scan_inputs:int scan_input_axes:ints scan_input_directions:ints "
                     "scan_output_axes:ints scan_output_directions:ints",
       .outputs = kMany},
      {.op = "SequenceMap",
       .since = 17,
       .code = run_sequence_map,
       .inputs = {1, kMany},
       .attributes = "body:graph",
       .outputs = kMany},
  };
  return kTable;
}

}  // namespace hr::lower
