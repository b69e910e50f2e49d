#include <algorithm>
#include <iterator>
#include <map>
#include <vector>

#include "base/fail.h"
#include "base/file.h"
#include "ir/reference.h"
#include "ir/reference/forms.h"

namespace hr::ir {

int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    fail<InputError>("index ", index, " is out of range for an axis of size ", size);
  return index < 0 ? index + size : index;
}

void fail_on_zero_divisor() { fail<InputError>("an integer was divided by zero"); }

static reference::Form form_of(Op op) {
  using namespace reference;
  for (const auto group : {elementwise_form, movement_form, reduction_form, product_form, quantisation_form,
                           sampling_form, generator_form, attention_form, cached_attention_form,
                           recurrent_form, fourier_form, training_form, block_form, tabular_form}) {
    if (const Form form = group(op)) return form;
  }
  return nullptr;
}

bool has_reference_form(Op op) { return form_of(op) != nullptr; }

void evaluate(const Node& node, std::span<const Operand> inputs, void* output) {
  const reference::Form form = form_of(node.op);
  HR_ASSERT(form != nullptr);
  if (node.type.size() > 0) form(node, inputs, output);
}

using Results = std::map<int32_t, Tensor>;

static Tensor evaluate_node(const Program& program, const Node& node, const Results& results,
                            std::span<const Tensor> inputs) {
  if (node.op == Op::kInput) return inputs[node.get<InputIndex>().index];
  if (node.op == Op::kConstant) {
    const auto& literal = node.get<Literal>();
    if (literal.file != nullptr) literal.file->check_unchanged();
    return literal.tensor;
  }
  std::vector<Operand> operands;
  for (const Value input : node.inputs)
    operands.push_back({&program[input].type, results.at(input.id).data()});
  Tensor result = Tensor::empty(node.type.dtype, node.type.shape);
  evaluate(node, operands, result.mutable_data());
  return result;
}

// It visits only what is needed, because passes ask for many small constants of a large program.
std::vector<Tensor> evaluate(const Program& program, const Values& wanted, std::span<const Tensor> inputs) {
  Results results;
  Values pending = wanted;
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    const bool is_new = results.try_emplace(value.id).second;
    if (is_new) std::ranges::copy(program[value].inputs, std::back_inserter(pending));
  }
  // The map is ordered by id, so operands come before their readers.
  for (auto& [id, result] : results) result = evaluate_node(program, program.nodes[id], results, inputs);
  std::vector<Tensor> outputs;
  for (const Value value : wanted) outputs.push_back(results.at(value.id));
  return outputs;
}

}  // namespace hr::ir
