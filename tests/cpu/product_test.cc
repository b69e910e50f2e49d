#include <set>

#include "cpu/harness.h"
#include "cpu/prepare_winograd.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;

// Each of `depth` additions rounds a partial sum of about sqrt(depth), and the errors add at random.
double dot_tolerance(int64_t depth) { return 3e-7 * static_cast<double>(depth + 8); }

ir::Epilogue random_epilogue(Random& random) {
  constexpr Op kActivations[] = {Op::kCast, Op::kCast,      Op::kCast, Op::kGelu,
                                 Op::kSilu, Op::kHardSwish, Op::kTanh};
  return {random.one_in(2), random.one_in(2), random.one_in(3) ? ir::Bounds{0, 6} : ir::Bounds(),
          kActivations[random.between(0, 6)]};
}

Value with_epilogue(TestBuilder& b, Op op, ir::Values inputs, const ir::Attrs& attrs,
                    const ir::Epilogue& epilogue, const Shape& result) {
  if (epilogue.bias) inputs.push_back(b.next_input({result.back()}));
  if (epilogue.residual) inputs.push_back(b.next_input(result));
  return b.emit(op, std::move(inputs), attrs);
}

void check_matmul(int64_t m, int64_t n, int64_t k, const ir::Epilogue& epilogue) {
  TestBuilder b;
  const Value y = with_epilogue(b, Op::kMatMul, {b.next_input({m, k}), b.weights({k, n})},
                                ir::MatMul{epilogue}, epilogue, {m, n});
  expect_matches(b, y, "product", dot_tolerance(k));
}

TEST(Matmul, MatchesReferenceOnEveryTarget) {
  struct Case {
    std::string_view why;
    int64_t m, n, k;
  };
  constexpr Case kCases[] = {
      {"one row", 1, 200, 64},
      {"one column", 50, 1, 33},
      {"the bias is added once across depth slices", 8, 32, 1025},
      {"the clamp waits for the last slice", 13, 70, 2000},
      {"empty depth leaves only the epilogue", 3, 5, 0},
      {"several blocks of rows", 401, 19, 40},
      {"several blocks of columns", 7, 530, 100},
  };
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.why);
    check_matmul(c.m, c.n, c.k, {true, true, {-1, 5}, Op::kCast});
  }
}

TEST(Matmul, EveryTileShape) {
  Random random(2);
  for (int64_t m = 1; m <= 7; ++m) {
    for (const int64_t n : {1, 3, 8, 9, 16, 17, 31, 32, 40, 48, 57, 64, 65})
      check_matmul(m, n, random.between(1, 11), random_epilogue(random));
  }
}

TEST(Matmul, BatchesWithASecondFactorThatIsPackedAtRunTime) {
  for (const Axes& order : {Axes{0, 1, 2, 3}, {0, 2, 1, 3}, {0, 2, 3, 1}, {3, 2, 1, 0}}) {
    TestBuilder b;
    const Value left = b.next_input({2, 3, 11, 19});
    const Value right = b.next_input(permute({2, 3, 19, 21}, inverse(order)));
    expect_matches(b, b.matmul(left, b.transpose(right, order)), "product", dot_tolerance(19));
  }
}

struct ConvCase {
  std::string_view why;
  Shape x;
  int64_t filters, groups, taps, stride, dilation, before, after;
};

int64_t winograd_tile_of(const ir::Node& conv, int64_t channels) {
  return choose_winograd_tile(conv,
                              {.channels = channels, .are_shapes_final = true, .are_weights_constant = true});
}

void check_conv(const ConvCase& c, const ir::Epilogue& epilogue) {
  SCOPED_TRACE(c.why);
  TestBuilder b;
  const ir::Conv conv = {square_window(c.x, c.taps, c.stride, c.dilation, c.before, c.after), c.groups,
                         epilogue};
  const Shape result = result_of(conv.window, c.x[0], c.filters);
  Shape w = conv.window.taps;
  w.insert(w.end(), {c.x.back() / c.groups, c.filters});
  const bool is_depthwise = c.groups > 1 && c.groups == c.filters && c.groups == c.x.back();
  const Value y = with_epilogue(b, Op::kConv, {b.next_input(c.x), b.weights(w)}, conv, epilogue, result);
  const double tolerance = dot_tolerance(product(w) / c.filters);
  if (winograd_tile_of(b.node(y), c.x.back()) > 0) {
    expect_matches(b, y, "winograd", 3 * tolerance);
  } else {
    expect_matches(b, y, is_depthwise ? "depthwise" : "product", tolerance);
  }
}

TEST(Conv, MatchesReferenceOnEveryTarget) {
  const ConvCase cases[] = {
      {"a first layer reads rows of taps as one run", {2, 23, 21, 3}, 20, 1, 7, 2, 1, 3, 3},
      {"pointwise", {2, 9, 7, 35}, 17, 1, 1, 1, 1, 0, 0},
      {"pointwise with a stride", {1, 9, 7, 35}, 17, 1, 1, 2, 1, 0, 0},
      {"pointwise with padding", {1, 4, 3, 20}, 5, 1, 1, 1, 1, 1, 0},
      {"slices of several taps", {1, 9, 8, 40}, 33, 1, 3, 2, 1, 1, 1},
      {"taps of several slices", {1, 4, 3, 450}, 9, 1, 3, 1, 1, 1, 1},
      {"one window as large as the input", {3, 4, 4, 5}, 6, 1, 4, 1, 1, 0, 0},
      {"groups", {2, 7, 6, 12}, 27, 3, 3, 1, 2, 2, 1},
      {"a channel multiplier", {1, 6, 6, 4}, 8, 4, 3, 1, 1, 1, 1},
      {"padding wider than the window", {1, 3, 3, 17}, 4, 1, 2, 1, 1, 4, 3},
      {"one spatial axis", {2, 301, 5}, 7, 1, 5, 3, 1, 2, 2},
      {"three spatial axes", {1, 5, 6, 7, 4}, 9, 1, 3, 2, 1, 1, 1},
      {"depthwise over many rows", {2, 40, 37, 27}, 27, 27, 3, 1, 1, 1, 1},
      {"depthwise in three axes", {1, 4, 5, 9, 10}, 10, 10, 3, 1, 1, 1, 1},
  };
  for (const ConvCase& c : cases) check_conv(c, {true, true, {0, 6}, Op::kCast});
}

TEST(Conv, SkippedPixelsTakeNoMemory) {
  constexpr int64_t kFar = 1 << 30;
  const Shape x = {1, 3, 3, 2};
  const ConvCase cases[] = {{"depthwise with a huge stride", x, 2, 2, 2, kFar, 1, 0, 0},
                            {"depthwise with a huge dilation", x, 2, 2, 2, 1, kFar, kFar, 0},
                            {"few channels with huge padding", x, 2, 1, 2, kFar, 1, kFar, kFar}};
  for (const ConvCase& c : cases) {
    SCOPED_TRACE(c.why);
    TestBuilder b;
    const ir::Conv conv = {square_window(c.x, c.taps, c.stride, c.dilation, c.before, c.after), c.groups};
    const ir::Values operands = {b.next_input(c.x),
                                 b.weights({c.taps, c.taps, c.x.back() / c.groups, c.filters})};
    expect_matches(b, b.emit(Op::kConv, operands, conv), "product", dot_tolerance(8));
  }
}

TEST(Conv, RandomShapes) {
  Random random(3);
  for (int round = 0; round < rounds_of(250); ++round) {
    const bool is_depthwise = round % 2 == 0;
    const int64_t groups = is_depthwise ? random.between(2, 37) : random.between(1, 2);
    const int64_t taps = random.between(1, 7);
    const int64_t dilation = random.one_in(5) ? 2 : 1;
    const int64_t least = (taps - 1) * dilation + 1;
    const Shape x = {random.between(1, 2), least + random.between(0, 3), least + random.between(0, 18),
                     groups * (is_depthwise ? 1 : random.between(1, 20))};
    check_conv({"random", x, groups * (is_depthwise ? 1 : random.between(1, 20)), groups, taps,
                random.between(1, 3), dilation, random.between(0, 3), random.between(0, 3)},
               random_epilogue(random));
  }
}

TEST(Conv, NarrowGroups) {
  Random random(4);
  for (int round = 0; round < rounds_of(60); ++round) {
    const int64_t group_size = int64_t{1} << random.between(1, 4);
    const int64_t groups = random.between(2, 11);
    const Shape x = {random.between(1, 2), random.between(3, 9), random.between(3, 31), groups * group_size};
    const ir::Window window =
        square_window(x, 3, random.between(1, 2), 1, random.between(0, 2), random.between(0, 2));
    const ir::Conv conv = {window, groups, random_epilogue(random)};
    TestBuilder b;
    const Value y = with_epilogue(b, Op::kConv, {b.next_input(x), b.weights({3, 3, group_size, x[3]})}, conv,
                                  conv.epilogue, result_of(window, x[0], x[3]));
    const ir::Program program = std::move(b).finish({y});
    const std::vector<Tensor> inputs = random.inputs_for(program);
    const Tensor expected = ir::evaluate(program, program.outputs, inputs)[0];
    for (const Isa isa : supported_isas()) {
      SCOPED_TRACE(join(name_of(isa), "\n", ir::to_text(program)));
      const Outcome outcome = run_on(isa, 3, program, inputs);
      EXPECT_EQ(outcome.kernels.back(), group_size <= simd_for(isa)->windows.lanes ? "grouped" : "product");
      EXPECT_TRUE(all_close(outcome.outputs[0], expected, dot_tolerance(9 * group_size)));
    }
  }
}

// Within three times the bound of a direct sum, with both sizes of tile and every kind of border.
TEST(Conv, WinogradsErrorIsBounded) {
  Random random(5);
  std::set<int64_t> tiles;
  for (int round = 0; round < rounds_of(16); ++round) {
    const int64_t side = round % 2 == 0 ? 7 : 19;
    const ConvCase c = {.why = "random",
                        .x = {random.between(1, 2), side + random.between(0, 3), side + random.between(0, 3),
                              random.between(48, 70)},
                        .filters = random.between(48, 70),
                        .groups = 1,
                        .taps = 3,
                        .stride = 1,
                        .dilation = 1,
                        .before = random.between(0, 2),
                        .after = random.between(0, 2)};
    check_conv(c, random_epilogue(random));
    TestBuilder b;
    const Value y = b.emit(Op::kConv, {b.next_input(c.x), b.weights({3, 3, c.x.back(), c.filters})},
                           ir::Conv{square_window(c.x, 3, 1, 1, c.before, c.after)});
    tiles.insert(winograd_tile_of(b.node(y), c.x.back()));
  }
  EXPECT_THAT(tiles, testing::IsSupersetOf({2, 4}));
}

TEST(Pool, RandomShapesWithANaN) {
  constexpr ir::Pool::Kind kKinds[] = {ir::Pool::kMax, ir::Pool::kSum, ir::Pool::kMean};
  Random random(4);
  for (int round = 0; round < 120; ++round) {
    const int64_t taps = random.between(1, 4);
    const int64_t rank = random.between(1, 3);
    Shape x = {random.between(1, 2)};
    for (int axis = 0; axis < rank; ++axis) x.push_back(taps + random.between(0, 24 / rank));
    x.push_back(random.between(1, 35));
    TestBuilder b;
    const ir::Pool pool = {kKinds[round % 3], square_window(x, taps, random.between(1, 3), 1, taps / 2,
                                                            random.between(0, taps - 1))};
    const Value y = b.emit(Op::kPool, {b.next_input(x)}, pool);
    Tensor input = random.normal(x);
    input.mutable_values<float>()[random.between(0, input.size() - 1)] = NAN;
    expect_matches(std::move(b).finish({y}), {input}, "pool", 1e-5);
  }
}

TEST(Pool, AWindowWhoseTableCannotExistIsRefused) {
  TestBuilder b;
  const Shape x = {1, 3, 3, 2};
  const ir::Pool pool = {ir::Pool::kMax, square_window(x, 1 << 24, 1, 1, 1 << 23, 1 << 23)};
  const Value y = b.emit(Op::kPool, {b.next_input(x)}, pool);
  EXPECT_THAT([&] { CpuBackend(Isa::kScalar).compile(b.program(), b.node(y), 1); },
              throws<ShapeError>("working memory"));
}

TEST(Product, SumsOfBytesAreExact) {
  for (const int64_t depth : {1, 6, 1301}) {
    TestBuilder b;
    const Value a = b.cast(b.clamp(b.mul(b.next_input({13, depth}), 200), 0, 255), DType::kUInt8);
    const Value w = b.cast(b.clamp(b.mul(b.weights({depth, 75}), 200), -128, 127), DType::kInt8);
    expect_matches(b, b.emit(Op::kMatMul, {a, w}, ir::MatMul()), "product", 0);
  }
}

TEST(Product, SumsOfInt16AreExact) {
  for (const int64_t depth : {1, 6, 1301}) {
    TestBuilder b;
    const auto as_int16 = [&](ir::Value x) { return b.cast(b.mul(x, 64), DType::kInt16); };
    const ir::Value a = as_int16(b.next_input({13, depth}));
    expect_matches(b, b.matmul(a, as_int16(b.weights({depth, 75}))), "product", 0);
  }
}

}  // namespace
}  // namespace hr::cpu
