// Operators on the bits of their data.
#include <bit>

#include "base/element.h"
#include "base/fail.h"
#include "lower/parts.h"

namespace hr::lower {
namespace {

Values lower_bitwise_not(Builder& b, const Call& call) {
  return {b.binary(Op::kXor, call.input(0), b.cast(b.integer(-1), b.dtype(call.input(0))))};
}

Values lower_shift(Builder& b, const Call& call) {
  return {b.binary(call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::kShiftLeft : Op::kShiftRight,
                   call.input(0), call.input(1))};
}

Value bits_as(Builder& b, Value x, DType to, const Shape& shape) {
  return b.emit(Op::kBitCast, {x}, ir::Type{to, shape});
}

Values lower_bit_cast(Builder& b, const Call& call) {
  const Value x = call.input(0);
  if (bits_of(b.dtype(x)) != bits_of(call.dtype("to")))
    fail<ModelError>(b.dtype(x), " and ", call.dtype("to"), " differ in width");
  return {bits_as(b, x, call.dtype("to"), b.shape(x))};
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
std::pair<Digits, Digits> grouping_of(const Call& call) {
  const bool by_bits = call.find<int64_t>("bits") != nullptr;
  const Digits codes = by_bits ? Digits{int64_t{1} << std::min<int64_t>(call.count("bits"), 9), 1}
                               : Digits{call.count("radix"), call.count("group_size")};
  int64_t values = 1;
  bool fits = codes.radix >= 2 && codes.radix <= 256;
  for (int64_t i = 0; fits && i < codes.count; ++i)
    fits = !__builtin_mul_overflow(values, codes.radix, &values);
  if (!fits) fail<ModelError>("a code must have 2 to 256 values, and a group must fit 63 bits");
  return {codes, {2, static_cast<int64_t>(std::bit_width<uint64_t>(values - 1))}};
}

Values lower_pack(Builder& b, const Call& call) {
  const int64_t axis = call.axis(-1), last = b.rank(call.input(0)) - 1;
  const DType word = call.dtype("output_type", DType::kUInt8);
  const auto [codes, bits] = grouping_of(call);
  const Value groups = join_digits(b, b.cast(b.move_axis(call.input(0), axis, last), DType::kInt64), codes);
  return {b.move_axis(b.cast(join_digits(b, split_digits(b, groups, bits), {2, bits_of(word)}), word), last,
                      axis)};
}

Values lower_unpack(Builder& b, const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = call.axis(-1), last = b.rank(x) - 1, count = checked_size({call.integer_in(1)}),
                word = bits_of(b.dtype(x));
  const auto [codes, bits] = grouping_of(call);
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
Values lower_dequantise_packed(Builder& b, const Call& call) {
  const std::string_view format =
      call.choice("format", {"gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0"});
  const Shape shape = call.integers("shape");
  const int64_t blocks = checked_size(shape) / 32, bits = format[6] - '0',
                head = format.ends_with('1') ? 4 : 2;
  const Value x = b.reshape(call.input(0, {blocks * (head + 4 * bits)}), {blocks, head + 4 * bits});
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
  return {b.cast(b.reshape(y, shape), call.dtype("output_dtype", DType::kFloat32))};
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
      {"BitCast", 26, lower_bit_cast, {1, 1}, "to:d"},
      {"BitShift", 11, lower_shift, {2, 2}, "direction:s"},
      {"BitwiseAnd", 18, lower_chain<Op::kAnd>, {2, 2}},
      {"BitwiseNot", 18, lower_bitwise_not},
      {"BitwiseOr", 18, lower_chain<Op::kOr>, {2, 2}},
      {"BitwiseXor", 18, lower_chain<Op::kXor>, {2, 2}},
      {"DequantizePacked", 29, lower_dequantise_packed, {1, 1}, "format:s output_dtype:d shape:I"},
      {"Pack", 29, lower_pack, {1, 1}, "axis:i bits:i group_size:i output_type:d radix:i"},
      {"Unpack", 29, lower_unpack, {2, 2}, "axis:i bits:i group_size:i radix:i", only_input(1)},
  };
  return kTable;
}

}  // namespace hr::lower
