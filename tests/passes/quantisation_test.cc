#include "ir/reference.h"
#include "passes/passes.h"
#include "support.h"

namespace hr::ir {
namespace {

// Scales are powers of two, so that every step is exact and no rewrite may change a bit.
class FuseQuantisation : public testing::Test {
 protected:
  Value number(double value) { return b.scalar(DType::kFloat32, value); }
  Value quantised(Value x, double scale, double zero_point, DType dtype = DType::kUInt8) {
    return b.quantise(x, number(scale), b.scalar(dtype, zero_point));
  }
  Value dequantised(Value x, double scale, double zero_point) {
    return b.dequantise(x, number(scale), b.scalar_like(x, zero_point));
  }
  Value round_trip(Value x, double scale, double zero_point, DType dtype = DType::kUInt8) {
    return dequantised(quantised(x, scale, zero_point, dtype), scale, zero_point);
  }
  Value bytes(const Shape& shape) { return b.next_input(shape, DType::kUInt8); }

  // With a scale for each place along `axis`.
  Value weights(const Shape& shape, int64_t axis) {
    std::vector<float> scales(shape[axis]);
    for (size_t i = 0; i < scales.size(); ++i) scales[i] = i % 2 == 0 ? 0x1p-5F : 0x1p-6F;
    Shape along_axis(shape.size(), 1);
    along_axis[axis] = shape[axis];
    const Value values = b.constant(convert(b.contents(b.mul(b.weights(shape), 9)), DType::kInt8));
    return b.dequantise(values, b.constant(Tensor::of(scales, along_axis)));
  }

  // As lowering writes it, on channels-first data.
  Value conv(Value x, int64_t filters) {
    const Value image = b.move_axis(x, 1, 3);
    const Value w = b.transpose(weights({filters, b.shape(x)[1], 3, 3}, 0), {2, 3, 1, 0});
    return b.move_axis(b.emit(Op::kConv, {image, w}, Conv{square_window(b.shape(image), 3, 1, 1, 1, 1)}), 3,
                       1);
  }

  // Checks the meaning with each Rescale kept and with each expanded. Gives the steps of a run, with their
  // types.
  std::vector<std::string> steps_for(Value output) {
    const Program given = std::move(b).finish({output});
    b = TestBuilder();
    std::vector<Tensor> inputs = hr::Random(1).inputs_for(given);
    for (Tensor& input : inputs) {
      if (input.dtype() != DType::kUInt8) continue;
      for (uint8_t& value : input.mutable_values<uint8_t>()) value = random.between(0, 255);
    }
    const Tensor expected = evaluate(given, given.outputs, inputs)[0];
    const Program fused = run_passes(given, standard_passes(), /*verify_each=*/true);
    const Program expanded = expand_quantisation(fused, [](const Program&, const Node&) { return true; });
    EXPECT_TRUE(all_close(evaluate(fused, fused.outputs, inputs)[0], expected, 0));
    EXPECT_TRUE(all_close(evaluate(expanded, expanded.outputs, inputs)[0], expected, 0));
    for (const Node& node : expanded.nodes)
      EXPECT_FALSE(node.epilogue() != nullptr && node.epilogue()->rescale);

    std::vector<std::string> steps;
    const Program finished = remove_dead_code(fuse_elementwise(fused));
    for (const Node& node : finished.nodes) {
      if (node.is_constant || node.op == Op::kInput || node.op == Op::kReshape) continue;
      const bool is_formula = node.op == Op::kFused || is_elementwise(node.op);
      steps.push_back(join(is_formula ? "formula" : name_of(node.op), " ", node.type.dtype));
    }
    return steps;
  }

  TestBuilder b;
  hr::Random random = hr::Random(2);
};

TEST_F(FuseQuantisation, AResidualBlockBecomesItsIntegerConvolutions) {
  const Value x = round_trip(b.next_input({1, 4, 5, 6}), 0x1p-5, 0);
  const Value stem = round_trip(b.clamp(conv(x, 4), 0, 1.5), 0x1p-6, 0);
  const Value branch = round_trip(conv(stem, 4), 0x1p-5, 120);
  EXPECT_THAT(steps_for(quantised(b.clamp(b.add(stem, branch), 0, INFINITY), 0x1p-4, 7)),
              testing::ElementsAre("formula uint8", "transpose uint8", "conv uint8", "conv uint8",
                                   "transpose uint8"));
}

TEST_F(FuseQuantisation, SignedDataBecomesUnsignedWhereItIsMade) {
  const Value x = round_trip(b.next_input({7, 9}), 0x1p-5, -3, DType::kInt8);
  const Value hidden = round_trip(b.matmul(x, weights({9, 10}, 1)), 0x1p-5, 11, DType::kInt8);
  EXPECT_THAT(steps_for(b.matmul(hidden, weights({10, 8}, 1))),
              testing::ElementsAre("formula uint8", "matmul uint8", "matmul float32"));
}

TEST_F(FuseQuantisation, AScaleThatVariesAlongTheSumKeepsTheProductInFloats) {
  EXPECT_THAT(steps_for(b.matmul(dequantised(bytes({7, 9}), 0.5, 3), weights({9, 10}, 0))),
              testing::ElementsAre("formula float32", "matmul float32"));
}

TEST_F(FuseQuantisation, DataIsMovedAsBytesBetweenEqualParameters) {
  const auto moved = [&](double fill) {
    const Value x = b.reshape(dequantised(bytes({4, 30}), 0.25, 9), {4, 5, 6});
    return b.pad(b.slice(b.transpose(x, {2, 0, 1}), 1, 1, 2), 2, 1, 2, fill);
  };
  EXPECT_THAT(steps_for(quantised(moved(0), 0.25, 9)),
              testing::Each(testing::AllOf(testing::EndsWith("uint8"), testing::Not("formula uint8"))));
  EXPECT_THAT(steps_for(quantised(moved(0), 0.25, 10)), testing::Contains("pad float32"));
  EXPECT_THAT(steps_for(quantised(moved(1), 0.25, 9)), testing::Contains("pad float32"));
}

TEST_F(FuseQuantisation, PartsAreRequantisedAndJoinedAsBytes) {
  const Value same = dequantised(bytes({3, 30}), 0.25, 9);
  const Value other = dequantised(bytes({3, 40}), 0.125, 100);
  EXPECT_THAT(steps_for(quantised(b.concat({same, other}, 1), 0.25, 9)),
              testing::ElementsAre("lookup uint8", "concat uint8"));
}

TEST_F(FuseQuantisation, PoolsKeepTheirMeaning) {
  for (const Pool::Kind kind : {Pool::kMax, Pool::kSum}) {
    const Value x = dequantised(bytes({1, 6, 5, 3}), 0.25, 140);
    const Value pooled = b.emit(Op::kPool, {x}, Pool{kind, square_window(b.shape(x), 2, 2, 1, 1, 1)});
    EXPECT_THAT(steps_for(quantised(pooled, 0.25, 140)),
                testing::ElementsAre("formula float32", "pool float32", "formula uint8"));
  }
}

TEST_F(FuseQuantisation, RoundTripsStayInOneFormula) {
  const Value x = round_trip(b.next_input({90}), 0x1p-7, 0);
  EXPECT_THAT(steps_for(round_trip(b.mul(x, x), 0x1p-4, -5, DType::kInt8)),
              testing::ElementsAre("formula float32"));
}

}  // namespace
}  // namespace hr::ir
