// The reference evaluator against arithmetic done by hand. The standard's own cases check it further.
#include "ir/reference.h"
#include "support.h"

namespace hr::ir {

using testing::ElementsAre;

static Value floats(Builder& b, const std::vector<float>& values, const Shape& shape) {
  return b.constant(Tensor::of(values, shape));
}

TEST(Reference, MultipliesMatrices) {
  Builder b;
  const Value product =
      b.matmul(floats(b, {1, 2, 3, 4, 5, 6}, {2, 3}), floats(b, {1, 0, 0, 1, 2, -1}, {3, 2}));
  EXPECT_THAT(numbers_in(b.contents(product)), ElementsAre(7, -1, 16, -1));
}

TEST(Reference, ConvolvesWithPaddingAndAnEpilogue) {
  Builder b;
  const Value x = floats(b, {1, 2, 3}, {1, 3, 1});
  const Value w = floats(b, {1, 10, 100}, {3, 1, 1});
  const Conv conv = {square_window(b.shape(x), 3, 1, 1, 1, 1), 1, {.bias = true, .bounds = {0, 300}}};
  EXPECT_THAT(numbers_in(b.contents(b.emit(Op::kConv, {x, w, floats(b, {0.5}, {1})}, conv))),
              ElementsAre(210.5, 300, 32.5));
}

TEST(Reference, CountsPaddingInAMeanOnlyIfAsked) {
  Builder b;
  const Value x = floats(b, {3, 6}, {1, 2, 1});
  const Window window = square_window(b.shape(x), 3, 1, 1, 1, 1);
  EXPECT_THAT(numbers_in(b.contents(b.emit(Op::kPool, {x}, Pool{Pool::kMean, window}))),
              ElementsAre(4.5, 4.5));
  EXPECT_THAT(numbers_in(b.contents(b.emit(Op::kPool, {x}, Pool{Pool::kMeanWithPadding, window}))),
              ElementsAre(3, 3));
}

TEST(Reference, IntegersWrapAndNeverTrap) {
  Builder b;
  const Value lowest = b.constant(Tensor::scalar<int64_t>(INT64_MIN));
  EXPECT_EQ(b.contents(b.div(lowest, b.scalar_like(lowest, -1))).values<int64_t>()[0], INT64_MIN);
  EXPECT_EQ(b.number(b.add(b.scalar(DType::kUInt8, 200), 100)), 44);
  EXPECT_EQ(b.number(b.div(b.scalar(DType::kInt32, -7), b.scalar(DType::kInt32, 2))), -3);
  EXPECT_THAT([&] { b.div(lowest, b.scalar_like(lowest, 0)); }, throws<InputError>("divided by zero"));
}

TEST(Reference, QuantisesWithTiesToEvenAndSaturates) {
  Builder b;
  const Value x = floats(b, {0.25, 0.75, -0.25, 100, -100, NAN}, {6});
  const Value quantised = b.quantise(x, floats(b, {0.5}, {}), b.scalar(DType::kInt8, 3));
  EXPECT_EQ(b.dtype(quantised), DType::kInt8);
  EXPECT_THAT(numbers_in(b.contents(quantised)), ElementsAre(3, 5, 3, 127, -128, -128));
}

TEST(Reference, DequantisesWithParametersThatBroadcast) {
  Builder b;
  const Value x = b.constant(Tensor::of(std::vector<uint8_t>{0, 10, 20, 255}, {2, 2}));
  const Value zero_points = b.constant(Tensor::of(std::vector<uint8_t>{10, 5}, {2, 1}));
  EXPECT_THAT(numbers_in(b.contents(b.dequantise(x, floats(b, {0.5, 2}, {2, 1}), zero_points))),
              ElementsAre(-5, 0, 30, 500));
}

// These name an operation that has been added without one of its parts.

TEST(EveryOperation, HasATypingRule) {
  for (const Op op : all_ops())
    EXPECT_TRUE(has_typing_rule(op)) << name_of(op) << " needs one in src/ir/typing";
}

TEST(EveryOperation, HasAReferenceForm) {
  for (const Op op : all_ops()) {
    // A bottleneck is checked against the convolutions that it was made from.
    if (traits(op).kind == OpKind::kSource || op == Op::kBottleneck) continue;
    EXPECT_TRUE(has_reference_form(op)) << name_of(op) << " needs one in src/ir/reference";
  }
}

TEST(EveryOperation, HasItsArithmeticIfItIsElementwise) {
  for (const Op op : all_ops()) {
    if (!is_elementwise(op) || arity(op) > 2 || op == Op::kCast || op == Op::kClamp) continue;
    for (const DType dtype : {DType::kFloat32, DType::kInt32}) {
      const OperandTypes refusing = is_float(dtype) ? OperandTypes::kIntegers : OperandTypes::kFloats;
      if (traits(op).operand_types == refusing) continue;
      Builder b;
      const Values operands(arity(op), b.scalar(dtype, 1));
      EXPECT_NO_THROW(b.emit(op, operands))
          << name_of(op) << " needs a case for " << name_of(dtype) << " in src/ir/reference/elementwise.cc";
    }
  }
}

TEST(Program, PrintsItself) {
  TestBuilder b;
  const Value y = b.transpose(b.add(b.next_input({2, 3}), 1.5), {1, 0});
  EXPECT_EQ(to_text(std::move(b).finish({y})),
            "%0 = input index=0 : float32 [2, 3]\n"
            "%1 = constant [1.5] : float32 []\n"
            "%2 = add(%0, %1) : float32 [2, 3]\n"
            "%3 = transpose(%2) order=[1, 0] : float32 [3, 2]\n"
            "return %3\n");
}

TEST(Program, VerifierCatchesWrongTypesAndOrder) {
  TestBuilder b;
  const Value y = b.unary(Op::kExp, b.next_input({2}));
  const Program sound = std::move(b).finish({y});
  verify(sound);
  Program wrong_shape = sound;
  wrong_shape.nodes[1].type.shape = {3};
  Program wrong_order = sound;
  wrong_order.nodes[1].inputs = {y};
  EXPECT_THAT([&] { verify(wrong_shape); }, throws<Error>("should have type float32 [2]"));
  EXPECT_THAT([&] { verify(wrong_order); }, throws<Error>("not defined before"));
}

}  // namespace hr::ir
