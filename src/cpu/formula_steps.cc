#include "cpu/formula_steps.h"

#include <algorithm>
#include <bit>

namespace hr::cpu {
namespace {

using ir::Op;
using Instruction = ir::Formula::Instruction;
using Counts = std::array<int, ir::Formula::kMaxInputs + ir::Formula::kMaxInstructions>;

std::span<const uint8_t> operands_of(const FormulaStep& step) {
  const int count = step.chain == Chain::kNone       ? ir::arity(step.instruction.op)
                    : step.chain == Chain::kQuantise ? 2
                                                     : 3;
  return {step.instruction.operands, static_cast<size_t>(count)};
}

// The step for the instructions at the front of `rest`, the first of which makes `value`.
FormulaStep first_step(std::span<const Instruction> rest, uint8_t value, const Counts& uses) {
  const auto is_run = [&](std::initializer_list<Op> ops) {
    for (size_t i = 0; const Op op : ops) {
      if (i >= rest.size() || rest[i].op != op ||
          (i > 0 && (rest[i].operands[0] != value + i - 1 || uses[value + i - 1] != 1)))
        return false;
      ++i;
    }
    return true;
  };
  const auto joined = [&](Chain chain, size_t last, uint8_t third) {
    FormulaStep step = {rest[0], chain, static_cast<uint8_t>(value + last)};
    step.instruction.operands[2] = third, step.instruction.bounds = rest[last].bounds;
    return step;
  };
  if (is_run({Op::kMul, Op::kAdd})) return joined(Chain::kScaleThenShift, 1, rest[1].operands[1]);
  if (is_run({Op::kSub, Op::kMul})) return joined(Chain::kShiftThenScale, 1, rest[1].operands[1]);
  if (is_run({Op::kDiv, Op::kRound, Op::kClamp}) && rest[2].bounds.replaces_nan)
    return joined(Chain::kQuantise, 2, 0);
  if (is_run({Op::kDiv, Op::kRound, Op::kAdd, Op::kClamp}) && rest[3].bounds.replaces_nan)
    return joined(Chain::kQuantiseAround, 3, rest[2].operands[1]);
  return {rest[0], Chain::kNone, value};
}

}  // namespace

std::vector<FormulaStep> steps_of(std::span<const Instruction> instructions, size_t inputs) {
  std::vector<Instruction> plain(instructions.begin(), instructions.end());
  const auto changes_nothing = [&](size_t i) { return keeps_its_value(plain[i]) && i + 1 < plain.size(); };
  Counts uses = {};
  for (size_t i = 0; i < plain.size(); ++i) {
    for (uint8_t& operand : std::span(plain[i].operands, ir::arity(plain[i].op))) {
      if (operand >= inputs && changes_nothing(operand - inputs))
        operand = plain[operand - inputs].operands[0];
      uses[operand] += changes_nothing(i) ? 0 : 1;
    }
  }

  std::vector<FormulaStep> steps;
  Counts buffers = {};
  uint32_t taken = 0;
  for (size_t i = 0; i < plain.size(); ++i) {
    if (changes_nothing(i)) continue;
    FormulaStep& step =
        steps.emplace_back(first_step(std::span(plain).subspan(i), static_cast<uint8_t>(inputs + i), uses));
    for (const uint8_t operand : operands_of(step)) {
      if (--uses[operand] == 0 && operand >= inputs) taken &= ~(1U << buffers[operand]);
    }
    buffers[step.value] = step.buffer = static_cast<uint8_t>(std::countr_one(taken));
    taken |= 1U << step.buffer;
    i = step.value - inputs;
  }
  return steps;
}

}  // namespace hr::cpu
