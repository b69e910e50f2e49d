// Placement, transfers, and the order of work between the host and the device.
#include "cuda/harness.h"
#include "headrace/interrupt.h"
#include "headrace/stream.h"

namespace hr::cuda {
namespace {

using ir::Op;
using ir::Value;
using testing::ElementsAre;

TEST(CudaPlans, WhatTheGpuLacksRunsOnTheHostBetweenTwoTransfers) {
  TestBuilder b;
  const Value x = b.unary(Op::kNeg, b.next_input({4, 30}));
  const Value best = b.emit(Op::kTopK, {b.reshape(x, {2, 60})}, ir::TopK{1, 3, false});
  const Value picked = b.emit(Op::kGatherElements, {b.reshape(x, {2, 60}), best}, ir::AlongAxis{1});
  const ir::Program program = std::move(b).finish({picked});
  Compiled compiled(program);
  EXPECT_THAT(compiled.kernels(), ElementsAre("transfer", "cuda formula", "transfer", "reference", "transfer",
                                              "cuda gather", "transfer"));
  for (uint32_t seed = 0; seed < 3; ++seed) {
    const std::vector<Tensor> inputs = Random(seed).inputs_for(program);
    EXPECT_TRUE(all_close(compiled.run(inputs)[0], ir::evaluate(program, program.outputs, inputs)[0], 0));
  }
}

TEST(CudaPlans, APlanThatMustNotStopHalfwayIsNotInterrupted) {
  TestBuilder b;
  const Value y = b.unary(Op::kNeg, b.next_input({4}));
  const ir::Program program = std::move(b).finish({y});
  const std::vector<Tensor> inputs = Random(1).inputs_for(program);
  Compiled compiled(program);
  const InterruptScope scope([] { throw std::runtime_error("interrupted"); });
  EXPECT_THROW(compiled.run(inputs), std::runtime_error);
  compiled.executor().ignore_interruptions();
  EXPECT_NO_THROW(compiled.run(inputs));
}

TEST(CudaPlans, AnyPlacementOfARandomGraphGivesTheSameResults) {
  for (uint32_t seed = 0; seed < 90; ++seed) {
    Random random(seed);
    TestBuilder b;
    ir::Values values = {b.next_input({12, 12}), b.next_input({12, 12}), b.weights({12, 12})};
    const auto any = [&] { return values[random.between(0, std::ssize(values) - 1)]; };
    Placement placement;
    for (int32_t origin = 0; origin < 16; ++origin) {
      b.set_origin(origin);
      placement.on_device[origin] = !random.one_in(3);
      const Value x = any();
      const Value y = any();
      switch (random.between(0, 3)) {
        case 0: values.push_back(b.unary(Op::kTanh, b.matmul(x, y))); break;
        case 1: values.push_back(b.transpose(x, {1, 0})); break;
        case 2: values.push_back(b.reshape(b.unary(Op::kNeg, b.reshape(x, {144})), {12, 12})); break;
        default: values.push_back(b.sub(x, y));
      }
    }
    const ir::Program program = std::move(b).finish({values.back(), any(), any(), values.back()});
    Compiled compiled(program, placement, false, static_cast<Ordering::Kind>(seed % 3));
    for (int run = 0; run < 3; ++run) {
      const std::vector<Tensor> inputs = random.inputs_for(program);
      const std::vector<Tensor> got = compiled.run(inputs);
      const std::vector<Tensor> expected = ir::evaluate(program, program.outputs, inputs);
      for (size_t i = 0; i < got.size(); ++i)
        ASSERT_TRUE(all_close(got[i], expected[i], 1e-3)) << "seed " << seed;
    }
  }
}

TEST(CudaPlans, OnlyTheParallelExecutorLetsTheHostWorkBesideTheDevice) {
  TestBuilder b;
  const Value x = b.next_input({8, 8});
  const Value there = b.unary(Op::kSin, x);
  b.set_origin(1);
  const Value here = b.unary(Op::kCos, x);
  const ir::Program program = std::move(b).finish({there, here});
  const std::vector<Tensor> inputs = Random(1).inputs_for(program);
  const auto steps_of = [&](Ordering::Kind executor) {
    Compiled compiled(program, {true, {{1, false}}}, false, executor);
    for (int run = 0; run < 2; ++run)
      EXPECT_TRUE(
          all_close(compiled.run(inputs)[1], ir::evaluate(program, program.outputs, inputs)[1], 1e-6));
    std::vector<std::string> steps = compiled.kernels();
    for (size_t i = 0; i < steps.size(); ++i)
      steps[i].insert(0, compiled.plan().steps[i].waits_for_device ? "wait, " : "");
    return std::vector(steps.begin() + 2, steps.end() - 2);
  };
  EXPECT_THAT(steps_of(Ordering::kDataflow), ElementsAre("cuda formula", "wait, formula"));
  EXPECT_THAT(steps_of(Ordering::kParallel), ElementsAre("wait, cuda formula", "formula"));
}

TEST(CudaPlans, AllRunsOnAStreamShareItsQueue) {
  TestBuilder b;
  const Value y = b.unary(Op::kNeg, b.next_input({1}));
  const ir::Program program = std::move(b).finish({y});
  Compiled first(program), second(program);
  const auto queue_after_a_run = [&](const Stream& stream, Compiled& compiled) {
    DeviceQueues found;
    stream.enqueue([&] {
      EXPECT_THAT(numbers_in(compiled.run({Tensor::of<float>({2})})[0]), ElementsAre(-2));
      found = *queues_of_stream;
    });
    stream.synchronize();
    return found;
  };
  const Stream stream;
  const Stream other;
  const DeviceQueues own = queue_after_a_run(stream, first);
  EXPECT_EQ(own.size(), 1);
  EXPECT_EQ(queue_after_a_run(stream, second), own);
  EXPECT_NE(queue_after_a_run(other, first), own);
}

TEST(CudaPlans, BadDataNamesItsNodeAndCostsOnlyThatRun) {
  TestBuilder b;
  const Value numbers = b.next_input({2}, DType::kInt64);
  b.set_origin(4);
  const Value picked = b.gather(b.constant(Tensor::of<int64_t>({10, 20, 30})), numbers, 0);
  b.set_origin(7);
  const ir::Value quotient = b.div(picked, numbers);
  Compiled compiled(std::move(b).finish({quotient}));
  const auto run = [&](int64_t second) { return compiled.run({Tensor::of<int64_t>({1, second})})[0]; };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT([&] { run(int64_t{1} << 32); },
                throws<InputError>("node 4: index 4294967296 is out of range for an axis of size 3"));
    EXPECT_THAT([&] { run(0); }, throws<InputError>("node 7: an integer was divided by zero"));
    EXPECT_THAT(numbers_in(run(2)), ElementsAre(20, 15));
    EXPECT_THAT(numbers_in(run(-1)), ElementsAre(20, -30));
  }
}

TEST(CudaPlans, OtherSizesUseTheSameMachineCode) {
  const auto binaries_for = [](int64_t length) {
    TestBuilder b;
    const Value x = b.add(b.next_input({3, length, 8}), b.weights({8}));
    const ir::Value y = b.emit(Op::kSoftmax, {x}, ir::Softmax{});
    return Compiled(std::move(b).finish({y})).plan().device_code.binaries;
  };
  EXPECT_EQ(binaries_for(5).size(), 2);
  EXPECT_EQ(binaries_for(5), binaries_for(1234));
}

TEST(CudaTensors, CannotBeReadUntilTheyAreBroughtBack) {
  test_device();
  const Tensor given = Random(1).normal({3, 4}), there = given.to("cuda");
  EXPECT_EQ(there.device(), "cuda");
  EXPECT_THAT([&] { there.values<float>(); }, throws<InputError>("this tensor is on \"cuda\""));
  EXPECT_NE(there.clone().address(), there.address());
  EXPECT_TRUE(all_close(there.clone().reshaped({12}).to("cpu"), given.reshaped({12}), 0));
}

}  // namespace
}  // namespace hr::cuda
