#include "cpu/harness.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;

TEST(WeightGradient, DenseAndGrouped) {
  Random random(1);
  for (int round = 0; round < 40; ++round) {
    const int64_t groups = random.one_in(3) ? 2 : 1;
    const Windowed w(random, groups * random.between(groups, 19));
    TestBuilder b;
    const ir::Values operands = {
        b.next_input(w.image), b.next_input(result_of(w.window, w.image[0], groups * random.between(1, 70)))};
    expect_matches(b, b.emit(Op::kWeightGradient, operands, ir::WeightGradient{w.window, groups}),
                   "weight_gradient", 2e-4);
  }
}

TEST(WeightGradient, InBlocksAndInParts) {
  for (const auto& [pixels, channels, filters] : {std::array{70, 401, 259}, std::array{5000, 7, 5}}) {
    TestBuilder b;
    const ir::Values operands = {b.next_input({1, pixels, channels}), b.next_input({1, pixels, filters})};
    const ir::Window window = square_window(b.shape(operands[0]), 1, 1, 1, 0, 0);
    expect_matches(b, b.emit(Op::kWeightGradient, operands, ir::WeightGradient{window}), "weight_gradient",
                   2e-4);
  }
}

TEST(WindowGradients, KeepChannelsApart) {
  Random random(2);
  for (int round = 0; round < 120; ++round) {
    const int64_t channels = random.between(2, 70);
    const Windowed w(random, channels);
    TestBuilder b;
    const Value x = b.next_input(w.image);
    const Value g = b.next_input(result_of(w.window, w.image[0], channels));
    const Value indices = b.emit(Op::kMaxPoolIndices, {x}, ir::Pool{ir::Pool::kMax, w.window});
    const Value weights = b.weights({product(w.window.taps), channels});
    const std::pair<Value, std::string_view> cases[] = {
        {b.emit(Op::kWeightGradient, {x, g}, ir::WeightGradient{w.window, channels}), "depthwise_gradient"},
        {b.emit(Op::kWindowGradient, {g, weights}, ir::WindowGradient{w.window, w.image, false}),
         "window_gradient"},
        {b.emit(Op::kWindowGradient, {g, indices}, ir::WindowGradient{w.window, w.image, true}),
         "window_gradient"}};
    expect_matches(b, cases[round % 3].first, cases[round % 3].second, 2e-4);
  }
}

TEST(ColumnSums, OfAnySize) {
  for (const auto& [rows, columns] :
       {std::array{1, 1}, std::array{33, 19}, std::array{9001, 24}, std::array{50, 1500}}) {
    TestBuilder b;
    const ir::Values operands = {b.next_input({rows, columns}), b.next_input({rows, columns}),
                                 b.next_input({columns}), b.next_input({columns})};
    expect_matches(b, b.emit(Op::kColumnSums, operands), "column_sums", 2e-4);
  }
}

TEST(Noise, IsTheSameOnEveryTarget) {
  TestBuilder b;
  expect_matches(
      b, b.emit(Op::kNoise, {b.next_input({2}, DType::kUInt32)}, ir::Random{{40001}, false, false, 5}),
      "noise", 0);
}

TEST(AddRows, AddsRepeatedOnes) {
  TestBuilder b;
  const ir::Values operands = {b.next_input({4, 21}), b.next_input({9, 1}, DType::kInt64),
                               b.next_input({9, 21})};
  expect_matches(b, b.emit(Op::kScatter, operands, ir::Scatter{ir::Scatter::kByTuples, Op::kAdd}), "add_rows",
                 1e-5);
}

TEST(Update, LeavesWhatWouldNotBeFinite) {
  const ir::Coefficients adam = {0.1, 0.9, 0.01, 0.9, 0.1, 0.99, 0.01, 2, 1e-3};
  for (const Isa isa : supported_isas()) {
    for (const size_t moments : {0, 1, 2}) {
      Random random(4);
      std::vector<Tensor> given = {random.normal({37}), random.normal({37}), Tensor::scalar(0.5),
                                   Tensor::view(DType::kFloat64, {ir::Coefficients::kCount}, &adam)};
      given[1].mutable_values<float>()[35] = INFINITY;
      given.insert(given.end(), moments, Tensor::of(std::vector<float>(37, 0.25F)));
      TestBuilder b;
      ir::Values operands;
      std::vector<Tensor> fast;
      std::vector<Tensor> plain;
      std::vector<ir::Operand> in_place;
      for (const Tensor& tensor : given) {
        operands.push_back(b.next_input(tensor.shape(), tensor.dtype()));
        plain.push_back(tensor.clone());
        fast.push_back(tensor.clone());
        in_place.push_back({&b.type(operands.back()), fast.back().data()});
      }
      const Value update = b.emit(Op::kUpdate, operands);
      float failed = 0;
      run_node(b.program(), b.node(update), in_place, &failed, CpuBackend(isa), {ThreadPool::shared(), 1});
      EXPECT_EQ(failed, 1);
      EXPECT_EQ(ir::evaluate(b.program(), {update}, plain)[0].values<float>()[0], 1);
      for (size_t i = 0; i < given.size(); ++i) EXPECT_TRUE(all_close(fast[i], plain[i], 1e-6));
      EXPECT_EQ(fast[0].values<float>()[35], given[0].values<float>()[35]);
      EXPECT_NE(fast[0].values<float>()[36], given[0].values<float>()[36]);
    }
  }
}

}  // namespace
}  // namespace hr::cpu
