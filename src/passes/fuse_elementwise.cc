#include <algorithm>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "ir/quantisation.h"
#include "passes/passes.h"

namespace hr::ir {
namespace {

bool is_formula_type(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kBool; }

// Nodes that become one formula, and the values that they read from outside it.
struct Group {
  Values members, inputs;
};

void add_new_inputs(const Node& node, Values& inputs) {
  for (const Value input : node.inputs) {
    if (std::ranges::find(inputs, input) == inputs.end()) inputs.push_back(input);
  }
}

// Grows a group backward from `root`. A value joins once all its readers are inside, so nothing is
// computed twice; and only at the root's size, so that a broadcast does not repeat work either.
Group grow(const Program& program, const std::vector<int32_t>& uses, Value root) {
  Group group = {{root}, {}};
  add_new_inputs(program[root], group.inputs);
  const auto can_join = [&](Value value) {
    const Node& node = program[value];
    if (node.is_constant || !is_formula_type(node.type.dtype) || !fits_formula(program, node) ||
        node.type.size() != program[root].type.size())
      return false;
    int64_t reads = 0;
    for (const Value member : group.members) reads += std::ranges::count(program[member].inputs, value);
    return reads == uses[value.id];
  };
  while (group.members.size() < Formula::kMaxInstructions) {
    const auto next = std::ranges::find_if(group.inputs, can_join);
    if (next == group.inputs.end()) break;
    Values inputs = group.inputs;
    std::erase(inputs, *next);
    add_new_inputs(program[*next], inputs);
    if (inputs.size() > Formula::kMaxInputs) break;
    group.members.push_back(*next);
    group.inputs = std::move(inputs);
  }
  std::ranges::sort(group.members, {}, &Value::id);
  return group;
}

Formula formula_of(const Program& program, const Group& group) {
  Values numbered = group.inputs;
  Formula formula;
  for (const Value member : group.members) {
    const Node& node = program[member];
    Formula::Instruction step = {.op = node.op, .dtype = node.type.dtype};
    if (node.op == Op::kClamp) step.bounds = node.get<Bounds>();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      step.operands[i] = static_cast<uint8_t>(std::ranges::find(numbered, node.inputs[i]) - numbered.begin());
    }
    formula.instructions.push_back(step);
    numbered.push_back(member);
  }
  return formula;
}

}  // namespace

bool fits_formula(const Program& program, const Node& node) {
  if (!is_elementwise(node.op)) return false;
  const DType operands = program[node.inputs.back()].type.dtype;
  if (!is_formula_type(node.type.dtype)) {
    // Only a closing cast can give another type. Bytes that are widened for a product are exact in float32.
    const bool widens_bytes = node.type.dtype == DType::kInt16 && is_byte_integer(operands);
    return node.op == Op::kCast && (is_formula_type(operands) || widens_bytes);
  }
  // A formula turns its inputs into float32 as it reads them, and holds bool as 0 or 1.
  if (node.op == Op::kCast) return node.type.dtype == DType::kFloat32 || operands != DType::kFloat64;
  return operands == DType::kFloat32 || (operands == DType::kBool && traits(node.op).works_on_bool);
}

Program fuse_elementwise(Program program) {
  const std::vector<int32_t> uses = count_uses(program);
  std::vector<bool> absorbed(program.size());
  for (int32_t id = program.size() - 1; id >= 0; --id) {
    Node& root = program.nodes[id];
    if (uses[id] == 0 || absorbed[id] || !fits_formula(program, root)) continue;
    Group group = grow(program, uses, {id});
    if (group.members.size() == 1) continue;
    for (const Value member : group.members) {
      absorbed[member.id] = true;
      root.absorb(program[member]);
    }
    root.attrs = formula_of(program, group);
    root.op = Op::kFused;
    root.inputs = std::move(group.inputs);
  }
  return program;
}

}  // namespace hr::ir
