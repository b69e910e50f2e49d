// Element-wise formulas, interpreted block by block: each instruction passes over values that are
// still in L1, so a chain costs one trip to memory.
#include "cpu/blocks.h"
#include "cpu/family.h"
#include "cpu/formula_steps.h"
#include "passes/passes.h"

namespace hr::cpu {
namespace {

using ir::Formula;

struct Params {
  int64_t cost, step_count;
  // Its type can hold whatever the last instruction gets.
  bool fits_result;
  FormulaStep steps[Formula::kMaxInstructions];
  Access inputs[Formula::kMaxInputs];
};

bool fits_result(const Request& request, std::span<const Formula::Instruction> instructions) {
  const DType to = request.node.type.dtype;
  if (!is_integer(to) || size_of(to) > 2) return to == DType::kBFloat16;
  const auto inputs = static_cast<int64_t>(request.node.inputs.size()),
             source = int64_t{instructions.back().operands[0]};
  if (source < inputs)
    return to == DType::kInt16 && is_integer(request.input(source).dtype) &&
           size_of(request.input(source).dtype) == 1;
  const Formula::Instruction& before = instructions[source - inputs];
  return before.op == ir::Op::kClamp && before.bounds.low >= range_of(to).first &&
         before.bounds.high <= range_of(to).second;
}

std::optional<Kernel> compile(const Request& request) {
  const ir::Node& node = request.node;
  std::vector<Formula::Instruction> instructions;
  if (node.op == ir::Op::kFused) {
    instructions = node.get<Formula>().instructions;
  } else if (ir::fits_formula(request.program, node)) {
    const auto last = static_cast<uint8_t>(node.inputs.size() - 1);
    const ir::Bounds bounds = node.op == ir::Op::kClamp ? node.get<ir::Bounds>() : ir::Bounds();
    instructions.push_back({node.op, node.type.dtype, {0, std::min<uint8_t>(1, last), last}, bounds});
  } else {
    return std::nullopt;
  }
  Params p = {};
  p.step_count = std::ranges::copy(steps_of(instructions, node.inputs.size()), p.steps).out - p.steps;
  for (const Formula::Instruction& step : instructions) {
    p.cost += step.op >= ir::Op::kSqrt && step.op <= ir::Op::kHardSwish ? 4 : 1;
  }
  p.fits_result = fits_result(request, instructions);
  uint32_t may_overwrite = 0;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ir::Type& input = request.input(i);
    p.inputs[i] = Access(input.shape, node.type.shape);
    if (size_of(input.dtype) == size_of(node.type.dtype) &&
        (input.dtype == node.type.dtype || input.dtype == DType::kInt32) && input.size() == node.type.size())
      may_overwrite |= 1U << i;
  }
  return kernel_with(p, (std::ssize(node.inputs) + p.step_count) * kBlock * int64_t{sizeof(float)},
                     may_overwrite);
}

void launch(const Job& job) {
  const auto& p = job.params<Params>();
  const int64_t size = job.node.type.size(), inputs = std::ssize(job.inputs);
  const DType dtype = job.node.type.dtype;
  const bool is_float = dtype == DType::kFloat32;
  job.for_ranges(ceil_div(size, kBlock), kBlock * p.cost,
                 [&](int64_t begin, int64_t end, std::byte* scratch) {
                   const auto buffer = [&](int64_t number) {
                     return reinterpret_cast<float*>(scratch) + number * kBlock;
                   };
                   const float* values[Formula::kMaxInputs + Formula::kMaxInstructions] = {};
                   for (int64_t block = begin; block < end; ++block) {
                     const int64_t position = block * kBlock, count = std::min(kBlock, size - position);
                     for (int64_t i = 0; i < inputs; ++i) {
                       const bool is_same_as_before = block > begin && kBlock % p.inputs[i].period == 0;
                       if (!is_same_as_before)
                         values[i] = p.inputs[i].read(job.simd, job.inputs[i], position, count, buffer(i));
                     }
                     const float* result = nullptr;
                     for (int64_t i = 0; i < p.step_count; ++i) {
                       const auto& [step, chain, value, place] = p.steps[i];
                       const float* operands[] = {values[step.operands[0]], values[step.operands[1]],
                                                  values[step.operands[2]]};
                       const bool is_output = is_float && i == p.step_count - 1;
                       float* const target = is_output ? job.out() + position : buffer(inputs + place);
                       const bool changes_nothing = keeps_its_value(step) && !is_output;
                       if (chain != Chain::kNone) {
                         job.simd.chain(chain, step.bounds, operands, count, target);
                       } else if (!changes_nothing) {
                         job.simd.instruction(step, operands, count, target);
                       }
                       values[value] = result = changes_nothing ? operands[0] : target;
                     }
                     std::byte* const target = job.out<std::byte>() + position * size_of(dtype);
                     if (!is_float && !(p.fits_result && job.simd.narrow(result, count, dtype, target)))
                       convert(DType::kFloat32, result, dtype, target, count);
                   }
                 });
}

}  // namespace

const Family kFormula = {"formula", compile, launch};

}  // namespace hr::cpu
