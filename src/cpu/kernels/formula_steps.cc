#include "cpu/kernels/formula_steps.h"

#include <array>
#include <bit>
#include <initializer_list>

namespace hr::cpu {
namespace {

using Instruction = ir::Formula::Instruction;
// A number for each of a formula's values.
using PerValue = std::array<int, ir::Formula::kMaxInputs + ir::Formula::kMaxInstructions>;

std::span<const uint8_t> operands_of(const FormulaStep& step) {
  size_t count = 3;
  if (step.superinstruction == Superinstruction::kNone) count = ir::arity(step.instruction.op);
  if (step.superinstruction == Superinstruction::kQuantise) count = 2;
  return {step.instruction.operands, count};
}

// The last instruction is always run, since it writes the result.
bool is_skipped(std::span<const Instruction> instructions, size_t index) {
  return is_no_op(instructions[index]) && index + 1 < instructions.size();
}

// Makes the readers of each skipped cast read its operand instead, and counts the readers of each value.
PerValue bypass_casts(std::span<Instruction> instructions, size_t inputs) {
  PerValue readers = {};
  for (size_t i = 0; i < instructions.size(); ++i) {
    for (uint8_t& operand : std::span(instructions[i].operands, ir::arity(instructions[i].op))) {
      if (operand >= inputs && is_skipped(instructions, operand - inputs))
        operand = instructions[operand - inputs].operands[0];
      if (!is_skipped(instructions, i)) ++readers[operand];
    }
  }
  return readers;
}

// The step for the instructions at the front of `rest`, the first of which makes `value`.
FormulaStep first_step(std::span<const Instruction> rest, uint8_t value, const PerValue& readers) {
  using ir::Op;
  // Each of `ops` but the first must be the only reader of the one before it.
  const auto starts_with = [&](std::initializer_list<Op> ops) {
    if (ops.size() > rest.size()) return false;
    for (size_t i = 0; i < ops.size(); ++i) {
      if (rest[i].op != std::data(ops)[i]) return false;
      const size_t previous = value + i - 1;
      if (i > 0 && (rest[i].operands[0] != previous || readers[previous] != 1)) return false;
    }
    return true;
  };
  const auto joined = [&](Superinstruction kind, size_t length, uint8_t third_operand) {
    FormulaStep step = {rest[0], kind, static_cast<uint8_t>(value + length - 1)};
    step.instruction.operands[2] = third_operand;
    step.instruction.bounds = rest[length - 1].bounds;
    return step;
  };
  if (starts_with({Op::kMul, Op::kAdd})) return joined(Superinstruction::kMulAdd, 2, rest[1].operands[1]);
  if (starts_with({Op::kSub, Op::kMul})) return joined(Superinstruction::kSubMul, 2, rest[1].operands[1]);
  if (starts_with({Op::kDiv, Op::kRound, Op::kClamp}) && rest[2].bounds.replaces_nan)
    return joined(Superinstruction::kQuantise, 3, 0);
  if (starts_with({Op::kDiv, Op::kRound, Op::kAdd, Op::kClamp}) && rest[3].bounds.replaces_nan)
    return joined(Superinstruction::kQuantiseWithZeroPoint, 4, rest[2].operands[1]);
  return {rest[0], Superinstruction::kNone, value};
}

}  // namespace

std::vector<FormulaStep> steps_of(std::span<const ir::Formula::Instruction> given, size_t inputs) {
  std::vector<Instruction> instructions(given.begin(), given.end());
  PerValue readers_left = bypass_casts(instructions, inputs);
  PerValue buffer_of = {};
  uint32_t buffers_in_use = 0;
  std::vector<FormulaStep> steps;
  size_t next = 0;
  while (next < instructions.size()) {
    if (is_skipped(instructions, next)) {
      ++next;
      continue;
    }
    const auto value = static_cast<uint8_t>(inputs + next);
    FormulaStep step = first_step(std::span(instructions).subspan(next), value, readers_left);
    for (const uint8_t operand : operands_of(step)) {
      --readers_left[operand];
      if (readers_left[operand] == 0 && operand >= inputs) buffers_in_use &= ~(1U << buffer_of[operand]);
    }
    step.buffer = static_cast<uint8_t>(std::countr_one(buffers_in_use));
    buffers_in_use |= 1U << step.buffer;
    buffer_of[step.value] = step.buffer;
    steps.push_back(step);
    next = step.value - inputs + 1;
  }
  return steps;
}

}  // namespace hr::cpu
