#pragma once

#include <atomic>

#include "engine/compiler.h"
#include "lower/host/host_call.h"
#include "plan/executor.h"

namespace hr {

/// What makes each run's random numbers differ.
struct Entropy {
  const uint32_t nonce;
  std::atomic<uint32_t> draws = 0;

  /// The operand that follows a stage's inputs.
  std::array<uint32_t, 2> for_stage(const CompiledStage& stage) { return {stage.draws ? draws++ : 0, nonce}; }
};

/// One run's way through the stages of a model, and the host operators between them.
struct StageRunner {
  Compiler& compiler;
  Executor& executor;
  Entropy& entropy;

  /// From `stage` to the end of its block.
  lower::Data run(StagePointer stage, lower::Data live);

  lower::Data run_host(const lower::Source::Node& node, lower::Data operands);
  std::vector<Tensor> run_plan(const CompiledStage& stage, const lower::Data& inputs, const Tracing& tracing);
};

}  // namespace hr
