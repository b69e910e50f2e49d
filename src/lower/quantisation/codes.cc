// Headrace's own operators, for TFLite's arithmetic on quantised data.
#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

ir::Requantising requantising_of(const NodeContext& node) {
  const DType to = node.dtype("to");
  if (!is_integer(to) || bits_of(to) < 8 || bits_of(to) > 32 || to == DType::kUInt32)
    fail<ModelError>("it cannot give ", to);
  const auto least = static_cast<int64_t>(range_of(to).first),
             greatest = static_cast<int64_t>(range_of(to).second);
  const Shape range = node.integers("range", Shape{least, greatest});
  const int64_t zero = node.integer("zero_point", 0);
  if (range.size() != 2 || range[0] < least || range[0] > range[1] || range[1] > greatest || zero < least ||
      zero > greatest)
    fail<ModelError>("range ", range, " and zero point ", zero, " do not suit ", to);
  return {to, zero, range[0], range[1], node.flag("rounds_twice")};
}

Values lower_requantise(Builder& b, const NodeContext& node) {
  const Shape shape = b.shape(node.input(0));
  const Value sums = shape.empty() ? b.expand(node.input(0), 0) : node.input(0);
  const auto by_column = [&](size_t input) {
    return b.broadcast(node.input(input, {-1}), {b.shape(sums).back()});
  };
  const Values operands = {node.has(3) ? b.add(sums, by_column(3)) : sums, by_column(1), by_column(2)};
  return {b.reshape(b.emit(Op::kRequantise, operands, requantising_of(node)), shape)};
}

// The table that makes `x` from other bytes, if it is one of a single operand.
const ir::Node* made_by_table(const Builder& b, Value x) {
  return b.node(x).op == Op::kLookup && b.node(x).inputs.size() == 2 ? &b.node(x) : nullptr;
}

// Tables that follow each other are one.
Value look_up(Builder& b, Value table, Value x) {
  const ir::Node* inner = made_by_table(b, x);
  return b.emit(Op::kLookup, inner != nullptr ? Values{look_up(b, table, inner->inputs[0]), inner->inputs[1]}
                                              : Values{table, x});
}

Values lower_lookup(Builder& b, const NodeContext& node) {
  const Value table = node.input(0), x = node.input(1);
  if (!node.has(2)) return {look_up(b, table, x)};
  const Value y = node.input(2);
  const Shape shape = broadcast_shapes(b.shape(x), b.shape(y));
  // Both may be functions of the same bytes, as in x * sigmoid(x).
  const auto split = [&](Value v) {
    return made_by_table(b, v) != nullptr ? b.node(v).inputs : Values{b.iota(DType::kUInt8, 256), v};
  };
  if (const Values first = split(x), second = split(y); first[1] == second[1])
    return {b.emit(Op::kLookup, {b.emit(Op::kLookup, {table, first[0], second[0]}), first[1]})};
  // One number leaves one row or column of the table.
  for (const int64_t axis : {0, 1}) {
    const Value single = axis == 0 ? x : y;
    if (b.type(single).size() != 1 || b.dtype(single) != DType::kUInt8 || b.rank(table) != 2) continue;
    const Value line = b.gather(table, b.cast(b.reshape(single, {}), DType::kInt64), axis);
    return {b.reshape(look_up(b, line, axis == 0 ? y : x), shape)};
  }
  return {b.emit(Op::kLookup, {table, b.broadcast(x, shape), b.broadcast(y, shape)})};
}

}  // namespace

std::span<const Lowering> code_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Lookup", .since = 1, .code = lower_lookup, .inputs = {2, 3}, .domain = kOwnDomain},
      {.op = "Requantise",
       .since = 1,
       .code = lower_requantise,
       .inputs = {3, 4},
       .attributes = "range:ints rounds_twice:int to:dtype zero_point:int",
       .domain = kOwnDomain},
  };
  return kTable;
}

}  // namespace hr::lower
