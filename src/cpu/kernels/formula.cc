// Element-wise formulas, interpreted block by block. Each instruction passes over values that are still in
// L1, so a whole chain costs one trip to memory.
#include <algorithm>
#include <span>
#include <vector>

#include "base/element.h"
#include "cpu/kernels/broadcast_reader.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/formula_steps.h"
#include "passes/passes.h"

namespace hr::cpu {
namespace {

using ir::Formula;

struct FormulaParams {
  // Of one element, in floats copied.
  int64_t cost;
  // Every value that the last instruction casts is within the range of the result's type.
  bool is_result_in_range;
  int64_t step_count;
  FormulaStep steps[Formula::kMaxInstructions];
  BroadcastReader inputs[Formula::kMaxInputs];
};

// Empty if the node is neither a formula nor an operation that one could hold.
std::vector<Formula::Instruction> instructions_of(const KernelRequest& request) {
  const ir::Node& node = request.node;
  if (node.op == ir::Op::kFused) return node.get<Formula>().instructions;
  if (!ir::fits_formula(request.program, node)) return {};
  // Operands that the operation lacks repeat its last.
  const auto last = static_cast<uint8_t>(node.inputs.size() - 1);
  const ir::Bounds bounds = node.op == ir::Op::kClamp ? node.get<ir::Bounds>() : ir::Bounds();
  return {Formula::Instruction{node.op, node.type.dtype, {0, std::min<uint8_t>(1, last), last}, bounds}};
}

// Roots and transcendental functions take several times as long as arithmetic.
int64_t cost_of(ir::Op op) {
  const ir::OpTraits& row = ir::traits(op);
  return row.arity == 1 && row.operand_types == ir::OperandTypes::kFloats ? 4 : 1;
}

// Only the types that `from_floats` serves matter.
bool is_result_in_range(const KernelRequest& request, std::span<const Formula::Instruction> instructions) {
  const DType to = request.node.type.dtype;
  if (to == DType::kBFloat16 || to == DType::kFloat16) return true;
  if (!is_integer(to) || size_of(to) > 2) return false;
  const size_t inputs = request.node.inputs.size();
  const size_t source = instructions.back().operands[0];
  if (source < inputs) {
    const DType from = request.input(source).dtype;
    return to == DType::kInt16 && is_integer(from) && size_of(from) == 1;
  }
  const Formula::Instruction& previous = instructions[source - inputs];
  const auto [low, high] = range_of(to);
  return previous.op == ir::Op::kClamp && previous.bounds.low >= low && previous.bounds.high <= high;
}

bool can_overwrite(const ir::Type& input, const ir::Type& result) {
  const bool has_same_layout = size_of(input.dtype) == size_of(result.dtype) && input.size() == result.size();
  return has_same_layout && (input.dtype == result.dtype || input.dtype == DType::kInt32);
}

std::optional<Kernel> compile_formula(const KernelRequest& request) {
  const std::vector<Formula::Instruction> instructions = instructions_of(request);
  if (instructions.empty()) return std::nullopt;
  const ir::Node& node = request.node;
  const std::vector<FormulaStep> steps = steps_of(instructions, node.inputs.size());
  FormulaParams p = {};
  for (const Formula::Instruction& instruction : instructions) p.cost += cost_of(instruction.op);
  p.is_result_in_range = is_result_in_range(request, instructions);
  p.step_count = std::ssize(steps);
  std::ranges::copy(steps, p.steps);
  uint32_t may_overwrite = 0;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    p.inputs[i] = BroadcastReader(request.input(i).shape, node.type.shape);
    if (can_overwrite(request.input(i), node.type)) may_overwrite |= 1U << i;
  }
  // The scratch has a buffer for each input, and then those of the steps.
  const int64_t buffers = std::ssize(node.inputs) + p.step_count;
  return kernel_with(p, buffers * kElementwiseBlock * kFloatBytes, may_overwrite);
}

// Runs a range of blocks on one thread.
class FormulaInterpreter {
 public:
  FormulaInterpreter(const KernelJob& job, std::byte* scratch)
      : job_(job),
        p_(job.params<FormulaParams>()),
        loops_(job.simd.arrays),
        input_count_(std::ssize(job.inputs)),
        buffers_(reinterpret_cast<float*>(scratch)) {}

  void run(int64_t first_block, int64_t end_block) {
    const int64_t size = job_.node.type.size();
    const bool gives_floats = job_.node.type.dtype == DType::kFloat32;
    for (int64_t block = first_block; block < end_block; ++block) {
      const int64_t position = block * kElementwiseBlock;
      const int64_t count = std::min(kElementwiseBlock, size - position);
      read_inputs(position, count, /*is_first_block=*/block == first_block);
      const float* result = run_steps(count, gives_floats ? job_.out() + position : nullptr);
      if (!gives_floats) convert_result(result, position, count);
    }
  }

 private:
  float* buffer(int64_t number) const { return buffers_ + number * kElementwiseBlock; }

  void read_inputs(int64_t position, int64_t count, bool is_first_block) {
    for (int64_t i = 0; i < input_count_; ++i) {
      const bool is_unchanged = !is_first_block && kElementwiseBlock % p_.inputs[i].period() == 0;
      if (!is_unchanged)
        values_[i] = p_.inputs[i].read(job_.simd, job_.inputs[i], position, count, buffer(i));
    }
  }

  // Gives the last step's values. They go to `out` unless that is null.
  const float* run_steps(int64_t count, float* out) {
    for (int64_t i = 0; i < p_.step_count; ++i) {
      const FormulaStep& step = p_.steps[i];
      const Formula::Instruction& instruction = step.instruction;
      const float* const operands[] = {values_[instruction.operands[0]], values_[instruction.operands[1]],
                                       values_[instruction.operands[2]]};
      const bool writes_output = out != nullptr && i == p_.step_count - 1;
      if (is_no_op(instruction) && !writes_output) {
        values_[step.value] = operands[0];
        continue;
      }
      float* const target = writes_output ? out : buffer(input_count_ + step.buffer);
      if (step.superinstruction == Superinstruction::kNone) {
        loops_.instruction(instruction, operands, count, target);
      } else {
        loops_.superinstruction(step.superinstruction, instruction.bounds, operands, count, target);
      }
      values_[step.value] = target;
    }
    return values_[p_.steps[p_.step_count - 1].value];
  }

  void convert_result(const float* result, int64_t position, int64_t count) const {
    const DType dtype = job_.node.type.dtype;
    std::byte* const out = job_.out<std::byte>() + position * size_of(dtype);
    if (p_.is_result_in_range && loops_.from_floats(result, count, dtype, out)) return;
    convert(DType::kFloat32, result, dtype, out, count);
  }

  const KernelJob& job_;
  const FormulaParams& p_;
  const ArrayLoops& loops_;
  const int64_t input_count_;
  float* const buffers_;
  // Where the block's part of each value is.
  const float* values_[Formula::kMaxInputs + Formula::kMaxInstructions] = {};
};

void launch_formula(const KernelJob& job) {
  const int64_t blocks = ceil_div(job.node.type.size(), kElementwiseBlock);
  const int64_t block_cost = kElementwiseBlock * job.params<FormulaParams>().cost;
  job.for_ranges(blocks, block_cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
    FormulaInterpreter(job, scratch).run(begin, end);
  });
}

}  // namespace

const Family kFormula = {"formula", compile_formula, launch_formula};

}  // namespace hr::cpu
