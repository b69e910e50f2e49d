#include <bit>
#include <cfloat>

#include "cpu/harness.h"
#include "passes/passes.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;

const std::vector<float> kAwkward = {0,    -0.0F,   1,        -1,       0.5,       -0.5,    1.5,  2.5,
                                     -2.5, 3.7F,    88.7F,    89,       -80,       8388609, 1e10, -1e10,
                                     1e30, FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN};

// Otherwise the tests of "every target" could pass on the scalar one alone.
TEST(Targets, IncludeThoseOfTheProcessor) {
#if defined(__aarch64__)
  EXPECT_THAT(supported_isas(), testing::Contains(Isa::kNeon));
#else
  EXPECT_EQ(supported_isas().size(),
            1 + (__builtin_cpu_supports("avx2") ? 1 : 0) + (__builtin_cpu_supports("avx512bw") ? 1 : 0));
#endif
}

TEST(Formula, EveryOperationOnAwkwardValues) {
  const auto count = static_cast<int64_t>(kAwkward.size());
  for (const Op op : ir::all_ops()) {
    const bool needs_more = op == Op::kCast || op == Op::kClamp || ir::arity(op) > 2;
    if (!is_elementwise(op) || needs_more || traits(op).operand_types == ir::OperandTypes::kIntegers)
      continue;
    TestBuilder b;
    ir::Values operands = {b.next_input({count})};
    if (ir::arity(op) == 2) operands.push_back(b.next_input({count, 1}));
    const Value y = b.emit(op, operands);
    expect_matches(std::move(b).finish({y}), {Tensor::of(kAwkward), Tensor::of(kAwkward, {count, 1})},
                   "formula", 1e-6);
  }
}

// A thousand values of every exponent and both signs.
TEST(Math, RelativeErrorStaysWithinItsBound) {
  struct Case {
    Op op;
    double bound;
  };
  constexpr Case kCases[] = {{Op::kExp, 3e-7}, {Op::kErf, 6e-7}, {Op::kTanh, 6e-7}, {Op::kSigmoid, 6e-7}};
  std::vector<float> values;
  for (uint32_t bits = 2U << 23; bits < 255U << 23; bits += 8387)
    values.insert(values.end(), {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)});
  const std::vector<Tensor> inputs = {Tensor::of(values)};
  for (const Case& c : kCases) {
    TestBuilder b;
    const Value y = b.unary(c.op, b.next_input(inputs[0].shape()));
    const ir::Program program = std::move(b).finish({y});
    const std::vector<double> expected = numbers_in(ir::evaluate(program, {y}, inputs)[0]);
    for (const Isa isa : supported_isas()) {
      const std::vector<double> actual = numbers_in(run_on(isa, 1, program, inputs).outputs[0]);
      for (size_t i = 0; i < values.size(); ++i) {
        if (actual[i] == expected[i]) continue;
        ASSERT_LE(std::abs(actual[i] - expected[i]), c.bound * std::abs(expected[i]) + 2 * FLT_MIN)
            << join(name_of(isa), " ", name_of(c.op), " of ", values[i]);
      }
    }
  }
}

// Joined instructions and reused buffers change no bit, whichever values are read again later.
TEST(Formula, RandomArithmeticIsExact) {
  Random random(2);
  for (int round = 0; round < 200; ++round) {
    TestBuilder b;
    ir::Values made = {b.next_input({3, 211}), b.next_input({211}),
                       b.cast(b.next_input({3, 211}, DType::kUInt8), DType::kFloat32)};
    Value x = made[0];
    for (int64_t left = random.between(2, 7); left > 0; --left) {
      const auto any = [&] { return made[random.between(0, std::ssize(made) - 1)]; };
      const auto kept = [&](Value value) { return made.emplace_back(value); };
      const int64_t kind = random.between(0, 3);
      if (kind < 2) {
        x = kept(b.binary(kind == 0 ? Op::kMul : Op::kSub, x, any()));
        x = kept(b.binary(kind == 0 ? Op::kAdd : Op::kMul, x, any()));
      } else {
        x = kept(b.unary(Op::kRound, kept(b.div(x, made[1]))));
        x = kept(b.saturate(kind == 2 ? x : b.add(x, any()), -9, 7));
      }
    }
    const ir::Program program = std::move(b).finish({x});
    const std::vector<Tensor> inputs = random.inputs_for(program);
    for (const Isa isa : supported_isas()) {
      EXPECT_TRUE(all_close(run_on(isa, 1, ir::fuse_elementwise(program), inputs).outputs[0],
                            run_on(isa, 1, program, inputs).outputs[0], 0))
          << ir::to_text(program);
    }
  }
}

TEST(Formula, ChainsWithAnyBroadcastAndMixedTypes) {
  Random random(1);
  for (int round = 0; round < 80; ++round) {
    const Shape full = {random.between(1, 4), random.between(1, 9), random.between(1, 70),
                        random.between(1, round % 8 == 0 ? 40 : 5)};
    TestBuilder b;
    const auto operand = [&](DType dtype) {
      Shape shape(full.begin() + random.between(0, 4), full.end());
      for (int64_t& size : shape) size = random.one_in(3) ? 1 : size;
      return b.next_input(shape, dtype);
    };
    const Value x =
        b.mul(b.cast(b.next_input(full, round % 2 == 0 ? DType::kInt64 : DType::kUInt8), DType::kFloat32),
              operand(DType::kFloat32));
    const Value chosen =
        b.select(b.binary(Op::kMin, b.less(x, operand(DType::kFloat32)), operand(DType::kBool)), x,
                 operand(DType::kFloat32));
    const Value y = round % 3 == 0 ? b.cast(b.clamp(chosen, 0, 1), DType::kBool) : b.clamp(chosen, -1, 1);
    const ir::Program program = ir::fuse_elementwise(std::move(b).finish({y}));
    ASSERT_EQ(program[y].op, Op::kFused);
    expect_matches(program, random.inputs_for(program), "formula", 0);
  }
}

}  // namespace
}  // namespace hr::cpu
