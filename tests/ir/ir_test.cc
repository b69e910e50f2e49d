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
  const Value x = floats(b, {1, 2, 3}, {1, 3, 1}), w = floats(b, {1, 10, 100}, {3, 1, 1});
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
  Program wrong_shape = sound, wrong_order = sound;
  wrong_shape.nodes[1].type.shape = {3};
  wrong_order.nodes[1].inputs = {y};
  EXPECT_THAT([&] { verify(wrong_shape); }, throws<Error>("should have type float32 [2]"));
  EXPECT_THAT([&] { verify(wrong_order); }, throws<Error>("not defined before"));
}

}  // namespace hr::ir
