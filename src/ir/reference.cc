#include "ir/reference.h"

#include "base/element.h"
#include "base/fail.h"
#include "base/file.h"
#include "ir/reference_parts.h"

namespace hr::ir {

int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    fail<InputError>("index ", index, " is out of range for an axis of size ", size);
  return index < 0 ? index + size : index;
}

void evaluate(const Node& node, std::span<const Operand> inputs, void* output) {
  HR_ASSERT(node.op != Op::kInput && node.op != Op::kConstant);
  if (node.type.size() == 0) return;
  if (node.op == Op::kIota) {
    const Store<int64_t> write = storer<int64_t>(node.type.dtype);
    for (int64_t i = 0, size = node.type.size(); i < size; ++i) write(output, i, i);
  } else if (node.op <= Op::kFused) {
    reference::elementwise(node, inputs, output);
  } else if (node.op <= Op::kGatherNd || node.op == Op::kPack) {
    reference::movement(node, inputs, output);
  } else if (node.op <= Op::kLayerNorm) {
    reference::reduction(node, inputs, output);
  } else if (node.op == Op::kPool) {
    reference::pool(node, inputs, output);
  } else {
    reference::multiply(node, inputs, output);
  }
}

static Tensor evaluate_node(const Program& program, const Node& node, const std::vector<Tensor>& results) {
  if (node.op == Op::kConstant) {
    const auto& literal = node.get<Literal>();
    if (literal.file != nullptr) literal.file->check_unchanged();
    return literal.tensor;
  }
  std::vector<Operand> operands;
  for (const Value input : node.inputs) operands.push_back({&program[input].type, results[input.id].data()});
  Tensor result = Tensor::empty(node.type.dtype, node.type.shape);
  evaluate(node, operands, result.mutable_data());
  return result;
}

std::vector<Tensor> evaluate(const Program& program, const Values& wanted, std::span<const Tensor> inputs) {
  std::vector<bool> needed(program.size());
  for (const Value value : wanted) needed[value.id] = true;
  for (int32_t id = program.size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const Value input : program.nodes[id].inputs) needed[input.id] = true;
  }
  std::vector<Tensor> results(program.size());
  for (int32_t id = 0; id < program.size(); ++id) {
    if (!needed[id]) continue;
    const Node& node = program.nodes[id];
    results[id] =
        node.op == Op::kInput ? inputs[node.get<InputIndex>().index] : evaluate_node(program, node, results);
  }
  std::vector<Tensor> outputs;
  for (const Value value : wanted) outputs.push_back(results[value.id]);
  return outputs;
}

}  // namespace hr::ir
