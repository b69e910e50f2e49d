// Runs a program on the GPU, or on its emulator, against the reference evaluator.
#pragma once

#include "cpu/cpu_backend.h"
#include "cuda/cuda_backend.h"
#include "plan/executor.h"
#include "plan/fold_constants.h"
#include "support.h"

namespace hr::cuda {

inline Device& test_device() {
  setenv("HEADRACE_CUDA_MODULE", EMULATOR, /*overwrite=*/0);
  return Device::named("cuda");
}

class Compiled {
 public:
  explicit Compiled(const ir::Program& program, Placement placement = {}, bool uses_bf16 = false,
                    Ordering::Kind executor = Ordering::kLinear)
      : backend_(test_device(), std::make_unique<cpu::CpuBackend>(cpu::chosen_isa()), std::move(placement),
                 uses_bf16),
        plan_(make_plan(fold_constants(backend_.prepare(program, true, every_node), store_, backend_.host(),
                                       threads_, labels_)
                            .program,
                        backend_, 1, {executor})) {
    ir::verify(plan_.program);
    backend_.load(plan_, labels_);
  }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) {
    std::vector<const void*> addresses;
    for (const Tensor& input : inputs) addresses.push_back(input.address());
    return executor_.run(plan_, backend_, threads_, addresses, labels_);
  }

  std::vector<std::string> kernels() const {
    std::vector<std::string> names;
    for (const Step& step : plan_.steps) names.emplace_back(backend_.name_of(step.kernel));
    return names;
  }
  const Plan& plan() const { return plan_; }
  Executor& executor() { return executor_; }

 private:
  const Threads threads_ = {ThreadPool::shared(), 1};
  const Labels labels_ = [](int32_t origin) { return join("node ", origin); };
  WeightStore store_;
  CudaBackend backend_;
  Plan plan_;
  Executor executor_;
};

/// Also checks that `kernel` ran and nothing ran on the host, and that a replay gives the same bits.
inline void expect_matches(const ir::Program& program, const std::vector<Tensor>& inputs,
                           std::string_view kernel, double tolerance) {
  SCOPED_TRACE(ir::to_text(program));
  const std::vector<Tensor> expected = ir::evaluate(program, program.outputs, inputs);
  Compiled compiled(program);
  EXPECT_THAT(compiled.kernels(), testing::Contains(join("cuda ", kernel)));
  EXPECT_THAT(compiled.kernels(), testing::Each(testing::AnyOf("transfer", testing::StartsWith("cuda "))));
  const std::vector<Tensor> first = compiled.run(inputs);
  const std::vector<Tensor> replayed = compiled.run(inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(all_close(first[i], expected[i], tolerance)) << "output " << i;
    EXPECT_TRUE(all_close(replayed[i], first[i], 0)) << "output " << i;
  }
}

inline void expect_matches(TestBuilder& b, const ir::Values& outputs, std::string_view kernel,
                           double tolerance) {
  const ir::Program program = std::move(b).finish(outputs);
  expect_matches(program, Random(1).inputs_for(program), kernel, tolerance);
}

}  // namespace hr::cuda
