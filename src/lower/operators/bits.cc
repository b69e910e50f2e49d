// Operators on the bits of their data.
#include <bit>

#include "base/element.h"
#include "base/fail.h"
#include "lower/common/conversions.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_bitwise_not(Builder& b, const NodeContext& node) {
  return {b.binary(Op::kXor, node.input(0), b.cast(b.integer(-1), b.dtype(node.input(0))))};
}

Values lower_shift(Builder& b, const NodeContext& node) {
  return {b.binary(node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::kShiftLeft : Op::kShiftRight,
                   node.input(0), node.input(1))};
}

Value bits_as(Builder& b, Value x, DType to, const Shape& shape) {
  return b.emit(Op::kBitCast, {x}, ir::Type{to, shape});
}

Values lower_bit_cast(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  if (bits_of(b.dtype(x)) != bits_of(node.dtype("to")))
    fail<ModelError>(b.dtype(x), " and ", node.dtype("to"), " differ in width");
  return {bits_as(b, x, node.dtype("to"), b.shape(x))};
}

// A run of digits that stands for one number, the lowest first.
struct Digits {
  int64_t radix, count;
  Value places(Builder& b) const {
    return b.binary(Op::kPow, b.integer(radix), b.iota(DType::kInt64, count));
  }
};

// Both work along the last axis of int64.
Value join_digits(Builder& b, Value x, const Digits& digits) {
  const int64_t last = b.rank(x) - 1, size = b.shape(x)[last], numbers = ceil_div(size, digits.count);
  x = b.reshape(b.pad(x, last, 0, numbers * digits.count - size),
                joined(part_of(b.shape(x), 0, last), {numbers, digits.count}));
  return b.pick(b.reduce(ir::Reduction::kSum, b.mul(x, digits.places(b)), {last + 1}), last + 1, 0);
}

Value split_digits(Builder& b, Value x, const Digits& digits) {
  Shape shape = b.shape(x);
  shape.back() *= digits.count;
  return b.reshape(
      b.binary(Op::kRemainder, b.div(b.expand(x, b.rank(x)), digits.places(b)), b.integer(digits.radix)),
      shape);
}

// The codes of one group, and the bits that it takes.
std::pair<Digits, Digits> grouping_of(const NodeContext& node) {
  const bool by_bits = node.find<int64_t>("bits") != nullptr;
  const Digits codes = by_bits ? Digits{int64_t{1} << std::min<int64_t>(node.count("bits"), 9), 1}
                               : Digits{node.count("radix"), node.count("group_size")};
  int64_t values = 1;
  bool fits = codes.radix >= 2 && codes.radix <= 256;
  for (int64_t i = 0; fits && i < codes.count; ++i)
    fits = !__builtin_mul_overflow(values, codes.radix, &values);
  if (!fits) fail<ModelError>("a code must have 2 to 256 values, and a group must fit 63 bits");
  return {codes, {2, static_cast<int64_t>(std::bit_width<uint64_t>(values - 1))}};
}

Values lower_pack(Builder& b, const NodeContext& node) {
  const int64_t axis = node.axis(-1), last = b.rank(node.input(0)) - 1;
  const DType word = node.dtype("output_type", DType::kUInt8);
  const auto [codes, bits] = grouping_of(node);
  const Value groups = join_digits(b, b.cast(b.move_axis(node.input(0), axis, last), DType::kInt64), codes);
  return {b.move_axis(b.cast(join_digits(b, split_digits(b, groups, bits), {2, bits_of(word)}), word), last,
                      axis)};
}

Values lower_unpack(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.axis(-1), last = b.rank(x) - 1, count = checked_size({node.integer_in(1)}),
                word = bits_of(b.dtype(x));
  const auto [codes, bits] = grouping_of(node);
  const int64_t used = ceil_div(count, codes.count) * bits.count;
  if (ceil_div(used, word) != b.shape(x)[axis])
    fail<ShapeError>(count, " codes take ", ceil_div(used, word), " words, but there are ", b.shape(x)[axis]);
  const Value stream =
      b.slice(split_digits(b, b.cast(b.move_axis(x, axis, last), DType::kInt64), {2, word}), last, 0, used);
  return {b.move_axis(
      b.cast(b.slice(split_digits(b, join_digits(b, stream, bits), codes), last, 0, count), DType::kUInt8),
      last, axis)};
}

// GGUF's blocks of 32: a scale, in the _1 formats a minimum, in the q5 ones the fifth bits, and the codes.
Values lower_dequantise_packed(Builder& b, const NodeContext& node) {
  const std::string_view format =
      node.choice("format", {"gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0"});
  const Shape shape = node.integers("shape");
  const int64_t blocks = checked_size(shape) / 32, bits = format[6] - '0',
                head = format.ends_with('1') ? 4 : 2;
  const Value x = b.reshape(node.input(0, {blocks * (head + 4 * bits)}), {blocks, head + 4 * bits});
  const auto field = [&](int64_t first, int64_t count, DType dtype) {
    return b.cast(bits_as(b, b.slice(x, 1, first, count * static_cast<int64_t>(size_of(dtype))), dtype,
                          {blocks, count}),
                  DType::kFloat32);
  };
  Value codes;
  if (bits == 8) {
    codes = field(head, 32, DType::kInt8);
  } else {
    const Value nibbles =
        b.reshape(unpack_fields(b, b.slice(x, 1, head + 4 * bits - 16, 16), 4), {blocks, 16, 2});
    codes = b.reshape(b.transpose(nibbles, {0, 2, 1}), {blocks, 32});
    if (bits == 5) codes = b.add(codes, b.mul(unpack_fields(b, b.slice(x, 1, head, 4), 1), 16));
    if (head == 2) codes = b.add(codes, bits == 5 ? -16 : -8);
  }
  Value y = b.mul(codes, field(0, 1, DType::kFloat16));
  if (head == 4) y = b.add(y, field(2, 1, DType::kFloat16));
  return {b.cast(b.reshape(y, shape), node.dtype("output_dtype", DType::kFloat32))};
}

}  // namespace

Value unpack_fields(Builder& b, Value bytes, int64_t bits) {
  if (b.dtype(bytes) != DType::kUInt8 || b.rank(bytes) == 0 || 8 % bits != 0)
    fail<ModelError>("it needs uint8 data in fields of 2, 4 or 8 bits, but got ", b.dtype(bytes), " and ",
                     bits);
  if (bits == 8) return b.cast(bytes, DType::kFloat32);
  const int64_t fields = 8 / bits;
  std::vector<float> table;
  for (int64_t i = 0; i < 256 * fields; ++i)
    table.push_back(static_cast<float>(i / fields >> (i % fields * bits) & ((1 << bits) - 1)));
  Shape shape = b.shape(bytes);
  shape.back() *= fields;
  return b.reshape(b.gather(b.constant(Tensor::of(table, {256, fields})), b.cast(bytes, DType::kInt32), 0),
                   shape);
}

std::span<const Lowering> bit_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "BitCast", .since = 26, .code = lower_bit_cast, .attributes = "to:dtype"},
      {.op = "BitShift",
       .since = 11,
       .code = lower_shift,
       .inputs = {2, 2},
       .attributes = "direction:string"},
      {.op = "BitwiseAnd", .since = 18, .code = lower_chain<Op::kAnd>, .inputs = {2, 2}},
      {.op = "BitwiseNot", .since = 18, .code = lower_bitwise_not},
      {.op = "BitwiseOr", .since = 18, .code = lower_chain<Op::kOr>, .inputs = {2, 2}},
      {.op = "BitwiseXor", .since = 18, .code = lower_chain<Op::kXor>, .inputs = {2, 2}},
      {.op = "DequantizePacked",
       .since = 29,
       .code = lower_dequantise_packed,
       .attributes = "format:string output_dtype:dtype shape:ints"},
      {.op = "Pack",
       .since = 29,
       .code = lower_pack,
       .attributes = "axis:int bits:int group_size:int output_type:dtype radix:int"},
      {.op = "Unpack",
       .since = 29,
       .code = lower_unpack,
       .inputs = {2, 2},
       .attributes = "axis:int bits:int group_size:int radix:int",
       .by_value = only_input(1)},
  };
  return kTable;
}

}  // namespace hr::lower
