// Element-wise formulas, interpreted block by block: each instruction passes over values that are
// still in L1, so a chain costs one trip to memory.
#include "base/element.h"
#include "cpu/family.h"
#include "cpu/walk.h"
#include "passes/passes.h"

namespace hr::cpu {
namespace {

using ir::Formula;

constexpr int64_t kBlock = 512;

// How to read an input at each position of the result.
struct Access {
  Walk walk;
  // The values repeat after this many positions.
  int64_t period;
};

struct Params {
  int64_t cost, instruction_count;
  Formula::Instruction instructions[Formula::kMaxInstructions];
  Access inputs[Formula::kMaxInputs];
};

std::optional<Kernel> compile(const Request& request) {
  const ir::Node& node = request.node;
  Params p = {};
  if (node.op == ir::Op::kFused) {
    const auto& instructions = node.get<Formula>().instructions;
    p.instruction_count = std::ranges::copy(instructions, p.instructions).out - p.instructions;
  } else if (ir::fits_formula(request.program, node)) {
    const auto last = static_cast<uint8_t>(node.inputs.size() - 1);
    const ir::Bounds bounds = node.op == ir::Op::kClamp ? node.get<ir::Bounds>() : ir::Bounds();
    p.instructions[p.instruction_count++] = {
        node.op, node.type.dtype, {0, std::min<uint8_t>(1, last), last}, bounds};
  } else {
    return std::nullopt;
  }
  for (const Formula::Instruction& step : std::span(p.instructions, p.instruction_count)) {
    p.cost += step.op >= ir::Op::kSqrt && step.op <= ir::Op::kHardSwish ? 4 : 1;
  }
  uint32_t may_overwrite = 0;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ir::Type& input = request.input(i);
    const Walk walk(node.type.shape, broadcast_strides(input.shape, node.type.shape));
    p.inputs[i] = {walk, walk.strides[0] == 0 ? walk.size() / walk.sizes[0] : walk.size()};
    if (input.dtype == node.type.dtype && input.size() == node.type.size()) may_overwrite |= 1U << i;
  }
  return kernel_with(p, (std::ssize(node.inputs) + p.instruction_count) * kBlock * int64_t{sizeof(float)},
                     may_overwrite);
}

// `count` values from `position` on, as floats: in place if they lie in a row, and else in `buffer`.
const float* read(const ir::Operand& input, const Access& access, int64_t position, int64_t count,
                  float* buffer) {
  const Walk& walk = access.walk;
  const DType dtype = input.type->dtype;
  int64_t filled = 0;
  for (const int64_t distinct = std::min(count, access.period); filled < distinct;) {
    const int64_t run = std::min(distinct - filled, walk.run() - (position + filled) % walk.run());
    const void* source =
        static_cast<const std::byte*>(input.data) + walk.offset_of(position + filled) * size_of(dtype);
    if (walk.run_stride() == 0) {
      std::fill_n(buffer + filled, run, static_cast<float>(loader<double>(dtype)(source, 0)));
    } else if (dtype != DType::kFloat32) {
      convert(dtype, source, DType::kFloat32, buffer + filled, run);
    } else if (run == count) {
      return static_cast<const float*>(source);
    } else {
      std::memcpy(buffer + filled, source, run * sizeof(float));
    }
    filled += run;
  }
  for (; filled < count; filled *= 2)
    std::memcpy(buffer + filled, buffer, std::min(filled, count - filled) * sizeof(float));
  return buffer;
}

void launch(const Job& job) {
  const auto& p = job.params<Params>();
  const int64_t size = job.node.type.size(), inputs = std::ssize(job.inputs);
  const bool is_float = job.node.type.dtype == DType::kFloat32;
  job.for_ranges(
      ceil_div(size, kBlock), kBlock * p.cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
        const auto buffer = [&](int64_t number) {
          return reinterpret_cast<float*>(scratch) + number * kBlock;
        };
        const float* values[Formula::kMaxInputs + Formula::kMaxInstructions] = {};
        for (int64_t block = begin; block < end; ++block) {
          const int64_t position = block * kBlock, count = std::min(kBlock, size - position);
          for (int64_t i = 0; i < inputs; ++i) {
            const bool is_same_as_before = block > begin && kBlock % p.inputs[i].period == 0;
            if (!is_same_as_before) values[i] = read(job.inputs[i], p.inputs[i], position, count, buffer(i));
          }
          float* result = nullptr;
          for (int64_t i = 0; i < p.instruction_count; ++i) {
            const Formula::Instruction& step = p.instructions[i];
            const float* operands[] = {values[step.operands[0]], values[step.operands[1]],
                                       values[step.operands[2]]};
            result = is_float && i == p.instruction_count - 1 ? job.out() + position : buffer(inputs + i);
            job.simd.instruction(step, operands, count, result);
            values[inputs + i] = result;
          }
          if (!is_float)
            std::transform(result, result + count, job.out<uint8_t>() + position,
                           [](float value) { return value != 0; });
        }
      });
}

}  // namespace

const Family kFormula = {"formula", compile, launch};

}  // namespace hr::cpu
