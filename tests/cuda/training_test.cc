#include "cuda/harness.h"

namespace hr::cuda {
namespace {

using ir::Op;
using ir::Value;

TEST(CudaTraining, WeightGradientsByEachMethod) {
  Random random(1);
  for (int round = 0; round < 15; ++round) {
    const int64_t groups = round % 3 == 0 ? 2 : 1;
    const Windowed w(random, groups * random.between(1, 4));
    TestBuilder b;
    const ir::Values operands = {
        b.next_input(w.image), b.next_input(result_of(w.window, w.image[0], groups * random.between(1, 5)))};
    const bool is_pointwise = product(w.window.taps) * product(w.window.strides) == 1;
    const char* library = is_pointwise ? "cublas" : "cudnn";
    expect_matches(b, {b.emit(Op::kWeightGradient, operands, ir::WeightGradient{w.window, groups})},
                   groups > 1 ? "weight_gradient" : library, 2e-4);
  }
  // The library refuses one column, and the last is made in pieces.
  for (const auto& [pixels, filters, groups] :
       {std::array{70, 9, 1}, std::array{70, 1, 1}, std::array{9000, 6, 6}}) {
    TestBuilder b;
    const ir::Values operands = {b.next_input({1, pixels, 6}), b.next_input({1, pixels, filters})};
    const ir::WeightGradient attrs = {square_window(b.shape(operands[0]), 1, 1, 1, 0, 0), groups};
    expect_matches(b, {b.emit(Op::kWeightGradient, operands, attrs)},
                   groups > 1 ? "weight_gradient" : "cublas", 2e-4);
  }
}

TEST(CudaTraining, WindowsInReverse) {
  Random random(2);
  for (int round = 0; round < 6; ++round) {
    const int64_t channels = random.between(1, 9);
    const Windowed w(random, channels);
    TestBuilder b;
    const Value x = b.next_input(w.image);
    const Value g = b.next_input(result_of(w.window, w.image[0], channels));
    const Value indices = b.emit(Op::kMaxPoolIndices, {x}, ir::Pool{ir::Pool::kMax, w.window});
    const Value weights = b.weights({product(w.window.taps), channels});
    expect_matches(b,
                   {b.emit(Op::kWindowGradient, {g, weights}, ir::WindowGradient{w.window, w.image, false}),
                    b.emit(Op::kWindowGradient, {g, indices}, ir::WindowGradient{w.window, w.image, true})},
                   "window_gradient", 1e-5);
  }
}

TEST(CudaTraining, ColumnSums) {
  for (const auto& [rows, columns] :
       {std::array{1, 1}, std::array{33, 19}, std::array{9001, 24}, std::array{20000, 1}}) {
    TestBuilder b;
    const ir::Values operands = {b.next_input({rows, columns}), b.next_input({rows, columns}),
                                 b.next_input({columns}), b.next_input({columns})};
    expect_matches(b, {b.emit(Op::kColumnSums, operands)}, "column_sums", 2e-4);
  }
}

TEST(CudaTraining, NoiseIsTheHosts) {
  TestBuilder b;
  const Value y =
      b.emit(Op::kNoise, {b.next_input({2}, DType::kUInt32)}, ir::Random{{4001}, false, false, 0xF0000005});
  expect_matches(std::move(b).finish({y}), {Tensor::of<uint32_t>({7, 0xFEDCBA98})}, "noise", 0);
}

TEST(CudaTraining, ScattersApplyRepeatedIndicesInOrder) {
  for (const Op combine : {Op::kCast, Op::kAdd, Op::kMax}) {
    TestBuilder b;
    const Value x = b.next_input({4, 5, 3});
    const Value rows = b.emit(Op::kScatter, {x, b.next_input({40, 2}, DType::kInt64), b.next_input({40, 3})},
                              ir::Scatter{ir::Scatter::kByTuples, combine});
    const Value elements =
        b.emit(Op::kScatter, {x, b.next_input({3, 40, 2}, DType::kInt64), b.next_input({3, 40, 2})},
               ir::Scatter{1, combine});
    expect_matches(b, {rows, elements}, "scatter", 1e-6);
  }
}

TEST(CudaTraining, OnlyALongScatterOfShortRowsStaysOnTheHost) {
  const auto is_on_gpu = [](int64_t rows, int64_t width) {
    TestBuilder b;
    const Value y = b.emit(
        Op::kScatter,
        {b.next_input({9, width}), b.next_input({rows, 1}, DType::kInt64), b.next_input({rows, width})},
        ir::Scatter{ir::Scatter::kByTuples, Op::kAdd});
    return std::ranges::count(Compiled(std::move(b).finish({y})).kernels(), "cuda scatter") > 0;
  };
  EXPECT_TRUE(is_on_gpu(4096, 1));
  EXPECT_FALSE(is_on_gpu(4097, 31));
  EXPECT_TRUE(is_on_gpu(4097, 32));
}

TEST(CudaTraining, AnUpdateWritesInPlaceAndLeavesWhatWouldNotBeFinite) {
  const ir::Coefficients adam = {0.1, 0.9, 0.01, 0.9, 0.1, 0.99, 0.01, 2, 1e-3};
  test_device();
  for (const size_t moments : {0, 1, 2}) {
    Random random(4);
    std::vector<Tensor> on_host = {random.normal({300}), random.normal({300}), Tensor::scalar(0.5),
                                   Tensor::view(DType::kFloat64, {ir::Coefficients::kCount}, &adam)};
    std::vector<Tensor> on_gpu;
    for (size_t i = 0; i < moments; ++i) on_host.push_back(Tensor::of(std::vector<float>(300, 0.25F)));
    TestBuilder b;
    ir::Values operands;
    for (const Tensor& tensor : on_host) {
      operands.push_back(b.next_input(tensor.shape(), tensor.dtype()));
      on_gpu.push_back(tensor.to("cuda"));
    }
    const Value update = b.emit(Op::kUpdate, operands);
    ir::Program program = std::move(b).finish({update});
    for (const Value operand : operands) program.nodes[operand.id].side = ir::Side::kDevice;
    Compiled compiled(program);
    for (const float gradient : {1.0F, INFINITY, 2.0F}) {
      on_host[1].mutable_values<float>()[270] = gradient;
      copy_elements(on_gpu[1], on_host[1]);
      EXPECT_EQ(compiled.run(on_gpu)[0].values<float>()[0], gradient == INFINITY ? 1 : 0);
      ir::evaluate(program, program.outputs, on_host);
      for (size_t i = 0; i < on_host.size(); ++i)
        EXPECT_TRUE(all_close(on_gpu[i].to("cpu"), on_host[i], 1e-6));
    }
  }
}

}  // namespace
}  // namespace hr::cuda
