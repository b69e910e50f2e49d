#include "train/step/losses.h"

#include <map>
#include <set>

#include "base/dtype_traits.h"
#include "base/shape.h"

namespace hr::train {
namespace {

using ir::Op;
using ir::Value;

bool is_reshape_or_transpose(const ir::Node& node) {
  return node.op == Op::kReshape || node.op == Op::kTranspose;
}

bool ends_in_softmax(const ir::Program& program, Value value) {
  const ir::Node& last = closing_node(program, value);
  return last.op == Op::kSoftmax && !last.get<ir::Softmax>().log;
}

// Repeats the reshapes and transposes at the end of `value` on `replacement`.
Value replace_closing_node(ir::Builder& b, Value value, Value replacement) {
  const ir::Node& node = b.node(value);
  if (!is_reshape_or_transpose(node)) return replacement;
  return b.emit(node.op, {replace_closing_node(b, node.inputs[0], replacement)}, node.attrs);
}

// With the classes along the last axis.
Value log_probabilities(ir::Builder& b, Value prediction, int64_t class_axis) {
  const auto classes_last = [&](Value x) { return b.move_axis(x, class_axis, b.rank(x) - 1); };
  const auto log_softmax = [&](Value x) { return b.emit(Op::kSoftmax, {x}, ir::Softmax{.log = true}); };
  if (!ends_in_softmax(b.program(), prediction)) return log_softmax(classes_last(prediction));
  const Value logits = closing_node(b.program(), prediction).inputs[0];
  return classes_last(replace_closing_node(b, prediction, log_softmax(logits)));
}

// How many of its first operands a node takes its elements from, unchanged.
size_t count_passed_operands(const ir::Program& program, const ir::Node& node) {
  switch (node.op) {
    case Op::kReshape:
    case Op::kTranspose:
    case Op::kSlice:
    case Op::kGather: return 1;
    case Op::kCast: return is_float(program[node.inputs[0]].type.dtype) ? 1 : 0;
    case Op::kConcat: return node.inputs.size();
    default: return 0;
  }
}

// The sigmoids that make all of `value`, and the nodes from them up to it. Empty if it has other sources.
std::set<int32_t> nodes_from_sigmoids(const ir::Program& program, Value value) {
  std::set<int32_t> found;
  ir::Values pending = {value};
  while (!pending.empty()) {
    const Value next = pending.back();
    pending.pop_back();
    const ir::Node& node = program[next];
    if (!found.insert(next.id).second || node.op == Op::kSigmoid) continue;
    const size_t passed = count_passed_operands(program, node);
    if (passed == 0) return {};
    for (size_t i = 0; i < passed; ++i) pending.push_back(node.inputs[i]);
  }
  return found;
}

Value without_closing_sigmoids(ir::Builder& b, Value prediction) {
  std::map<int32_t, Value> logits;
  for (const int32_t id : nodes_from_sigmoids(b.program(), prediction)) {
    const ir::Node& node = b.node({id});
    ir::Values operands = node.inputs;
    for (size_t i = 0; i < count_passed_operands(b.program(), node); ++i)
      operands[i] = logits.at(operands[i].id);
    logits[id] = node.op == Op::kSigmoid ? operands[0] : b.emit(node.op, operands, node.attrs);
  }
  return logits.at(prediction.id);
}

Value binary_logits(ir::Builder& b, Value prediction) {
  if (ends_in_sigmoid(b.program(), prediction)) return without_closing_sigmoids(b, prediction);
  if (!ends_in_softmax(b.program(), prediction)) return prediction;
  constexpr float kMinProbability = 1e-7F;
  const Value p = b.clamp(prediction, kMinProbability, 1 - kMinProbability);
  return b.unary(Op::kLog, b.div(p, b.sub(b.scalar_like(p, 1), p)));
}

Value is_ignored(ir::Builder& b, Value labels) { return b.equal(labels, b.integer(kIgnoredLabel)); }

}  // namespace

const ir::Node& closing_node(const ir::Program& program, Value value) {
  while (is_reshape_or_transpose(program[value])) value = program[value].inputs[0];
  return program[value];
}

bool ends_in_sigmoid(const ir::Program& program, Value value) {
  return !nodes_from_sigmoids(program, value).empty();
}

Value reduce_all(ir::Builder& b, ir::Reduction::Kind kind, Value x) {
  return b.reshape(b.reduce(kind, x, axis_range(0, b.rank(x))), {});
}

Value count_labels(ir::Builder& b, Value labels) {
  const Value counts = b.cast(b.logical_not(is_ignored(b, labels)), DType::kFloat64);
  return b.max(reduce_all(b, ir::Reduction::kSum, counts), b.scalar(DType::kFloat64, 1));
}

// max(x, 0) - x * expected + log(1 + exp(-|x|)), which cannot overflow.
Value binary_cross_entropy(ir::Builder& b, Value prediction, Value expected) {
  const Value x = binary_logits(b, prediction);
  const Value minus_magnitude = b.unary(Op::kNeg, b.unary(Op::kAbs, x));
  const Value tail = b.unary(Op::kLog1p, b.unary(Op::kExp, minus_magnitude));
  const Value positive_part = b.max(x, b.scalar_like(x, 0));
  return b.add(b.sub(positive_part, b.mul(x, expected)), tail);
}

Value cross_entropy_with_labels(ir::Builder& b, Value prediction, Value labels, int64_t class_axis) {
  const Value logs = log_probabilities(b, prediction, class_axis);
  const int64_t last_axis = b.rank(logs) - 1;
  const Value column = b.expand(labels, last_axis);
  const Value ignored = is_ignored(b, column);
  const Value indices = b.select(ignored, b.integer(0), column);
  const Value picked = b.emit(Op::kGatherElements, {logs, indices}, ir::AlongAxis{last_axis});
  return b.select(ignored, b.scalar_like(logs, 0), b.unary(Op::kNeg, picked));
}

Value cross_entropy_with_probabilities(ir::Builder& b, Value prediction, Value probabilities,
                                       int64_t class_axis) {
  const Value logs = log_probabilities(b, prediction, class_axis);
  const int64_t last_axis = b.rank(logs) - 1;
  const Value expected = b.move_axis(probabilities, class_axis, last_axis);
  const Value zero = b.scalar_like(logs, 0);
  // A class that is not expected adds nothing, even if its logarithm is infinite.
  const Value terms = b.select(b.equal(expected, zero), zero, b.mul(expected, logs));
  return b.unary(Op::kNeg, b.reduce(ir::Reduction::kSum, terms, {last_axis}));
}

Value is_right_binary_answer(ir::Builder& b, Value prediction, Value expected) {
  const Value says_yes = b.less(b.scalar_like(prediction, 0), binary_logits(b, prediction));
  const Value is_yes = b.less(b.scalar_like(expected, 0.5), expected);
  return b.equal(says_yes, is_yes);
}

}  // namespace hr::train
