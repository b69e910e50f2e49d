#include "cpu/harness.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;

Value convolve(TestBuilder& b, Value x, int64_t filters, const ir::Conv& conv, Value residual = {}) {
  Shape w = conv.window.taps;
  w.insert(w.end(), {b.shape(x).back() / conv.groups, filters});
  ir::Values inputs = {x, b.mul(b.weights(w), 0.3)};
  if (conv.epilogue.bias) inputs.push_back(b.weights({filters}));
  if (conv.epilogue.residual) inputs.push_back(residual);
  return b.emit(Op::kConv, inputs, conv);
}

TEST(Bottleneck, RandomWindowsWithEitherNeighbourOrBoth) {
  Random random(5);
  for (int round = 0; round < 45; ++round) {
    const bool expands = round % 3 != 0;
    const bool projects = round % 3 != 1;
    const int64_t taps = random.one_in(2) ? 3 : random.between(1, 5);
    const int64_t stride = random.between(1, 3);
    const int64_t dilation = random.one_in(4) ? 2 : 1;
    const int64_t reach = (taps - 1) * dilation + 1;
    const int64_t channels = random.between(2, 20);
    const auto epilogue = [&](bool residual) {
      return ir::Epilogue{random.one_in(2), residual, random.one_in(2) ? ir::Bounds{0, 6} : ir::Bounds(),
                          random.one_in(3) ? Op::kSilu : Op::kCast};
    };
    TestBuilder b;
    Value x = b.next_input({random.between(1, 3), reach + random.between(0, 9),
                            24 * stride + reach + random.between(0, 9), expands ? 5 : channels});
    const auto pointwise = [&] { return square_window(b.shape(x), 1, 1, 1, 0, 0); };
    if (expands) x = convolve(b, x, channels, {pointwise(), 1, epilogue(false)});
    const ir::Window window =
        square_window(b.shape(x), taps, stride, dilation, random.between(0, reach), random.between(0, reach));
    const int64_t filters = projects ? random.between(1, 18) : channels;
    // Made by a step, so that it may be overwritten.
    const Value residual =
        b.unary(Op::kNeg, b.next_input({b.shape(x)[0], window.output[0], window.output[1], filters}));
    x = convolve(b, x, channels, {window, channels, epilogue(!projects && random.one_in(2))}, residual);
    if (projects) x = convolve(b, x, filters, {pointwise(), 1, epilogue(random.one_in(2))}, residual);
    expect_matches(b, x, "bottleneck", 1e-5);
  }
}

TEST(ChannelMoves, ConvolutionsReadSlicesAndWriteConcatenationsInPlace) {
  Random random(4);
  for (int round = 0; round < 4; ++round) {
    TestBuilder b;
    const Value x = b.unary(Op::kNeg, b.next_input({2, 9, 10, 75}));
    const auto branch = [&](Value input, int64_t taps, int64_t groups) {
      const ir::Window window = square_window(b.shape(x), taps, 1, 1, taps / 2, taps / 2);
      const ir::Epilogue epilogue = {.bias = random.one_in(2), .activation = Op::kSilu};
      return convolve(b, input, groups * random.between(1, 40), {window, groups, epilogue});
    };
    ir::Values parts = {branch(b.slice(x, 3, 3, 20), 1, 1), branch(x, 3, 1),
                        branch(b.slice(x, 3, 11, 8), 5, 2)};
    const bool copies_a_part = round % 2 == 0;
    if (copies_a_part) parts.insert(parts.begin() + random.between(0, 3), b.slice(x, 3, 70, 5));
    Value y = b.concat(parts, 3);
    // A step cannot work in place if its result is an output.
    if (round % 4 < 2) y = b.unary(Op::kNeg, y);
    const ir::Program program = std::move(b).finish({y});
    const std::vector<Tensor> inputs = Random(1).inputs_for(program);
    const std::vector<std::string> kernels = run_on(supported_isas().back(), 1, program, inputs).kernels;
    EXPECT_THAT(kernels, testing::Each(testing::Not(testing::AnyOf("concat", "copy"))));
    EXPECT_EQ(std::ranges::count(kernels, "insert"), copies_a_part ? 1 : 0);
    expect_matches(program, inputs, kernels.back(), 1e-4);
  }
}

TEST(Gates, MoveFromALargeImageIntoTheWeights) {
  for (const int64_t images : {1, 2}) {
    TestBuilder b;
    const Value x = b.next_input({images, 5, 13, 21});
    const Value gate = b.unary(Op::kSigmoid, b.reduce(ir::Reduction::kMean, x, {1, 2}));
    const ir::Conv conv = {square_window(b.shape(x), 1, 1, 1, 0, 0), 1, ir::Epilogue{.bias = true}};
    const Value y = convolve(b, b.mul(gate, x), 19, conv);
    const ir::Program program = std::move(b).finish({y});
    expect_matches(program, Random(1).inputs_for(program), "product", 1e-5);

    // Each image has gates of its own, and all share the weights.
    const ir::Program prepared = CpuBackend(Isa::kScalar).prepare(program, true, every_node);
    const Op source = prepared[prepared[prepared.outputs[0]].inputs[0]].op;
    EXPECT_EQ(source, images == 1 ? Op::kInput : Op::kMul);
  }
}

TEST(Depthwise, SmallOrDilatedImagesGoByBlocksOfChannels) {
  Random random(9);
  for (int round = 0; round < 24; ++round) {
    const int64_t taps = 3 + 2 * (round % 3);
    const int64_t dilation = round % 2 == 0 ? 1 : random.between(2, 4);
    const int64_t stride = dilation == 1 ? random.between(1, 2) : 1;
    const int64_t padding = (taps - 1) * dilation / 2;
    const int64_t channels = dilation == 1 ? random.between(64, 140) : random.between(2, 70);
    const int64_t height = round < 2 ? 35 : random.between(1, 6);
    TestBuilder b;
    const Value x = b.next_input({random.between(1, 2), height, random.between(1, 19), channels});
    const ir::Window window = square_window(b.shape(x), taps, stride, dilation, padding, padding);
    const Value residual =
        b.unary(Op::kNeg, b.next_input({b.shape(x)[0], window.output[0], window.output[1], channels}));
    const ir::Epilogue epilogue = {true, random.one_in(4), ir::Bounds(),
                                   random.one_in(2) ? Op::kSilu : Op::kCast};
    expect_matches(b, convolve(b, x, channels, {window, channels, epilogue}, residual), "depthwise", 1e-5);
  }
}

// Scales are powers of two, so that every step is exact and ties must round the same way.
class Rescales : public testing::Test {
 protected:
  Value real(Value x) { return b.cast(x, DType::kFloat32); }
  Value bytes(const Shape& shape, DType dtype) { return b.mul(b.next_input(shape, dtype), 101); }

  Value scaled_sums(int64_t rows, int64_t columns, Value bias = {}) {
    const Value w = b.cast(b.mul(b.weights({9, columns}), 3), DType::kInt8);
    ir::Values inputs = {bytes({rows, 9}, DType::kUInt8), w};
    if (bias) inputs.push_back(bias);
    const Value sums = b.emit(Op::kMatMul, inputs, ir::MatMul{{.bias = static_cast<bool>(bias)}});
    const Value scales = b.div(b.unary(Op::kRound, b.weights({columns})), 16);
    return b.add(b.unary(Op::kRound, b.weights({columns})), b.mul(real(sums), scales));
  }

  Value quantised(Value x, double scale, double zero_point, DType to) {
    return b.quantise(x, b.scalar_like(x, scale), b.scalar(to, zero_point));
  }
  Value restored(Value x, double scale, double zero_point) {
    return b.dequantise(x, b.scalar(DType::kFloat32, scale), b.scalar_like(x, zero_point));
  }

  void expect_last(Value result, std::string_view kernel, double tolerance = 0) {
    expect_fused_matches(b, result, kernel, tolerance);
    b = TestBuilder();
  }

  TestBuilder b;
};

TEST_F(Rescales, ToEitherKindOfByte) {
  for (const int64_t columns : {1, 13, 64, 150}) {
    expect_last(quantised(scaled_sums(170, columns), 2, 77, DType::kUInt8), "product");
    expect_last(quantised(b.clamp(scaled_sums(5, columns, b.next_input({columns}, DType::kInt32)), 0, 51), 2,
                          -3, DType::kInt8),
                "product");
    const Value signed_bytes = quantised(scaled_sums(7, columns), 1, 5, DType::kInt8);
    expect_last(quantised(restored(signed_bytes, 1, -128), 1, 0, DType::kUInt8), "product");
  }
}

TEST_F(Rescales, WithAResidualOfBytes) {
  for (const DType dtype : {DType::kUInt8, DType::kInt8}) {
    const Value own = restored(quantised(scaled_sums(31, 70), 2, 100, DType::kUInt8), 2, 100);
    const Value sum = b.add(restored(bytes({31, 70}, dtype), 0.5, 9), own);
    expect_last(quantised(b.clamp(sum, 0, INFINITY), 4, 3, dtype), "product");
  }
}

TEST_F(Rescales, ToFloatsWithAResidualAndAnActivation) {
  const Value scaled = b.mul(scaled_sums(20, 77), b.next_input({}));
  expect_last(b.unary(Op::kGelu, b.add(scaled, b.next_input({20, 77}))), "product", 1e-4);
}

TEST_F(Rescales, AValueThatIsReadAgainKeepsItsMeaning) {
  const Value floats = scaled_sums(9, 20);
  const Value rounded = quantised(floats, 2, 100, DType::kUInt8);
  const Value sum = b.add(restored(rounded, 2, 100), restored(rounded, 1, 3));
  expect_last(b.add(real(quantised(sum, 4, 0, DType::kUInt8)), floats), "formula");
}

}  // namespace
}  // namespace hr::cpu
