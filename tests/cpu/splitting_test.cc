// The steps of the usual networks must keep a large machine's threads busy. Nothing is run.
#include "cpu/harness.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;

class Splitting : public testing::Test {
 protected:
  Value weights(const Shape& shape) { return b_.filled(DType::kFloat32, shape, 0.5); }
  Value image(int64_t side, int64_t channels) { return b_.next_input({1, side, side, channels}); }

  Value conv(Value x, int64_t filters, int64_t taps, int64_t stride = 1, int64_t groups = 1) {
    const ir::Window window = square_window(b_.shape(x), taps, stride, 1, taps / 2, taps / 2);
    const Value w = weights({taps, taps, b_.shape(x).back() / groups, filters});
    return b_.emit(Op::kConv, {x, w, weights({filters})},
                   ir::Conv{window, groups, ir::Epilogue{.bias = true}});
  }

  Value attention(int64_t groups, int64_t group_size, int64_t queries, int64_t keys) {
    const auto dense = [](const Shape& shape) { return ir::Attention::View{shape, dense_strides(shape), 0}; };
    const ir::Attention attrs = {.q = dense({groups * group_size, queries, 64}),
                                 .k = dense({groups, 64, keys}),
                                 .v = dense({groups, keys, 64}),
                                 .scale = 1,
                                 .order = {0, 1, 2}};
    const ir::Values operands = {b_.next_input(attrs.q.shape), b_.next_input(attrs.k.shape),
                                 b_.next_input(attrs.v.shape)};
    return b_.emit(Op::kAttention, operands, attrs);
  }

  // Of the step that makes `result`. With tasks of one size, `least_share` of the threads' time must be work.
  void expect_even_pieces(std::string_view why, Value result, double least_share = 0.75,
                          const std::vector<int>& thread_counts = {16, 64}) {
    ir::Program program = b_.program();
    program.outputs = {result};
    for (const Isa isa : supported_isas()) {
      const CpuBackend backend(isa);
      const ir::Program prepared = ir::remove_dead_code(backend.prepare(program, true, every_node));
      for (const int threads : thread_counts) {
        const int64_t tasks = count_tasks(backend, prepared, threads);
        EXPECT_GE(static_cast<double>(tasks) / static_cast<double>(round_up(tasks, threads)), least_share)
            << why << " has " << tasks << " tasks for " << threads << " threads with " << name_of(isa);
      }
    }
  }

  static int64_t count_tasks(const CpuBackend& backend, const ir::Program& program, int threads) {
    const ir::Node& node = program[program.outputs[0]];
    const Kernel kernel = backend.compile(program, node, threads);
    std::vector<ir::Operand> operands;
    for (const Value input : node.inputs) operands.push_back({&program[input].type, nullptr});
    const std::shared_ptr<std::byte> scratch = allocate(kernel.scratch_bytes * threads);
    ThreadPool pool(1);
    return backend.count_tasks(kernel, {node, operands, nullptr, scratch.get(), {pool, threads}}).at(0);
  }

  TestBuilder b_;
};

TEST_F(Splitting, ResNet) {
  expect_even_pieces("the stem", conv(image(224, 3), 64, 7, 2));
  const Value stem = image(112, 64);
  const ir::Pool pool = {ir::Pool::kMax, square_window(b_.shape(stem), 3, 2, 1, 1, 1)};
  expect_even_pieces("the pool", b_.emit(Op::kPool, {stem}, pool));
  for (const int64_t side : {56, 28, 14, 7}) {
    SCOPED_TRACE(join("an image of ", side));
    const int64_t channels = 64 * 56 / side;
    expect_even_pieces("1x1 in", conv(image(side, 4 * channels), channels, 1));
    // Winograd's method leaves so few rows that there are only one to three tiles of sums for each thread.
    expect_even_pieces("3x3", conv(image(side, channels), channels, 3), 0.55);
    expect_even_pieces("3x3 with a stride", conv(image(2 * side, channels), channels, 3, 2));
    expect_even_pieces("1x1 out", conv(image(side, channels), 4 * channels, 1));
  }
}

// Three threads run the pieces that were cut for 64.
TEST(SplittingForManyThreads, ChangesNoBit) {
  for (const int64_t taps : {1, 3}) {
    TestBuilder b;
    const Value x = b.next_input({1, 8, 8, 256 / taps});
    const ir::Conv conv = {square_window(b.shape(x), taps, 1, 1, taps / 2, taps / 2), 1};
    const Value y = b.emit(Op::kConv, {x, b.weights({taps, taps, 256 / taps, 150})}, conv);
    const ir::Program program = std::move(b).finish({y});
    std::vector<Tensor> inputs = Random(1).inputs_for(program);
    // Winograd's method sums this value's tiles directly.
    inputs[0].mutable_values<float>()[0] = 1e9;
    for (const Isa isa : supported_isas()) {
      EXPECT_TRUE(all_close(run_on(isa, 64, program, inputs).outputs[0],
                            run_on(isa, 1, program, inputs).outputs[0], 0));
    }
  }
}

// A block is cut into whole rows of the image, so 64 threads need a large one.
TEST_F(Splitting, MobileNet) {
  const auto block = [&](int64_t side) {
    return conv(conv(conv(image(side, 24), 144, 1), 144, 3, 1, 144), 24, 1);
  };
  expect_even_pieces("a small block", block(28), 0.75, {16});
  for (const int64_t side : {56, 224}) expect_even_pieces("a block", block(side));
  for (const int64_t side : {28, 14, 7})
    expect_even_pieces("depthwise", conv(image(side, 576), 576, 5, 1, 576));
  expect_even_pieces("a large depthwise", conv(image(56, 144), 144, 5, 1, 144));
}

TEST_F(Splitting, Transformer) {
  for (const int64_t tokens : {128, 197, 1024}) {
    SCOPED_TRACE(join(tokens, " tokens"));
    for (const auto& [depth, columns] : {std::pair<int64_t, int64_t>{768, 768}, {768, 3072}, {3072, 768}})
      expect_even_pieces("a product", b_.matmul(b_.next_input({tokens, depth}), weights({depth, columns})));
    expect_even_pieces("attention", attention(12, 1, tokens, tokens));
  }
  const Value hidden = b_.next_input({1024, 768});
  expect_even_pieces("a norm",
                     b_.emit(Op::kLayerNorm, {hidden, weights({768}), weights({768})}, ir::Norm{1e-5F}));
  expect_even_pieces("an activation", b_.unary(Op::kGelu, hidden));
}

TEST_F(Splitting, Decoder) {
  expect_even_pieces("a product", b_.matmul(b_.next_input({1, 2048}), weights({2048, 8192})));
  for (const int64_t queries : {1, 16}) expect_even_pieces("attention", attention(5, 3, queries, 4096));
}

TEST_F(Splitting, Copies) {
  const Value x = image(112, 64);
  expect_even_pieces("a transpose", b_.transpose(x, {0, 3, 1, 2}), 0.75, {16});
  expect_even_pieces("joining channels", b_.concat({x, x}, 3));
  const Value past = b_.next_input({1, 5, 4096, 64});
  expect_even_pieces("joining a cache", b_.concat({past, b_.next_input({1, 5, 1, 64})}, 2));
  expect_even_pieces("padding a cache", b_.pad(past, 2, 0, 1));
}

}  // namespace
}  // namespace hr::cpu
