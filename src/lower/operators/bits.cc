// Operators on the bits of their data.
#include <algorithm>
#include <bit>
#include <span>
#include <string_view>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/shape.h"
#include "ir/blocks.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_bitwise_not(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Value all_ones = b.cast(b.integer(-1), b.dtype(x));
  return {b.binary(Op::kXor, x, all_ones)};
}

Values lower_shift(Builder& b, const NodeContext& node) {
  const bool is_left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return {b.binary(is_left ? Op::kShiftLeft : Op::kShiftRight, node.input(0), node.input(1))};
}

Value bit_cast(Builder& b, Value x, DType to, const Shape& shape) {
  return b.emit(Op::kBitCast, {x}, ir::Type{to, shape});
}

Values lower_bit_cast(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const DType to = node.dtype("to");
  if (bits_of(b.dtype(x)) != bits_of(to)) fail<ModelError>(b.dtype(x), " and ", to, " differ in width");
  return {bit_cast(b, x, to, b.shape(x))};
}

// `count` digits that stand for one number, the lowest first.
struct Digits {
  int64_t radix;
  int64_t count;
};

Value place_values(Builder& b, const Digits& digits) {
  return b.binary(Op::kPow, b.integer(digits.radix), b.iota(DType::kInt64, digits.count));
}

// From digits to numbers, along the last axis of int64. Missing digits of the last number are 0.
Value join_digits(Builder& b, Value x, const Digits& digits) {
  const int64_t last = b.rank(x) - 1;
  const int64_t size = b.shape(x)[last];
  const int64_t numbers = ceil_div(size, digits.count);
  const Value padded = b.pad(x, last, 0, numbers * digits.count - size);
  const Value grouped = b.reshape(padded, joined(part_of(b.shape(x), 0, last), {numbers, digits.count}));
  const Value sums = b.reduce(ir::Reduction::kSum, b.mul(grouped, place_values(b, digits)), {last + 1});
  return b.pick(sums, last + 1, 0);
}

// The inverse of join_digits.
Value split_digits(Builder& b, Value x, const Digits& digits) {
  Shape shape = b.shape(x);
  shape.back() *= digits.count;
  const Value shifted = b.div(b.expand(x, b.rank(x)), place_values(b, digits));
  return b.reshape(b.binary(Op::kRemainder, shifted, b.integer(digits.radix)), shape);
}

// Pack reads a group of elements as the digits of a number, and stores that number's bits.
struct PackedGroup {
  Digits elements;
  Digits bits;
};

PackedGroup packed_group_of(const NodeContext& node) {
  Digits elements;
  if (node.find<int64_t>("bits") != nullptr) {
    // The cap keeps the shift defined. Anything above 8 is refused below.
    elements = {.radix = int64_t{1} << std::min<int64_t>(node.count("bits"), 9), .count = 1};
  } else {
    elements = {.radix = node.count("radix"), .count = node.count("group_size")};
  }
  int64_t combinations = 1;
  bool fits = elements.radix >= 2 && elements.radix <= 256;
  for (int64_t i = 0; fits && i < elements.count; ++i)
    fits = !__builtin_mul_overflow(combinations, elements.radix, &combinations);
  if (!fits) fail<ModelError>("a code must have 2 to 256 values, and a group must fit 63 bits");
  const auto bit_count = static_cast<int64_t>(std::bit_width<uint64_t>(combinations - 1));
  return {elements, Digits{.radix = 2, .count = bit_count}};
}

Values lower_pack(Builder& b, const NodeContext& node) {
  const int64_t axis = node.axis(-1);
  const int64_t last = b.rank(node.input(0)) - 1;
  const DType word = node.dtype("output_type", DType::kUInt8);
  const PackedGroup group = packed_group_of(node);
  const Value elements = b.cast(b.move_axis(node.input(0), axis, last), DType::kInt64);
  const Value bits = split_digits(b, join_digits(b, elements, group.elements), group.bits);
  const Value words = join_digits(b, bits, {.radix = 2, .count = bits_of(word)});
  return {b.move_axis(b.cast(words, word), last, axis)};
}

Values lower_unpack(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.axis(-1);
  const int64_t last = b.rank(x) - 1;
  const int64_t count = checked_size({node.integer_in(1)});
  const int64_t word_bits = bits_of(b.dtype(x));
  const PackedGroup group = packed_group_of(node);
  const int64_t used_bits = ceil_div(count, group.elements.count) * group.bits.count;
  const int64_t used_words = ceil_div(used_bits, word_bits);
  if (used_words != b.shape(x)[axis])
    fail<ShapeError>(count, " codes take ", used_words, " words, but there are ", b.shape(x)[axis]);

  const Value words = b.cast(b.move_axis(x, axis, last), DType::kInt64);
  const Value bits = b.slice(split_digits(b, words, {.radix = 2, .count = word_bits}), last, 0, used_bits);
  const Value elements = split_digits(b, join_digits(b, bits, group.bits), group.elements);
  return {b.move_axis(b.cast(b.slice(elements, last, 0, count), DType::kUInt8), last, axis)};
}

// A GGUF block of 32 values holds, in this order: a float16 scale, in the _1 formats a float16 minimum, in
// the q5 formats the fifth bit of each value, and then the values' other bits.
struct GgufBlock {
  static constexpr int64_t kValues = 32;

  int64_t bits;
  bool has_minimum;

  int64_t header_bytes() const { return has_minimum ? 4 : 2; }
  int64_t bytes() const { return header_bytes() + kValues * bits / 8; }
};

// `count` numbers from byte `offset` of each block, as float32.
Value block_field(Builder& b, Value blocks, int64_t offset, int64_t count, DType dtype) {
  const Value bytes = b.slice(blocks, 1, offset, count * static_cast<int64_t>(size_of(dtype)));
  return b.cast(bit_cast(b, bytes, dtype, {b.shape(blocks)[0], count}), DType::kFloat32);
}

// The integers of each block, before they are scaled.
Value block_integers(Builder& b, Value blocks, const GgufBlock& format) {
  constexpr int64_t kValues = GgufBlock::kValues;
  if (format.bits == 8) return block_field(b, blocks, format.header_bytes(), kValues, DType::kInt8);

  // The low halves of the bytes are the first 16 values, and the high halves the rest.
  const int64_t count = b.shape(blocks)[0];
  const Value bytes = b.slice(blocks, 1, format.bytes() - kValues / 2, kValues / 2);
  const Value nibbles = b.reshape(unpack_fields(b, bytes, 4), {count, kValues / 2, 2});
  Value integers = b.reshape(transpose_matrices(b, nibbles), {count, kValues});
  if (format.bits == 5) {
    const Value fifth_bits = unpack_fields(b, b.slice(blocks, 1, format.header_bytes(), kValues / 8), 1);
    integers = b.add(integers, b.mul(fifth_bits, 16));
  }
  // Without a minimum, the range is centred on 0.
  return format.has_minimum ? integers : b.add(integers, format.bits == 5 ? -16 : -8);
}

Values lower_dequantise_packed(Builder& b, const NodeContext& node) {
  const std::string_view name =
      node.choice("format", {"gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0"});
  const GgufBlock format = {.bits = name[name.find('q') + 1] - '0', .has_minimum = name.ends_with('1')};
  const Shape shape = node.integers("shape");
  const int64_t count = checked_size(shape) / GgufBlock::kValues;
  const Value blocks = b.reshape(node.input(0, {count * format.bytes()}), {count, format.bytes()});

  const Value integers = block_integers(b, blocks, format);
  Value y = b.mul(integers, block_field(b, blocks, /*offset=*/0, 1, DType::kFloat16));
  if (format.has_minimum) y = b.add(y, block_field(b, blocks, /*offset=*/2, 1, DType::kFloat16));
  return {b.cast(b.reshape(y, shape), node.dtype("output_dtype", DType::kFloat32))};
}

}  // namespace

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
