#include "lower/driver/unroll.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/fail.h"

namespace hr::lower {
namespace {

// Each iteration passes its first results on to the next, and adds the others to `collected`.
struct UnrolledLoop {
  Values carried;
  std::vector<Values> collected;

  // The body gets `leading`, the carried values and `trailing`.
  void iterate(const BodyLowerer& lower_body, Values leading, const Values& trailing) {
    Values inputs = std::move(leading);
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    inputs.insert(inputs.end(), trailing.begin(), trailing.end());
    const Values results = lower_body(std::move(inputs));
    if (results.size() < carried.size()) fail<ModelError>("its body has too few outputs");
    std::copy_n(results.begin(), carried.size(), carried.begin());
    collected.resize(results.size() - carried.size());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(results[carried.size() + i]);
  }
};

Value stack(Builder& b, Values parts, int64_t axis) {
  axis = wrap_axis(axis, b.rank(parts[0]) + 1);
  for (Value& part : parts) part = b.expand(part, axis);
  return b.concat(parts, axis);
}

double expect_constant(const Builder& b, Value value) {
  const std::optional<double> number = b.number(value);
  if (!number)
    fail<ModelError>("the data decides how often it runs, so it cannot be trained; give it a fixed count");
  return *number;
}

Values unroll_loop(Builder& b, const NodeContext& node, const BodyLowerer& lower_body) {
  // The condition is the first carried value.
  UnrolledLoop loop;
  loop.carried.push_back(node.has(1) ? node.input(1) : b.scalar(DType::kBool, 1));
  for (size_t i = 2; i < node.inputs().size(); ++i) loop.carried.push_back(node.input(i));
  const double limit = node.has(0) ? expect_constant(b, node.input(0)) : INFINITY;
  for (int64_t i = 0; static_cast<double>(i) < limit && expect_constant(b, loop.carried[0]) != 0; ++i)
    loop.iterate(lower_body, {b.integer(i)}, {});
  Values outputs(loop.carried.begin() + 1, loop.carried.end());
  for (const Values& parts : loop.collected) outputs.push_back(stack(b, parts, 0));
  return outputs;
}

// Entry `i` of a list attribute, which defaults to zeros.
int64_t entry_of(const NodeContext& node, std::string_view attribute, size_t i) {
  const Shape values = node.integers(attribute, Shape());
  return i < values.size() ? values[i] : 0;
}

Values unroll_scan(Builder& b, const NodeContext& node, const BodyLowerer& lower_body) {
  const int64_t count = node.count("num_scan_inputs");
  const int64_t states = std::ssize(node.inputs()) - count;
  if (states < 0) fail<ModelError>("num_scan_inputs is ", count, ", but it has ", node.inputs().size());
  UnrolledLoop loop;
  for (int64_t i = 0; i < states; ++i) loop.carried.push_back(node.input(i));

  // Each with its steps along the first axis, in the order in which they are read.
  Values scanned;
  for (int64_t i = 0; i < count; ++i) {
    Value x = node.input(states + i);
    x = b.move_axis(x, wrap_axis(entry_of(node, "scan_input_axes", i), b.rank(x)), 0);
    if (entry_of(node, "scan_input_directions", i) != 0) x = b.reverse(x, {0});
    scanned.push_back(x);
    if (b.shape(x)[0] != b.shape(scanned[0])[0]) fail<ShapeError>("its inputs differ in length");
  }
  for (int64_t step = 0; step < b.shape(scanned[0])[0]; ++step) {
    Values slices;
    for (const Value x : scanned) slices.push_back(b.pick(x, 0, step));
    loop.iterate(lower_body, {}, slices);
  }

  Values outputs = loop.carried;
  for (size_t i = 0; i < loop.collected.size(); ++i) {
    if (entry_of(node, "scan_output_directions", i) != 0) std::ranges::reverse(loop.collected[i]);
    outputs.push_back(stack(b, loop.collected[i], entry_of(node, "scan_output_axes", i)));
  }
  return outputs;
}

}  // namespace

bool can_unroll(const NodeDef& node, int64_t opset) {
  return node.op == "Loop" || (node.op == "Scan" && opset >= 9);
}

Values unroll(Builder& b, const NodeContext& node, const BodyLowerer& lower_body) {
  return node.def().op == "Loop" ? unroll_loop(b, node, lower_body) : unroll_scan(b, node, lower_body);
}

void refuse_to_train(const NodeDef& node) {
  fail<ModelError>(describe(node),
                   " has no gradient: it runs between two plans, or a size or a branch depends on the data. "
                   "Cut it from the model that you train, and run it before or after");
}

void refuse_to_train(const Source& source, const Exit& exit) {
  const int32_t node = exit.host != Source::kNone ? exit.host : source.blocks()[0].nodes[exit.next->place];
  refuse_to_train(*source.nodes()[node].def);
}

}  // namespace hr::lower
