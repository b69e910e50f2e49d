// Runs a program on every target that this processor has, against the reference evaluator.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "cpu/cpu_backend.h"
#include "passes/passes.h"
#include "plan/executor.h"
#include "plan/fold_constants.h"
#include "support.h"

namespace hr::cpu {

/// A copy that ends at an unreadable page, so that a kernel which reads past its operand crashes.
inline Tensor before_guard_page(const Tensor& tensor) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t size = round_up(static_cast<int64_t>(tensor.byte_size()), page);
  auto* start = static_cast<std::byte*>(
      mmap(nullptr, size + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + size, page, PROT_NONE);
  std::byte* data = start + size - tensor.byte_size();
  std::memcpy(data, tensor.data(), tensor.byte_size());
  return Tensor::view(tensor.dtype(), tensor.shape(), data,
                      std::shared_ptr<void>(start, [=](void*) { munmap(start, size + page); }));
}

struct Outcome {
  std::vector<Tensor> outputs;
  std::vector<std::string> kernels;
};

inline Outcome run_on(Isa isa, int threads, const ir::Program& program, const std::vector<Tensor>& inputs) {
  static ThreadPool pool(3);
  const ThreadPool::Caller caller(pool);
  const CpuBackend backend(isa);
  const Labels labels = [](int32_t) { return "the node"; };
  WeightStore store;
  const Plan plan = make_plan(
      fold_constants(backend.prepare(program, true, every_node), store, backend, {pool, threads}, labels)
          .program,
      backend, threads);
  ir::verify(plan.program);
  std::vector<Tensor> guarded;
  std::vector<const void*> addresses;
  for (const Tensor& input : inputs)
    addresses.push_back(guarded.emplace_back(before_guard_page(input)).data());
  Outcome outcome = {Executor().run(plan, backend, {pool, threads}, addresses, labels), {}};
  for (const Step& step : plan.steps) outcome.kernels.emplace_back(backend.name_of(step.kernel));
  return outcome;
}

/// Also checks that `kernel` is what ran last, and that the number of threads changes no bit.
inline void expect_matches(const ir::Program& program, const std::vector<Tensor>& inputs,
                           std::string_view kernel, double tolerance) {
  const Tensor expected = ir::evaluate(program, program.outputs, inputs)[0];
  for (const Isa isa : supported_isas()) {
    SCOPED_TRACE(join(name_of(isa), "\n", ir::to_text(program)));
    const Outcome alone = run_on(isa, 1, program, inputs);
    const Outcome shared = run_on(isa, 3, program, inputs);
    EXPECT_EQ(alone.kernels.back(), kernel);
    EXPECT_TRUE(all_close(alone.outputs[0], expected, tolerance));
    EXPECT_TRUE(all_close(shared.outputs[0], alone.outputs[0], 0));
  }
}

inline void expect_matches(TestBuilder& b, ir::Value output, std::string_view kernel, double tolerance) {
  const ir::Program program = std::move(b).finish({output});
  expect_matches(program, Random(1).inputs_for(program), kernel, tolerance);
}

/// The same after the standard passes, which must have kept the program's meaning.
inline void expect_fused_matches(TestBuilder& b, ir::Value output, std::string_view kernel,
                                 double tolerance) {
  const ir::Program given = std::move(b).finish({output});
  const ir::Program fused = ir::run_passes(given, ir::standard_passes());
  const std::vector<Tensor> inputs = Random(1).inputs_for(given);
  EXPECT_TRUE(all_close(ir::evaluate(fused, fused.outputs, inputs)[0],
                        ir::evaluate(given, given.outputs, inputs)[0], tolerance));
  expect_matches(fused, inputs, kernel, tolerance);
}

}  // namespace hr::cpu
