#include "cpu/harness.h"
#include "ir/integer_products.h"
#include "ir/reference/scalar.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;

constexpr int32_t kHalf = 1 << 30;

TEST(Requantisation, RoundsOnceOrTwice) {
  const auto quarter_of = [](int32_t sum, bool rounds_twice) {
    return ir::reference::requantise_sum(sum, kHalf, -1, {DType::kInt8, 0, -128, 127, rounds_twice});
  };
  // 5 / 4 is 1.25, but 5 / 2 rounds to 3, and 3 / 2 to 2. The first rounding takes -2.5 up.
  EXPECT_EQ(quarter_of(5, false), 1);
  EXPECT_EQ(quarter_of(5, true), 2);
  EXPECT_EQ(quarter_of(-5, true), -1);
  EXPECT_EQ(quarter_of(-6, false), -2);
  EXPECT_EQ(quarter_of(INT32_MIN, true), -128);
}

class Requantise : public testing::Test {
 protected:
  Value numbers(const Shape& shape, DType dtype, int64_t low, int64_t high) {
    Shape values(product(shape));
    for (int64_t& value : values) value = random.between(low, high);
    return b.constant(convert(Tensor::of(values, shape), dtype));
  }
  // They depend on an input, so that nothing is folded.
  Value varied(const Shape& shape, DType dtype, int64_t low, int64_t high) {
    return b.add(b.next_input(shape, dtype), numbers(shape, dtype, low, high));
  }
  Value bytes(const Shape& shape) { return varied(shape, DType::kUInt8, 0, 255); }

  // Half of the multipliers are a power of two, which makes many ties.
  Value requantised(Value sums, int64_t least_shift, int64_t greatest_shift) {
    const Shape columns = {b.shape(sums).back()};
    const int64_t zero = random.between(0, 200);
    const Value multipliers = numbers(columns, DType::kInt32, kHalf, random.one_in(2) ? kHalf : INT32_MAX);
    return b.emit(Op::kRequantise,
                  {sums, multipliers, numbers(columns, DType::kInt32, least_shift, greatest_shift)},
                  ir::Requantisation{DType::kUInt8, zero, random.one_in(2) ? zero : 0,
                                     random.between(200, 255), random.one_in(2)});
  }
  Value biased(Value sums) { return b.add(sums, numbers({b.shape(sums).back()}, DType::kInt32, -999, 999)); }

  void expect_last(Value result, std::string_view kernel) {
    expect_fused_matches(b, result, kernel, 0);
    b = TestBuilder();
  }

  TestBuilder b;
  Random random = Random(3);
};

TEST_F(Requantise, SumsOfEverySize) {
  for (int round = 0; round < 120; ++round) {
    const int64_t bits = round % 31 + 1;
    const int64_t limit = (int64_t{1} << bits) - 1;
    const int64_t shift = std::min<int64_t>(7 - bits, 3);
    const Value sums = varied({40, random.between(1, 50)}, DType::kInt32, -limit, limit);
    expect_last(requantised(b.unary(Op::kNeg, sums), round < 93 ? shift - 1 : -31, shift), "requantise");
  }
}

TEST_F(Requantise, ProductsRequantiseInTheirEpilogue) {
  for (const int64_t columns : {1, 24, 64, 150}) {
    const Value sums =
        b.emit(Op::kMatMul, {bytes({170, 9}), numbers({9, columns}, DType::kInt8, -127, 127)}, ir::MatMul{});
    expect_last(requantised(biased(sums), -10, -7), "product");
  }
}

TEST_F(Requantise, DepthwiseConvolutionsReadBytes) {
  for (int round = 0; round < rounds_of(40); ++round) {
    const int64_t taps = random.one_in(2) ? 3 : random.between(1, 7);
    const int64_t channels = random.between(2, 160);
    const auto zero = static_cast<double>(random.one_in(2) ? 0 : random.between(1, 255));
    Value x =
        bytes({random.between(1, 2), taps + random.between(0, 3), taps + random.between(0, 70), channels});
    if (random.one_in(2)) x = b.pad(x, 2, 1, 2, zero);
    const ir::Window window =
        square_window(b.shape(x), taps, random.between(1, 2), 1, random.between(0, 2), 1);
    const Shape filters = {taps, taps, 1, channels};
    const ir::IntegerFactor w = round % 3 == 0 ? ir::IntegerFactor{numbers(filters, DType::kUInt8, 0, 255),
                                                                   b.scalar(DType::kUInt8, 131)}
                                               : ir::IntegerFactor{numbers(filters, DType::kInt8, -128, 127)};
    const Value sums = integer_conv(b, {x, b.scalar_like(x, zero)}, w, window, channels);
    expect_last(requantised(biased(b.cast(sums, DType::kInt32)), -11, -8), "depthwise");
  }
}

TEST_F(Requantise, LargeFactorsAreAppliedInTheEpilogueToo) {
  const Value sums = integer_matmul(b, {bytes({20, 9})}, {numbers({9, 24}, DType::kInt8, -1, 1)});
  expect_last(requantised(biased(sums), -1, 1), "product");

  const Value x = bytes({1, 6, 7, 9});
  const Value depthwise =
      integer_conv(b, {x, b.scalar_like(x, 77)}, {numbers({3, 3, 1, 9}, DType::kInt8, -128, 127)},
                   square_window(b.shape(x), 3, 1, 1, 1, 1), 9);
  expect_last(requantised(biased(b.cast(depthwise, DType::kInt32)), -1, 1), "depthwise");
}

TEST_F(Requantise, TablesOfOneByteOrTwo) {
  for (const int64_t size : {3, 64, 20'001}) {
    expect_last(b.emit(Op::kLookup, {numbers({256}, DType::kInt8, -128, 127), bytes({size})}), "lookup");
    expect_last(
        b.emit(Op::kLookup, {numbers({256, 256}, DType::kUInt8, 0, 255), bytes({size}), bytes({size})}),
        "lookup");
  }
}

}  // namespace
}  // namespace hr::cpu
