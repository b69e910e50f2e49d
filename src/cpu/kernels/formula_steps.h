// A formula as the kernel runs it: runs of instructions are joined, and buffers are reused to stay in L1.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu/simd/arrays.h"
#include "ir/attributes.h"

namespace hr::cpu {

struct FormulaStep {
  /// For a superinstruction, this gives the operands and the bounds.
  ir::Formula::Instruction instruction;
  Superinstruction superinstruction;
  /// The number by which later steps read its value, and the buffer that holds it.
  uint8_t value, buffer;
};

std::vector<FormulaStep> steps_of(std::span<const ir::Formula::Instruction> instructions, size_t inputs);

/// All values are floats while a formula runs, so only a cast to bool changes one.
inline bool is_no_op(const ir::Formula::Instruction& step) {
  return step.op == ir::Op::kCast && step.dtype != DType::kBool;
}

}  // namespace hr::cpu
