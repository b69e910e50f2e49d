// A formula as the kernel runs it: with chains joined, and with few buffers so that all stay in L1.
#pragma once

#include <span>
#include <vector>

#include "cpu/simd.h"

namespace hr::cpu {

struct FormulaStep {
  /// For a chain, this gives the operands and the bounds.
  ir::Formula::Instruction instruction;
  Chain chain;
  /// The number by which later steps read its value, and the buffer that holds it.
  uint8_t value, buffer;
};

std::vector<FormulaStep> steps_of(std::span<const ir::Formula::Instruction> instructions, size_t inputs);

/// Values are all floats already, so readers of most casts can read the cast's operand.
inline bool keeps_its_value(const ir::Formula::Instruction& step) {
  return step.op == ir::Op::kCast && step.dtype != DType::kBool;
}

}  // namespace hr::cpu
