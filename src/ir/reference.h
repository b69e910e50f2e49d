// The plain scalar meaning of every operation, for every element type. It folds small constants,
// serves what has no fast kernel, and is the oracle for those that have one.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/program.h"

namespace hr::ir {

struct Operand {
  const Type* type;
  const void* data;
};

/// Throws InputError on an index out of range or an integer division by zero.
void evaluate(const Node& node, std::span<const Operand> inputs, void* output);
/// A test asks this of every operation.
bool has_reference_form(Op op);

/// Evaluates the nodes that `wanted` need.
std::vector<Tensor> evaluate(const Program& program, const Values& wanted,
                             std::span<const Tensor> inputs = {});

// What the fast kernels share with the reference, so that they agree with it.

/// Wraps a negative `index` around. Throws InputError unless it is then below `size`.
int64_t checked_index(int64_t index, int64_t size);
/// kNoise hashes the position of each element with these two words.
std::array<uint32_t, 2> noise_keys(const Random& attrs, const uint32_t* entropy);
inline constexpr uint32_t kNoiseFactors[] = {0x9E3779B1, 0x7FEB352D, 0x846CA68B};
[[noreturn]] void fail_on_zero_divisor();
/// Throws InputError unless the lengths of a kRecurrent are from 0 to `steps`.
void check_lengths(const Operand& lengths, int64_t steps);

}  // namespace hr::ir
