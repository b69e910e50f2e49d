// Headrace's own operators, for TFLite's integer arithmetic on quantised data.
#include <cstdint>

#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

ir::Requantisation requantisation_of(const NodeContext& node) {
  const DType to = node.dtype("to");
  if (!is_integer(to) || bits_of(to) > 32 || to == DType::kUInt32) fail<ModelError>("it cannot give ", to);
  const auto least = static_cast<int64_t>(range_of(to).first);
  const auto greatest = static_cast<int64_t>(range_of(to).second);
  const auto fits = [&](int64_t value) { return value >= least && value <= greatest; };
  const Shape range = node.integers("range", Shape{least, greatest});
  const int64_t zero_point = node.integer("zero_point", 0);
  const bool is_range = range.size() == 2 && fits(range[0]) && fits(range[1]) && range[0] <= range[1];
  if (!is_range || !fits(zero_point))
    fail<ModelError>("range ", range, " and zero point ", zero_point, " do not suit ", to);
  return {to, zero_point, range[0], range[1], node.flag("rounds_twice")};
}

Values lower_requantise(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kSums, kMultipliers, kShifts, kBias };
  const Shape shape = b.shape(node.input(kSums));
  Value sums = shape.empty() ? b.expand(node.input(kSums), 0) : node.input(kSums);
  const Shape columns = {b.shape(sums).back()};
  const auto by_column = [&](Input input) { return b.broadcast(node.input(input, {-1}), columns); };
  if (node.has(kBias)) sums = b.add(sums, by_column(kBias));
  const Values operands = {sums, by_column(kMultipliers), by_column(kShifts)};
  return {b.reshape(b.emit(Op::kRequantise, operands, requantisation_of(node)), shape)};
}

// Bytes as table[indices].
struct LookedUp {
  Value table, indices;
};

bool is_from_table(const Builder& b, Value x) {
  return b.node(x).op == Op::kLookup && b.node(x).inputs.size() == 2;
}

LookedUp as_lookup(Builder& b, Value x) {
  if (is_from_table(b, x)) return {b.node(x).inputs[0], b.node(x).inputs[1]};
  return {b.iota(DType::kUInt8, 256), x};
}

// Tables that follow each other become one.
Value look_up(Builder& b, Value table, Value x) {
  if (!is_from_table(b, x)) return b.emit(Op::kLookup, {table, x});
  const LookedUp inner = as_lookup(b, x);
  return b.emit(Op::kLookup, {look_up(b, table, inner.table), inner.indices});
}

Value look_up_pairs(Builder& b, Value table, Value x, Value y) {
  const Shape shape = broadcast_shapes(b.shape(x), b.shape(y));
  // Both may be functions of the same bytes, as in x * sigmoid(x).
  const LookedUp first = as_lookup(b, x);
  const LookedUp second = as_lookup(b, y);
  if (first.indices == second.indices) {
    const Value combined = b.emit(Op::kLookup, {table, first.table, second.table});
    return b.emit(Op::kLookup, {combined, first.indices});
  }
  // One number leaves one row or column of the table.
  for (const int64_t axis : {0, 1}) {
    const Value single = axis == 0 ? x : y;
    if (b.type(single).size() != 1 || b.dtype(single) != DType::kUInt8 || b.rank(table) != 2) continue;
    const Value line = b.gather(table, b.cast(b.reshape(single, {}), DType::kInt64), axis);
    return b.reshape(look_up(b, line, axis == 0 ? y : x), shape);
  }
  return b.emit(Op::kLookup, {table, b.broadcast(x, shape), b.broadcast(y, shape)});
}

Values lower_lookup(Builder& b, const NodeContext& node) {
  const Value table = node.input(0);
  if (node.has(2)) return {look_up_pairs(b, table, node.input(1), node.input(2))};
  return {look_up(b, table, node.input(1))};
}

}  // namespace

std::span<const Lowering> fixed_point_lowerings() {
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
