#include "headrace/quantize.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "base/text.h"
#include "headrace/error.h"
#include "quantise/data/tails.h"
#include "quantise/recipe/rounding.h"
#include "support.h"

namespace hr::quantise {
namespace {

double relative_distance(std::span<const float> actual, std::span<const float> expected) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(actual[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

class Quantize : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(output); }

  Tensor normal(const Shape& shape) { return random.tensor({DType::kFloat32, shape}); }

  // Odd sizes leave ragged strips, blocks and pairs.
  Graph network() {
    Graph graph;
    const auto weights = [&](const Shape& shape) { return graph.constant(normal(shape)); };
    const Value x = graph.input("x", DType::kFloat32, {"batch", 3, 5, 5});
    const Value wide = graph.op("Relu", {graph.op("Conv", {x, weights({35, 3, 3, 3}), weights({35})})});
    const Value filtered = graph.op("Conv", {wide, weights({35, 1, 1, 1})}, {{"group", 35}});
    graph.output(graph.op("MatMul", {graph.op("Flatten", {filtered + wide}), weights({315, 33})}));
    return graph;
  }

  Random random = Random(1);
  const std::filesystem::path output =
      std::filesystem::temp_directory_path() / join("quantised-", getpid(), ".onnx");
};

TEST_F(Quantize, EachModeStaysCloseToItsSource) {
  struct Case {
    const char* mode;
    int bits;
    double most_error;
  };
  const Graph source = network();
  const Tensor other = normal({8, 3, 5, 5});
  const Tensor expected = Model(source).run({other})[0];
  for (const Case& c : {Case{"static", 8, 0.05}, Case{"dynamic", 8, 0.05}, Case{"weights", 8, 0.02},
                        Case{"weights", 4, 0.12}}) {
    SCOPED_TRACE(join(c.mode, " ", c.bits));
    const QuantizeReport report =
        quantize(source, output, {.data = normal({40, 3, 5, 5}), .mode = c.mode, .bits = c.bits});
    EXPECT_LT(relative_distance(Model(output).run({other})[0].values<float>(), expected.values<float>()),
              c.most_error);
    EXPECT_EQ(report.output_bytes, std::filesystem::file_size(output));
    EXPECT_THAT(report.table(), testing::HasSubstr("Agreement"));
  }
}

TEST_F(Quantize, PrepareTurnsTheDataIntoInputs) {
  QuantizeOptions options = {.data = Tensor::zeros(DType::kInt64, {20})};
  EXPECT_THROW(quantize(network(), output, options), InputError);
  EXPECT_FALSE(std::filesystem::exists(output));
  options.prepare = [&](const std::vector<Tensor>&) { return std::vector{normal({1, 3, 5, 5})}; };
  EXPECT_EQ(quantize(network(), output, options).calibration_samples, 15);
}

TEST(Tails, FindTheMeanOfAnExponentialDistribution) {
  constexpr int kSamples = 8000;
  Floats extremes;
  for (int i = 0; i < kSamples; ++i)
    extremes.push_back(-3 * std::log((static_cast<float>(i) + 0.5F) / kSamples));
  const Tail tail = Tail::fit(extremes);
  EXPECT_NEAR(tail.threshold, 3 * std::log(8), 0.01);
  EXPECT_NEAR(tail.mean_excess, 3, 0.01);
}

TEST(Tails, ABoundedValueGetsExactlyItsRange) {
  Tails tails = {.low = {Tail()}, .high = {Tail{.threshold = 5.9, .mean_excess = 1, .share = 0.125}}};
  tails.clip_at(6);
  const Range range = choose_range(tails, {1}).range;
  EXPECT_EQ(range.zero_point, 0);
  EXPECT_FLOAT_EQ(range.scale, 6.0F / 255);
}

TEST(Feedback, AnEqualInputMakesUpForAnError) {
  const Moments moments = {{0, 0}, {Tensor::of(Floats{1, 1, 1, 1}, {2, 2})}, 1 << 20};
  Strip weights(2);
  for (Lanes& row : weights) row.fill(0.4);
  Grid grid = {.block_rows = 2, .blocks = std::vector<Grid::Block>(1)};
  grid.blocks[0].scale.fill(1);
  grid.blocks[0].highest.fill(7);
  const Feedback feedback = feedback_from(moments, /*ignores_means=*/false);
  const Strip steps = round_to_grid(weights, grid, &feedback);
  EXPECT_EQ(steps[0][0] + steps[1][0], 1);
}

}  // namespace
}  // namespace hr::quantise
