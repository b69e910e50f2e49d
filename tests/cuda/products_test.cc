#include "cuda/harness.h"
#include "passes/passes.h"
#include "random_attention.h"

namespace hr::cuda {
namespace {

using ir::Epilogue;
using ir::Op;
using ir::Value;

const Epilogue kEpilogues[] = {
    {}, {true, true, {0, INFINITY}}, {true, false, {0, 6}}, {false, true, {}, Op::kGelu}};

template <class Attrs>
Value product_of(TestBuilder& b, Op op, ir::Values inputs, const Attrs& attrs, const Shape& result) {
  if (attrs.epilogue.bias) inputs.push_back(b.weights({result.back()}));
  // Made by a step, so that it may be overwritten.
  if (attrs.epilogue.residual) inputs.push_back(b.unary(Op::kNeg, b.next_input(result)));
  return b.emit(op, inputs, attrs);
}

// The tolerance is far below the 1e-3 of TF32.
TEST(CudaProducts, MatricesWithEachEpilogue) {
  for (const auto& [a, w] : std::vector<std::pair<Shape, Shape>>{{{1, 1}, {1, 1}},
                                                                 {{9, 40}, {40, 1}},
                                                                 {{9, 1}, {1, 40}},
                                                                 {{70'000, 2, 1}, {70'000, 1, 2}},
                                                                 {{1, 70}, {70, 33}},
                                                                 {{2, 13, 7}, {7, 36}},
                                                                 {{3, 5, 9}, {3, 9, 2}},
                                                                 {{128, 256}, {256, 64}}}) {
    for (const Epilogue& epilogue : kEpilogues) {
      TestBuilder b;
      Shape result = a;
      result.back() = w.back();
      expect_matches(
          b, {product_of(b, Op::kMatMul, {b.next_input(a), b.weights(w)}, ir::MatMul{epilogue}, result)},
          "cublas", 1e-4);
    }
  }
}

TEST(CudaProducts, ANanPassesThroughAFusedRelu) {
  for (const int64_t rows : {1, 17, 200, 3000}) {
    TestBuilder b;
    const Value y = product_of(b, Op::kMatMul, {b.next_input({rows, 64}), b.weights({64, 96})},
                               ir::MatMul{{true, false, {0, INFINITY}}}, {rows, 96});
    Tensor x = Random(1).normal({rows, 64});
    x.mutable_values<float>()[5] = NAN;
    expect_matches(std::move(b).finish({y}), {x}, "cublas", 1e-4);
  }
}

TEST(CudaProducts, IntegersAndDoublesAreExact) {
  TestBuilder b;
  const auto bytes = [&](const Shape& shape, DType dtype) { return b.mul(b.next_input(shape, dtype), 100); };
  const ir::Conv conv = {square_window({1, 6, 5, 4}, 3, 1, 1, 1, 1)};
  expect_matches(
      b,
      {b.emit(Op::kMatMul, {bytes({5, 40}, DType::kUInt8), bytes({40, 8}, DType::kInt8)}, ir::MatMul{}),
       b.matmul(b.next_input({2, 3, 4}, DType::kInt64), b.next_input({2, 4, 5}, DType::kInt64)),
       b.matmul(b.next_input({3, 9}, DType::kFloat64), b.next_input({9, 4}, DType::kFloat64)),
       b.emit(Op::kConv, {bytes({1, 6, 5, 4}, DType::kInt16), bytes({3, 3, 4, 6}, DType::kInt16)}, conv)},
      "direct", 1e-14);
}

TEST(CudaProducts, Bf16RoundsBothFactors) {
  const auto program = [](bool rounds) {
    TestBuilder b;
    const auto factor = [&](Value x) {
      return rounds ? b.cast(b.cast(x, DType::kBFloat16), DType::kFloat32) : x;
    };
    const Value y = product_of(b, Op::kMatMul, {factor(b.next_input({41, 71})), factor(b.weights({71, 23}))},
                               ir::MatMul{kEpilogues[1]}, {41, 23});
    return std::move(b).finish({y});
  };
  const ir::Program rounded = program(true);
  const std::vector<Tensor> inputs = Random(1).inputs_for(rounded);
  EXPECT_TRUE(all_close(Compiled(program(false), {}, true).run(inputs)[0],
                        ir::evaluate(rounded, rounded.outputs, inputs)[0], 1e-4));
}

TEST(CudaProducts, ConvolutionsByEachMethod) {
  struct Case {
    std::string_view kernel;
    Shape x;
    int64_t filters;
    int64_t groups;
    int64_t taps;
    int64_t stride;
    int64_t dilation;
    int64_t before;
    int64_t after;
  };
  const Case kCases[] = {{"cudnn", {2, 17, 13, 3}, 8, 1, 7, 2, 1, 3, 3},
                         {"cudnn", {1, 12, 12, 64}, 32, 1, 3, 2, 1, 1, 1},
                         {"cudnn", {1, 8, 10, 5}, 7, 1, 3, 2, 1, 0, 1},
                         {"cudnn", {1, 5, 4, 2}, 3, 1, 2, 1, 2, 4, 4},
                         {"cudnn", {2, 30, 6}, 4, 1, 5, 1, 3, 6, 6},
                         {"cudnn", {1, 4, 5, 6, 2}, 4, 1, 3, 1, 1, 1, 1},
                         {"cublas", {2, 7, 9, 12}, 20, 1, 1, 1, 1, 0, 0},
                         {"cublas", {2, 7, 8, 12}, 5, 1, 1, 2, 1, 0, 0},
                         {"winograd", {2, 7, 10, 32}, 33, 1, 3, 1, 1, 1, 1},
                         {"winograd", {1, 6, 3, 40}, 32, 1, 3, 1, 1, 0, 2},
                         {"depthwise", {2, 9, 8, 12}, 12, 12, 3, 2, 1, 1, 1},
                         {"depthwise", {1, 20, 5}, 5, 5, 9, 1, 2, 8, 0},
                         {"direct", {1, 6, 7, 6}, 12, 3, 3, 1, 1, 1, 1},
                         {"direct", {1, 3, 3, 3, 3, 2}, 3, 1, 2, 1, 1, 1, 0}};
  for (size_t i = 0; const Case& c : kCases) {
    TestBuilder b;
    const ir::Conv conv = {square_window(c.x, c.taps, c.stride, c.dilation, c.before, c.after), c.groups,
                           kEpilogues[i++ % 4]};
    const Shape result = result_of(conv.window, c.x[0], c.filters);
    Shape w = conv.window.taps;
    w.insert(w.end(), {c.x.back() / c.groups, c.filters});
    expect_matches(b, {product_of(b, Op::kConv, {b.next_input(c.x), b.weights(w)}, conv, result)}, c.kernel,
                   3e-4);
  }
}

TEST(CudaProducts, PoolsOfEachKind) {
  for (const Shape& x : {Shape{2, 9, 8, 8}, Shape{1, 11, 3}}) {
    TestBuilder b;
    const Value image = b.next_input(x);
    ir::Window window = square_window(x, 3, 2, 1, 1, 1);
    // The last window overhangs the padding, as with ceil_mode.
    window.after[0] = 0;
    ir::Values outputs;
    for (const auto kind : {ir::Pool::kMax, ir::Pool::kSum, ir::Pool::kMean, ir::Pool::kMeanWithPadding})
      outputs.push_back(b.emit(Op::kPool, {image}, ir::Pool{kind, window}));
    expect_matches(b, outputs, "pool", 1e-6);
  }
}

struct Heads {
  int64_t batch;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t width;
};

// As exporters write it, from three projections.
ir::Program attention_of(const Heads& h, bool is_masked) {
  TestBuilder b;
  const Value x = b.next_input({h.batch, h.keys, 6});
  const Value asked = h.queries == h.keys ? x : b.next_input({h.batch, h.queries, 6});
  const auto project = [&](Value from, int64_t size, Axes order) {
    const Value y = b.matmul(from, b.mul(b.weights({6, h.heads * size}), 0.4));
    const Value biased = size == h.depth ? b.add(y, b.weights({h.heads * size})) : y;
    return b.transpose(b.reshape(biased, {h.batch, b.shape(from)[1], h.heads, size}), std::move(order));
  };
  Value scores =
      b.mul(b.matmul(project(asked, h.depth, {0, 2, 1, 3}), project(x, h.depth, {0, 2, 3, 1})), 0.2);
  if (is_masked) {
    // The whole first block of keys is masked for some queries.
    const Value is_seen =
        b.less_equal(b.expand(b.iota(DType::kInt64, h.queries), 1), b.iota(DType::kInt64, h.keys));
    scores = b.add(scores, b.select(is_seen, b.next_input({h.batch, 1, 1, h.keys}),
                                    b.scalar(DType::kFloat32, -INFINITY)));
  }
  const Value y = b.matmul(b.emit(Op::kSoftmax, {scores}, ir::Softmax{}), project(x, h.width, {0, 2, 1, 3}));
  const ir::Value by_token = b.transpose(y, {0, 2, 1, 3});
  return ir::run_passes(std::move(b).finish({by_token}), ir::standard_passes());
}

TEST(CudaAttention, MatchesAtRaggedSizes) {
  const Heads kCases[] = {{2, 3, 70, 70, 8, 8},
                          {1, 2, 1, 130, 72, 68},
                          {1, 2, 19, 5, 7, 3},
                          {32, 8, 33, 33, 4, 4},
                          {32, 8, 17, 17, 4, 8}};
  for (size_t i = 0; const Heads& heads : kCases) {
    const ir::Program program = attention_of(heads, i++ % 2 == 0);
    expect_matches(program, Random(1).inputs_for(program), "attention", 2e-5);
  }
}

TEST(CudaAttention, GroupsBordersCapsAndSinks) {
  Random random(3);
  for (const int form : {1, 2, 5, 6, 7, 10}) {
    const RandomAttention attention(random, {2, 2, 1 + form % 3, 19, 70, 4, 5}, form);
    expect_matches(attention.program, attention.inputs, "attention", 2e-5);
  }
}

TEST(CudaAttention, ProjectionsOfOneInputBecomeOneProduct) {
  const auto products_in = [](const Heads& heads) {
    return std::ranges::count(Compiled(attention_of(heads, false)).kernels(), "cuda cublas");
  };
  EXPECT_EQ(products_in({1, 2, 9, 9, 8, 4}), 1);
  EXPECT_EQ(products_in({1, 2, 5, 9, 8, 4}), 2);
}

}  // namespace
}  // namespace hr::cuda
