#include "plan/executor.h"

#include <algorithm>

#include "base/counters.h"
#include "base/fail.h"
#include "base/memory.h"
#include "headrace/interrupt.h"

namespace hr {

void Executor::use_arena(std::span<std::byte> memory) {
  const auto skip = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory.data()) % kAlignment);
  arena_ = {memory.data() + skip, [](std::byte*) {}};
  arena_bytes_ = std::max<int64_t>(std::ssize(memory) - skip, 0);
  is_borrowed_ = true;
}

void Executor::reserve(const Plan& plan) {
  operands_.reserve(plan.most_operands);
  if (plan.loaded) (device_ ? device_ : device_ = plan.loaded->make_runner())->reserve(plan);
  if (arena_ && plan.arena.bytes <= arena_bytes_) return;
  if (is_borrowed_)
    fail<InputError>("these shapes need an arena of ", plan.arena.bytes + kAlignment,
                     " bytes, which is more than was given; load the model with a larger one");
  arena_.reset();
  arena_bytes_ = 0;
  arena_ = allocate_pages(plan.arena.bytes);
  arena_bytes_ = plan.arena.bytes;
}

void Executor::touch_arena() { std::fill_n(arena_.get(), arena_bytes_, std::byte{}); }

std::vector<Tensor> Executor::run(const Plan& plan, const Backend& backend, Threads threads,
                                  std::span<const void* const> inputs, const Labels& labels,
                                  const Tracing& tracing) {
  std::vector<Tensor> outputs;
  std::vector<void*> addresses;
  for (const ir::Value output : plan.program.outputs) {
    const ir::Type& type = plan.program[output].type;
    addresses.push_back(outputs.emplace_back(Tensor::empty(type.dtype, type.shape)).mutable_data());
  }
  run_into(plan, backend, threads, {inputs, addresses}, labels, tracing);
  return outputs;
}

void Executor::run_into(const Plan& plan, const Backend& backend, Threads threads, const Addresses& addresses,
                        const Labels& labels, const Tracing& tracing) {
  reserve(plan);
  const ir::Program& program = plan.program;
  const auto address_of = [&](ir::Value value) -> const void* {
    const Place& place = plan.places[value.id];
    if (place.kind == Place::kArena) return arena_.get() + place.at;
    if (place.kind == Place::kConstant) return program.nodes[place.at].get<ir::Literal>().tensor.data();
    return place.kind == Place::kInput ? addresses.inputs[place.at] : addresses.outputs[place.at];
  };

  const auto run_step = [&](const Step& step) {
    if (is_interruptible_) InterruptScope::poll();
    const ir::Node& node = program[step.value];
    operands_.clear();
    for (const ir::Value input : node.inputs) operands_.push_back({&program[input].type, address_of(input)});
    try {
      backend.launch(step.kernel, {node, operands_, const_cast<void*>(address_of(step.value)),
                                   arena_.get() + plan.arena.scratch_offset, threads});
    } catch (const Error&) {
      rethrow_at(labels(node.origin));
    }
  };
  if (!tracing.is_on && !plan.loaded && !after_each_step)
    return void(std::ranges::for_each(plan.steps, run_step));

  const std::unique_ptr<trace::KernelLabel, void (*)(trace::KernelLabel*)> label(
      &trace::current_kernel, [](trace::KernelLabel* left) { *left = {}; });
  // Gives the end, so that one reading of the clock can end a step and start the next.
  const auto record_step = [&](size_t index, trace::Time start) {
    trace::Event event = tracing.event(static_cast<int32_t>(index));
    *label = {tracing.plan, event.index, event.start = start};
    const trace::CounterSpan counted(*label);
    run_step(plan.steps[index]);
    event.end = trace::now();
    return trace::record(event), event.end;
  };
  if (plan.loaded) {
    const auto run_on_host = [&](size_t index) {
      tracing.is_on ? void(record_step(index, trace::now())) : run_step(plan.steps[index]);
    };
    return device_->run(
        {plan, std::cref(address_of), std::cref(run_on_host), labels, tracing, addresses.has_device_tensors});
  }
  trace::Time time = trace::now();
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    tracing.is_on ? void(time = record_step(index, time)) : run_step(plan.steps[index]);
    if (after_each_step) after_each_step(program[plan.steps[index].value], operands_), time = trace::now();
  }
}

void run_node(const ir::Program& program, const ir::Node& node, std::span<const ir::Operand> inputs,
              void* output, const Backend& backend, Threads threads) {
  const Kernel kernel = backend.compile(program, node, threads.count);
  const std::shared_ptr<std::byte> scratch = allocate(kernel.scratch_bytes * threads.count);
  backend.launch(kernel, {node, inputs, output, scratch.get(), threads});
}

}  // namespace hr
