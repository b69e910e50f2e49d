#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <random>

#include "cache/compiled_stage.h"

namespace hr {

/// What makes each run's random numbers differ from those of every other run, model and process.
class RandomSeeds {
 public:
  /// A plan takes it as the operand after its inputs.
  using Seed = std::array<uint32_t, 2>;

  Seed next_for(const CompiledStage& stage) { return {stage.is_random ? counter_.fetch_add(1) : 0, nonce_}; }

 private:
  const uint32_t nonce_ = std::random_device()();
  std::atomic<uint32_t> counter_ = 0;
};

}  // namespace hr
