// Operators that run a subgraph again and again. The subgraph has stages and plans of its own.
#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "headrace/interrupt.h"
#include "lower/host/host_call.h"

namespace hr::lower {
namespace {

const GraphDef& body_of(const HostCall& call) { return *call.def().subgraphs.begin()->second; }

// Each turn passes the first `carried` results on to the next, and collects the others.
class Turns {
 public:
  Turns(const HostCall& call, Data carried) : call_(call), carried_(std::move(carried)) {
    const size_t outputs = body_of(call).outputs.size();
    if (outputs < carried_.size())
      fail<ModelError>("its body has ", count_of(outputs, "output"), ", but must carry ", carried_.size());
    collected_.resize(outputs - carried_.size());
  }

  Data& carried() { return carried_; }
  std::vector<Sequence>& collected() { return collected_; }

  // The body gets `before`, the carried values and `after`.
  void take(Data before, const Data& after = {}) {
    InterruptScope::poll();
    std::ranges::move(carried_, std::back_inserter(before));
    before.insert(before.end(), after.begin(), after.end());
    Data results = call_.body(std::move(before));
    std::move(results.begin(), results.begin() + std::ssize(carried_), carried_.begin());
    for (size_t i = 0; i < collected_.size(); ++i)
      collected_[i].push_back(as_tensor(results[carried_.size() + i], "a collected output"));
  }

  // After no turn at all, only the body's declaration can tell the type.
  Tensor stacked(size_t index, int64_t axis) const {
    if (!collected_[index].empty()) return join_tensors(collected_[index], axis, true);
    const TensorSpec& spec = body_of(call_).outputs[carried_.size() + index];
    Shape shape;
    for (const Dim& dim : spec.shape.value_or(std::vector<Dim>())) shape.push_back(dim.size.value_or(0));
    shape.insert(shape.begin() + (spec.shape ? wrap_axis(axis, std::ssize(shape) + 1) : 0), 0);
    return Tensor::empty(spec.dtype, shape);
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

Data loop(HostCall& call) {
  const int64_t limit = call.integer_in(0, INT64_MAX);
  call.inputs.resize(std::max<size_t>(call.inputs.size(), 2));
  if (!call.has(1)) call.inputs[1] = Tensor::scalar(true);
  Turns turns(call, Data(std::make_move_iterator(call.inputs.begin() + 1),
                         std::make_move_iterator(call.inputs.end())));
  for (int64_t turn = 0; turn < limit && is_true(turns.carried()[0]); ++turn)
    turns.take({Tensor::scalar(turn)});
  Data outputs(std::make_move_iterator(turns.carried().begin() + 1),
               std::make_move_iterator(turns.carried().end()));
  for (size_t i = 0; i < turns.collected().size(); ++i) outputs.emplace_back(turns.stacked(i, 0));
  return outputs;
}

Shape per_value(const HostCall& call, std::string_view name, size_t count) {
  const Shape values = call.integers(name, Shape(count));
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

// Without `length`, all of the inputs is scanned.
Data scan_over(const HostCall& call, const Data& inputs, std::optional<int64_t> length) {
  const size_t count = count_scanned(call, inputs.size()), states = inputs.size() - count;
  const Shape backward = per_value(call, call.opset() < 9 ? "directions" : "scan_input_directions", count);
  Axes axes = per_value(call, "scan_input_axes", count);
  Shape sizes;
  for (size_t i = 0; i < count; ++i) {
    const Shape& shape = as_tensor(inputs[states + i], "a scanned input").shape();
    sizes.push_back(shape[axes[i] = wrap_axis(axes[i], std::ssize(shape))]);
  }
  const int64_t steps = length.value_or(sizes[0]);
  if (sizes != Shape(count, sizes[0]) || steps < 0 || steps > sizes[0])
    fail<ShapeError>("inputs of lengths ", sizes, " cannot be scanned for ", steps, " steps");
  Turns turns(call, Data(inputs.begin(), inputs.begin() + static_cast<int64_t>(states)));
  for (int64_t step = 0; step < steps; ++step) {
    Data slices;
    for (size_t i = 0; i < count; ++i)
      slices.emplace_back(take_one(std::get<Tensor>(inputs[states + i]), axes[i],
                                   backward[i] != 0 ? steps - 1 - step : step));
    turns.take({}, slices);
  }
  Data outputs = turns.carried();
  const size_t collected = turns.collected().size();
  for (size_t i = 0; i < collected; ++i) {
    Sequence& parts = turns.collected()[i];
    if (per_value(call, "scan_output_directions", collected)[i] != 0) std::ranges::reverse(parts);
    if (!parts.empty()) parts.resize(sizes[0], Tensor::zeros(parts[0].dtype(), parts[0].shape()));
    outputs.emplace_back(turns.stacked(i, per_value(call, "scan_output_axes", collected)[i]));
  }
  return outputs;
}

Data scan(HostCall& call) { return scan_over(call, call.inputs, std::nullopt); }

// In opset 8 every value has a batch axis, and the first input may give each row's length.
Data scan_batch(HostCall& call) {
  const auto rows_of = [&](size_t i) {
    return call.tensor(i).shape()[wrap_axis(0, std::ssize(call.tensor(i).shape()))];
  };
  std::vector<Sequence> rows(body_of(call).outputs.size());
  if (rows_of(1) == 0) fail<ShapeError>("the batch is empty");
  for (int64_t row = 0; row < rows_of(1); ++row) {
    Data inputs;
    std::optional<int64_t> length;
    for (size_t i = call.has(0) ? 0 : 1; i < call.inputs.size(); ++i) {
      if (rows_of(i) != rows_of(1))
        fail<ShapeError>("its inputs have batches of ", rows_of(1), " and ", rows_of(i));
      i == 0 ? void(length = elements_of<int64_t>(call.tensor(0).reshaped({rows_of(0)}))[row])
             : void(inputs.emplace_back(take_one(call.tensor(i), 0, row)));
    }
    const Data outputs = scan_over(call, inputs, length);
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(as_tensor(outputs[i], "an output"));
  }
  Data outputs;
  for (const Sequence& parts : rows) outputs.emplace_back(join_tensors(parts, 0, true));
  return outputs;
}

Data map_sequence(HostCall& call) {
  const size_t count = call.sequence(0).size();
  Turns turns(call, {});
  for (size_t i = 0; i < count; ++i) {
    Data inputs;
    for (const Datum& input : call.inputs) {
      const auto* sequence = std::get_if<Sequence>(&input);
      if (sequence != nullptr && sequence->size() != count)
        fail<ShapeError>("its sequences have lengths ", count, " and ", sequence->size());
      inputs.push_back(sequence != nullptr ? (*sequence)[i] : input);
    }
    turns.take(std::move(inputs));
  }
  return {turns.collected().begin(), turns.collected().end()};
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
       .code = loop,
       .inputs = {0, kMany},
       .attributes = "body:graph",
       .outputs = kMany},
      {.op = "Scan",
       .since = 8,
       .code = scan_batch,
       .inputs = {2, kMany},
       .attributes = "body:graph directions:ints num_scan_inputs:int",
       .outputs = kMany},
      {.op = "Scan",
       .since = 9,
       .code = scan,
       .inputs = {1, kMany},
       .attributes = "body:graph num_scan_inputs:int scan_input_axes:ints scan_input_directions:ints "
                     "scan_output_axes:ints scan_output_directions:ints",
       .outputs = kMany},
      {.op = "SequenceMap",
       .since = 17,
       .code = map_sequence,
       .inputs = {1, kMany},
       .attributes = "body:graph",
       .outputs = kMany},
  };
  return kTable;
}

}  // namespace hr::lower
