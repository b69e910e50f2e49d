#include "plan/executor.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "headrace/interrupt.h"

namespace hr {

std::vector<Tensor> Executor::run(const Plan& plan, const Backend& backend, Threads threads,
                                  std::span<const void* const> inputs, const Labels& labels) {
  if (!arena_ || plan.arena_bytes > arena_bytes_) {
    arena_.reset();
    arena_bytes_ = 0;
    arena_ = allocate_pages(plan.arena_bytes);
    arena_bytes_ = plan.arena_bytes;
  }
  const ir::Program& program = plan.program;
  std::vector<Tensor> outputs;
  outputs.reserve(program.outputs.size());
  for (const ir::Value output : program.outputs) {
    outputs.push_back(Tensor::empty(program[output].type.dtype, program[output].type.shape));
  }
  const auto address_of = [&](ir::Value value) -> const void* {
    const Place& place = plan.places[value.id];
    if (place.kind == Place::kArena) return arena_.get() + place.at;
    if (place.kind == Place::kConstant) return program.nodes[place.at].get<ir::Literal>().tensor.data();
    return place.kind == Place::kInput ? inputs[place.at] : outputs[place.at].data();
  };

  for (const Step& step : plan.steps) {
    InterruptScope::poll();
    const ir::Node& node = program[step.value];
    operands_.clear();
    for (const ir::Value input : node.inputs) operands_.push_back({&program[input].type, address_of(input)});
    try {
      backend.launch(step.kernel, {node, operands_, const_cast<void*>(address_of(step.value)),
                                   arena_.get() + plan.scratch_offset, threads});
    } catch (const Error&) {
      rethrow_at(labels(node.origin));
    }
  }
  return outputs;
}

void run_node(const ir::Program& program, const ir::Node& node, std::span<const ir::Operand> inputs,
              void* output, const Backend& backend, Threads threads) {
  const Kernel kernel = backend.compile(program, node, threads.count);
  const std::shared_ptr<std::byte> scratch = allocate(kernel.scratch_bytes * threads.count);
  backend.launch(kernel, {node, inputs, output, scratch.get(), threads});
}

}  // namespace hr
