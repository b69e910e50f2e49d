#include "lower/driver/unroll.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::lower {
namespace {

using Turn = std::function<Values(Values inputs)>;

// Each turn passes its first results on to the next, and adds the others to `collected`.
struct Unrolled {
  Values carried;
  std::vector<Values> collected = {};

  void take(const Turn& turn, Values before, const Values& after) {
    before.insert(before.end(), carried.begin(), carried.end());
    before.insert(before.end(), after.begin(), after.end());
    const Values results = turn(std::move(before));
    if (results.size() < carried.size()) fail<ModelError>("its body has too few outputs");
    std::copy_n(results.begin(), carried.size(), carried.begin());
    collected.resize(results.size() - carried.size());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(results[carried.size() + i]);
  }
};

Value stacked(Builder& b, Values parts, int64_t axis) {
  axis = wrap_axis(axis, b.rank(parts[0]) + 1);
  for (Value& part : parts) part = b.expand(part, axis);
  return b.concat(parts, axis);
}

double known(const Builder& b, Value value) {
  const std::optional<double> number = b.number(value);
  if (!number)
    fail<ModelError>("the data decides how often it runs, so it cannot be trained; give it a fixed count");
  return *number;
}

Values unroll_loop(Builder& b, const NodeContext& node, const Turn& turn) {
  Unrolled turns = {{node.has(1) ? node.input(1) : b.scalar(DType::kBool, 1)}};
  for (size_t i = 2; i < node.inputs().size(); ++i) turns.carried.push_back(node.input(i));
  const double limit = node.has(0) ? known(b, node.input(0)) : INFINITY;
  for (int64_t i = 0; static_cast<double>(i) < limit && known(b, turns.carried[0]) != 0; ++i)
    turns.take(turn, {b.integer(i)}, {});
  Values outputs(turns.carried.begin() + 1, turns.carried.end());
  for (const Values& parts : turns.collected) outputs.push_back(stacked(b, parts, 0));
  return outputs;
}

Values unroll_scan(Builder& b, const NodeContext& node, const Turn& turn) {
  const int64_t count = node.count("num_scan_inputs"), states = std::ssize(node.inputs()) - count;
  if (states < 0) fail<ModelError>("num_scan_inputs is ", count, ", but it has ", node.inputs().size());
  const auto setting = [&](std::string_view name, size_t i) {
    const Shape values = node.integers(name, Shape());
    return i < values.size() ? values[i] : 0;
  };
  Unrolled turns;
  Values scanned;
  for (int64_t i = 0; i < states; ++i) turns.carried.push_back(node.input(i));
  for (int64_t i = 0; i < count; ++i) {
    const Value x = node.input(states + i),
                by_step = b.move_axis(x, wrap_axis(setting("scan_input_axes", i), b.rank(x)), 0);
    scanned.push_back(setting("scan_input_directions", i) != 0 ? b.reverse(by_step, {0}) : by_step);
    if (b.shape(scanned[i])[0] != b.shape(scanned[0])[0]) fail<ShapeError>("its inputs differ in length");
  }
  for (int64_t step = 0; step < b.shape(scanned[0])[0]; ++step) {
    Values slices;
    for (const Value x : scanned) slices.push_back(b.pick(x, 0, step));
    turns.take(turn, {}, slices);
  }
  Values outputs = turns.carried;
  for (size_t i = 0; i < turns.collected.size(); ++i) {
    if (setting("scan_output_directions", i) != 0) std::ranges::reverse(turns.collected[i]);
    outputs.push_back(stacked(b, turns.collected[i], setting("scan_output_axes", i)));
  }
  return outputs;
}

}  // namespace

bool can_unroll(const NodeDef& node, int64_t opset) {
  return node.op == "Loop" || (node.op == "Scan" && opset >= 9);
}

Values unroll(Builder& b, const NodeContext& node, const Turn& turn) {
  return (node.def().op == "Loop" ? unroll_loop : unroll_scan)(b, node, turn);
}

void refuse_to_train(const NodeDef& node) {
  fail<ModelError>(describe(node),
                   " has no gradient: it runs between two plans, or a size or a branch depends on the data. "
                   "Cut it from the model that you train, and run it before or after");
}

void refuse_to_train(const Source& source, const Exit& exit) {
  refuse_to_train(
      *source.nodes()[exit.host != Source::kNone ? exit.host : source.blocks()[0].nodes[exit.next->place]]
           .def);
}

}  // namespace hr::lower
