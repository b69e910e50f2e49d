// Sequences and optionals. An optional is simply its value, or nothing.
#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "ir/reference.h"
#include "lower/host/host_call.h"

namespace hr::lower {
namespace {

Data only(Datum datum) {
  Data data;
  data.push_back(std::move(datum));
  return data;
}

Data construct(HostCall& call) {
  Sequence sequence;
  for (size_t i = 0; i < call.inputs.size(); ++i) sequence.push_back(call.tensor(i));
  return only(std::move(sequence));
}

Data length(HostCall& call) { return {Tensor::scalar<int64_t>(std::ssize(call.sequence(0)))}; }

Data at(HostCall& call) {
  return {call.sequence(0)[ir::checked_index(call.integer_in(1), std::ssize(call.sequence(0)))]};
}

Data insert(HostCall& call) {
  Sequence& sequence = call.sequence(0);
  const int64_t size = std::ssize(sequence), position = call.integer_in(2, size);
  sequence.insert(sequence.begin() + (position == size ? size : ir::checked_index(position, size)),
                  call.tensor(1));
  return only(std::move(sequence));
}

Data erase(HostCall& call) {
  Sequence& sequence = call.sequence(0);
  sequence.erase(sequence.begin() + ir::checked_index(call.integer_in(1, -1), std::ssize(sequence)));
  return only(std::move(sequence));
}

Data concatenate(HostCall& call) {
  if (call.sequence(0).empty()) fail<ShapeError>("the sequence is empty, so there is nothing to join");
  return {join_tensors(call.sequence(0), call.integer("axis"), call.flag("new_axis"))};
}

Shape part_sizes(const HostCall& call, int64_t total) {
  if (call.has(1) && !call.tensor(1).shape().empty()) return elements_of<int64_t>(call.tensor(1));
  const int64_t each = call.integer_in(1, 1);
  if (each < 1) fail<ShapeError>("parts cannot have size ", each);
  expect_room(total / each * sizeof(Tensor));
  Shape sizes(total / each, each);
  if (total % each != 0) sizes.push_back(total % each);
  return sizes;
}

Tensor take_run(const Tensor& x, int64_t axis, int64_t start, int64_t size) {
  expect_room(size * sizeof(int64_t));
  return take(x, axis, axis_range(start, start + size));
}

Data split(HostCall& call) {
  const Tensor& x = call.tensor(0);
  const int64_t axis = wrap_axis(call.integer("axis", 0), std::ssize(x.shape())), total = x.shape()[axis];
  const Shape sizes = part_sizes(call, total);
  Sequence parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(call.has(1) || call.flag("keepdims", true) ? take_run(x, axis, start, size)
                                                               : take_one(x, axis, start));
    start += size;
  }
  if (parts.size() != sizes.size() || start != total)
    fail<ShapeError>("sizes ", sizes, " do not split an axis of size ", total);
  return only(std::move(parts));
}

Data wrap(HostCall& call) { return only(call.has(0) ? std::move(call.inputs[0]) : Datum()); }

Data unwrap(HostCall& call) {
  if (!call.has(0)) fail<InputError>("the optional is empty");
  return wrap(call);
}

Data has_element(HostCall& call) { return {Tensor::scalar(call.has(0))}; }

}  // namespace

std::span<const Lowering> sequence_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "ConcatFromSequence", .since = 11, .code = concatenate, .attributes = "axis:int new_axis:int"},
      {.op = "Optional", .since = 15, .code = wrap, .inputs = {0, 1}},
      {.op = "OptionalGetElement", .since = 15, .code = unwrap},
      {.op = "OptionalHasElement", .since = 15, .code = has_element, .inputs = {0, 1}},
      {.op = "SequenceAt", .since = 11, .code = at, .inputs = {2, 2}},
      {.op = "SequenceConstruct", .since = 11, .code = construct, .inputs = {1, kMany}},
      {.op = "SequenceEmpty", .since = 11, .code = construct, .inputs = {0, 0}, .attributes = "dtype:dtype"},
      {.op = "SequenceErase", .since = 11, .code = erase, .inputs = {1, 2}},
      {.op = "SequenceInsert", .since = 11, .code = insert, .inputs = {2, 3}},
      {.op = "SequenceLength", .since = 11, .code = length},
      {.op = "SplitToSequence",
       .since = 11,
       .code = split,
       .inputs = {1, 2},
       .attributes = "axis:int keepdims:int"},
  };
  return kTable;
}

}  // namespace hr::lower
