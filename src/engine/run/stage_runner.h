#pragma once

#include <vector>

#include "engine/compiler.h"
#include "engine/run/random_seeds.h"
#include "plan/executor.h"

namespace hr {

/// Runs a model that one plan does not cover: its stages one after the other, and the host operators between
/// them. All values are on the host.
class StageRunner {
 public:
  StageRunner(Compiler& compiler, Executor& executor, RandomSeeds& seeds, StringTable& strings)
      : compiler_(compiler),
        context_(compiler.context()),
        executor_(executor),
        seeds_(seeds),
        strings_(strings) {}

  /// From `stage`, whose inputs are `values`, to the end of its block.
  std::vector<Datum> run(StagePointer stage, std::vector<Datum> values);

 private:
  // These two append their results to `values`.
  void run_plan(const CompiledStage& stage, const Tracing& tracing, std::vector<Datum>& values);
  void run_exit(const CompiledStage& stage, const Tracing& tracing, std::vector<Datum>& values);
  std::vector<Datum> run_host_operator(const lower::Source::Node& node, std::vector<Datum> operands);
  std::vector<Datum> run_body(int32_t block, std::vector<Datum> inputs, const std::vector<Datum>& captured);

  Compiler& compiler_;
  const ModelContext& context_;
  Executor& executor_;
  RandomSeeds& seeds_;
  StringTable& strings_;
};

}  // namespace hr
