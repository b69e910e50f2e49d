// Parts of quantised networks, as exporters write them, against the reference evaluator on the graph as it is
// given. Scales are powers of two, so that every step is exact. Layers have more than Builder::kSmall
// weights, since fewer become floats as soon as they are made.
#include "cpu/harness.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;
using testing::ElementsAre;

class QuantisedNetwork : public testing::Test {
 protected:
  Value number(double value) { return b.scalar(DType::kFloat32, value); }
  Value quantised(Value x, double scale, double zero_point) {
    const double offset = dtype == DType::kInt8 ? -128 : 0;
    return b.quantise(x, number(scale), b.scalar(dtype, zero_point + offset));
  }
  Value round_trip(Value x, double scale, double zero_point) {
    const Value bytes = quantised(x, scale, zero_point);
    return b.dequantise(bytes, number(scale), b.node(bytes).inputs[2]);
  }
  Value image(const Shape& shape) { return round_trip(b.next_input(shape), 0x1p-5, 117); }
  // The bytes of a result, in one type whatever the activations' is.
  Value result(Value x, double scale, double zero_point) {
    return b.quantise(x, number(scale), b.scalar(DType::kUInt8, zero_point));
  }

  Value conv(Value x, int64_t filters, const ir::Window& window, int64_t groups = 1) {
    Shape shape = window.taps;
    shape.insert(shape.end(), {b.shape(x).back() / groups, filters});
    Shape values(product(shape));
    // Two draws make large weights rare, as trained ones are.
    for (int64_t& value : values) value = random.between(-64, 64) + random.between(-64, 63);
    const Value w =
        b.dequantise(b.constant(convert(Tensor::of(values, shape), DType::kInt8)), number(0x1p-8));
    return b.emit(Op::kConv, {x, w}, ir::Conv{window, groups});
  }
  Value pointwise(Value x, int64_t filters) {
    return conv(x, filters, square_window(b.shape(x), 1, 1, 1, 0, 0));
  }
  Value depthwise(Value x, int64_t taps, int64_t stride, int64_t dilation = 1) {
    const int64_t padding = (taps - 1) * dilation / 2;
    const int64_t channels = b.shape(x).back();
    return conv(x, channels, square_window(b.shape(x), taps, stride, dilation, padding, padding), channels);
  }

  // Checks the result on every target, and gives the kernels that the best one ran.
  std::vector<std::string> kernels_for(Value output, double steps_off = 0) {
    const ir::Program given = std::move(b).finish({output});
    b = TestBuilder();
    const std::vector<Tensor> inputs = Random(1).inputs_for(given);
    const Tensor expected = convert(ir::evaluate(given, given.outputs, inputs)[0], DType::kFloat64);
    const ir::Program fused = ir::run_passes(given, ir::standard_passes(), /*verify_each=*/true);
    std::vector<std::string> kernels;
    for (const Isa isa : supported_isas()) {
      SCOPED_TRACE(join(name_of(isa), "\n", ir::to_text(fused)));
      const Outcome outcome = run_on(isa, 3, fused, inputs);
      const Tensor actual = convert(outcome.outputs[0], DType::kFloat64);
      double worst = 0;
      for (int64_t i = 0; i < actual.size(); ++i)
        worst = std::max(worst, std::abs(actual.values<double>()[i] - expected.values<double>()[i]));
      EXPECT_LE(worst, steps_off);
      kernels = outcome.kernels;
    }
    // The harness does not fuse formulas, and those at the start quantise the input.
    const auto first =
        std::ranges::find_if(kernels, [](const std::string& name) { return name != "formula"; });
    return {first, kernels.end()};
  }

  TestBuilder b;
  Random random = Random(7);
  DType dtype = DType::kUInt8;
};

TEST_F(QuantisedNetwork, PaddingHoldsTheZeroPointWithoutACopy) {
  for (const int64_t groups : {1, 2, 68}) {
    const Value x = image({2, 5, 7, 68});
    const Value y = conv(x, 68, square_window(b.shape(x), 3, 2, 1, 1, 2), groups);
    EXPECT_THAT(kernels_for(result(y, 0x1p-3, 99)).back(), groups == 68 ? "depthwise" : "product");
  }
  const Value x = image({1, 5, 7, 64});
  EXPECT_THAT(kernels_for(result(conv(x, 9, square_window(b.shape(x), 3, 1, 1, 1, 1)), 0x1p-3, 99)),
              ElementsAre("product"));
}

TEST_F(QuantisedNetwork, AnImageInPlanesIsPaddedBeforeItIsInterleaved) {
  for (const int64_t channels : {2, 3}) {
    const Value x = b.move_axis(image({2, channels, 9, 37}), 1, 3);
    const Value y = conv(x, 20, square_window(b.shape(x), 3, 2, 1, 1, 1));
    EXPECT_THAT(kernels_for(result(y, 0x1p-5, 99)), ElementsAre("pad", "copy", "product"));
  }
}

TEST_F(QuantisedNetwork, AnInvertedResidualBlockRunsInBands) {
  for (int round = 0; round < 8; ++round) {
    dtype = round % 2 == 0 ? DType::kUInt8 : DType::kInt8;
    const int64_t taps = round % 4 < 2 ? 3 : 5;
    const Value x = image({random.between(1, 2), random.between(1, 8), random.between(24, 60), 8});
    const Value wide = round_trip(b.clamp(pointwise(x, 4 * random.between(3, 20)), -1, 6), 0x1p-5, 32);
    const Value filtered = round_trip(depthwise(wide, taps, 1, round < 6 ? 1 : 2), 0x1p-5, 130);
    const Value narrow = round_trip(pointwise(filtered, 8), 0x1p-5, 120);
    EXPECT_THAT(kernels_for(result(b.add(x, narrow), 0x1p-4, 125)), ElementsAre("bottleneck"));
  }
}

TEST_F(QuantisedNetwork, AnActivationOnBytesIsATableInTheEpilogue) {
  const auto swish = [&](Value x) {
    x = round_trip(x, 0x1p-5, 140);
    const Value gate = round_trip(b.clamp(b.add(b.mul(x, 0.25), 0.5), 0, 1), 0x1p-8, 0);
    return b.mul(x, gate);
  };
  for (const DType each : {DType::kUInt8, DType::kInt8}) {
    dtype = each;
    for (const int64_t filters : {5, 40, 144}) {
      const Value wide = round_trip(swish(pointwise(image({1, 9, 11, 16}), filters)), 0x1p-6, 20);
      EXPECT_THAT(kernels_for(result(swish(depthwise(wide, 5, 2)), 0x1p-6, 20)),
                  ElementsAre("product", "depthwise"));
    }
  }
}

TEST_F(QuantisedNetwork, AnActivationBeforeTheRoundingIsInTheEpilogue) {
  for (const Op op : {Op::kHardSwish, Op::kSilu, Op::kGelu}) {
    const Value y = b.unary(op, pointwise(image({1, 5, 7, 16}), 150));
    EXPECT_THAT(kernels_for(result(y, 0x1p-5, 20), /*steps_off=*/1), ElementsAre("product"));
  }
}

TEST_F(QuantisedNetwork, BranchesWriteTheirBytesSideBySide) {
  const Value x = image({2, 5, 7, 64});
  const Value left = round_trip(pointwise(x, 70), 0x1p-4, 99);
  const Value right = round_trip(conv(x, 9, square_window(b.shape(x), 3, 1, 1, 1, 1)), 0x1p-3, 120);
  EXPECT_THAT(kernels_for(result(b.concat({left, right}, 3), 0x1p-4, 99)), ElementsAre("product", "product"));
}

TEST_F(QuantisedNetwork, PoolsAndMeansReadBytes) {
  for (const int64_t channels : {3, 32, 77}) {
    const auto features = [&] {
      return round_trip(pointwise(image({2, 16, 16, 24}), channels), 0x1p-5, 117);
    };
    const Value x = features();
    const ir::Pool pool = {ir::Pool::kMax, square_window(b.shape(x), 3, 2, 1, 1, 3)};
    EXPECT_THAT(kernels_for(result(b.emit(Op::kPool, {x}, pool), 0x1p-5, 117)),
                ElementsAre("product", "pool"));

    const std::vector<std::string> kernels = kernels_for(b.reduce(ir::Reduction::kMean, features(), {1, 2}));
    EXPECT_THAT(std::vector(kernels.begin(), kernels.begin() + 2), ElementsAre("product", "reduce"));
  }
}

}  // namespace
}  // namespace hr::cpu
