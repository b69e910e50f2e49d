#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "plan/backend.h"

namespace hr {

/// Describes the source node that an IR node's `origin` stands for.
using Labels = std::function<std::string(int32_t origin)>;

/// Where a value lives during a run.
struct Place {
  enum Kind : uint8_t { kInput, kConstant, kOutput, kArena };
  Kind kind = kArena;
  /// The input's, constant node's or output's index, or an offset into the arena.
  int64_t at = 0;
};

struct Step {
  ir::Value value;
  Kernel kernel;
};

/// How to run one program. It is immutable, so any number of runs can share it.
struct Plan {
  ir::Program program;
  /// For each node.
  std::vector<Place> places;
  /// Reshapes have no step: they share their operand's place.
  std::vector<Step> steps;
  int64_t scratch_offset = 0;
  /// The scratch included.
  int64_t arena_bytes = 0;
  size_t most_operands = 0;
};

/// `program` must have no dead nodes, and no constants in mapped files.
Plan make_plan(ir::Program program, const Backend& backend, int threads);

std::string to_text(const Plan& plan, const Backend& backend);

}  // namespace hr
