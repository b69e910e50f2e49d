// Sequences and optionals. An optional is simply its value, or nothing.
#include <span>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"
#include "ir/reference.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// Braces would copy the value.
Data single_result(Datum datum) {
  Data data;
  data.push_back(std::move(datum));
  return data;
}

Data sequence_construct(HostCall& call) {
  Sequence sequence;
  for (size_t i = 0; i < call.inputs.size(); ++i) sequence.push_back(call.tensor(i));
  return single_result(std::move(sequence));
}

Data sequence_length(HostCall& call) { return {Tensor::scalar<int64_t>(std::ssize(call.sequence(0)))}; }

Data sequence_at(HostCall& call) {
  const Sequence& sequence = call.sequence(0);
  return {sequence[ir::checked_index(call.integer_in(1), std::ssize(sequence))]};
}

Data sequence_insert(HostCall& call) {
  Sequence& sequence = call.sequence(0);
  const int64_t size = std::ssize(sequence);
  int64_t position = call.integer_in(2, size);
  if (position != size) position = ir::checked_index(position, size);
  sequence.insert(sequence.begin() + position, call.tensor(1));
  return single_result(std::move(sequence));
}

Data sequence_erase(HostCall& call) {
  Sequence& sequence = call.sequence(0);
  sequence.erase(sequence.begin() + ir::checked_index(call.integer_in(1, -1), std::ssize(sequence)));
  return single_result(std::move(sequence));
}

Data concat_from_sequence(HostCall& call) {
  const Sequence& parts = call.sequence(0);
  if (parts.empty()) fail<ShapeError>("the sequence is empty, so there is nothing to join");
  const int64_t axis = call.integer("axis");
  return {call.flag("new_axis") ? stack_tensors(parts, axis) : concat_tensors(parts, axis)};
}

// The second input lists the sizes, or is the size of all parts but the last.
Shape part_sizes(const HostCall& call, int64_t total) {
  if (call.has(1) && !call.tensor(1).shape().empty()) return elements_of<int64_t>(call.tensor(1));
  const int64_t each = call.integer_in(1, 1);
  if (each < 1) fail<ShapeError>("parts cannot have size ", each);
  expect_room(total / each * sizeof(Tensor));
  Shape sizes(total / each, each);
  if (total % each != 0) sizes.push_back(total % each);
  return sizes;
}

Tensor take_range(const Tensor& x, int64_t axis, int64_t start, int64_t size) {
  expect_room(size * sizeof(int64_t));
  return take(x, axis, axis_range(start, start + size));
}

Data split_to_sequence(HostCall& call) {
  const Tensor& x = call.tensor(0);
  const int64_t axis = wrap_axis(call.integer("axis", 0), std::ssize(x.shape()));
  const int64_t total = x.shape()[axis];
  const Shape sizes = part_sizes(call, total);
  const bool keeps_axis = call.has(1) || call.flag("keepdims", true);
  Sequence parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(keeps_axis ? take_range(x, axis, start, size) : take_one(x, axis, start));
    start += size;
  }
  if (parts.size() != sizes.size() || start != total)
    fail<ShapeError>("sizes ", sizes, " do not split an axis of size ", total);
  return single_result(std::move(parts));
}

Data optional_construct(HostCall& call) {
  return single_result(call.has(0) ? std::move(call.inputs[0]) : Datum());
}

Data optional_get_element(HostCall& call) {
  if (!call.has(0)) fail<InputError>("the optional is empty");
  return single_result(std::move(call.inputs[0]));
}

Data optional_has_element(HostCall& call) { return {Tensor::scalar(call.has(0))}; }

}  // namespace

std::span<const Lowering> sequence_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "ConcatFromSequence",
       .since = 11,
       .code = concat_from_sequence,
       .attributes = "axis:int new_axis:int"},
      {.op = "Optional", .since = 15, .code = optional_construct, .inputs = {0, 1}},
      {.op = "OptionalGetElement", .since = 15, .code = optional_get_element},
      {.op = "OptionalHasElement", .since = 15, .code = optional_has_element, .inputs = {0, 1}},
      {.op = "SequenceAt", .since = 11, .code = sequence_at, .inputs = {2, 2}},
      {.op = "SequenceConstruct", .since = 11, .code = sequence_construct, .inputs = {1, kMany}},
      {.op = "SequenceEmpty",
       .since = 11,
       .code = sequence_construct,
       .inputs = {0, 0},
       .attributes = "dtype:dtype"},
      {.op = "SequenceErase", .since = 11, .code = sequence_erase, .inputs = {1, 2}},
      {.op = "SequenceInsert", .since = 11, .code = sequence_insert, .inputs = {2, 3}},
      {.op = "SequenceLength", .since = 11, .code = sequence_length},
      {.op = "SplitToSequence",
       .since = 11,
       .code = split_to_sequence,
       .inputs = {1, 2},
       .attributes = "axis:int keepdims:int"},
  };
  return kTable;
}

}  // namespace hr::lower
