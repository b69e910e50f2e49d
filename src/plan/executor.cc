#include "plan/executor.h"

#include <algorithm>
#include <mutex>

#include "base/counters.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"

namespace hr {

// With a gap, so that threads write to different cache lines.
static size_t operands_stride(const Plan& plan) {
  return plan.most_operands + kAlignment / sizeof(ir::Operand);
}

class Executor::Run {
 public:
  Executor& owner;
  const Plan& plan;
  const Backend& backend;
  const Threads threads;
  const Addresses& addresses;
  const Labels& labels;
  const Tracing& tracing;

  const void* address_of(ir::Value value) const {
    const Place& place = plan.places[value.id];
    if (place.kind == Place::kArena) return owner.arena_.get() + place.at;
    if (place.kind == Place::kConstant) return plan.program.nodes[place.at].get<ir::Literal>().tensor.data();
    return place.kind == Place::kInput ? addresses.inputs[place.at] : addresses.outputs[place.at];
  }

  /// One after the other, each with all the threads.
  void run_alone(size_t first, size_t end) const {
    trace::Time time = tracing.is_on ? trace::now() : 0;
    for (size_t step = first; step < end; ++step) {
      if (step < owner.first_uninterrupted_) InterruptScope::poll();
      launch(step, 0, threads.count, time);
      if (owner.after_each_step) announce(step), time = trace::now();
    }
  }

  void run_wave(const Wave& wave) const {
    const bool is_interruptible = static_cast<size_t>(wave.borders.back()) <= owner.first_uninterrupted_;
    std::optional<Uninterrupted> whole;
    if (is_interruptible) InterruptScope::poll();
    if (!is_interruptible) whole.emplace();
    std::mutex mutex;
    std::exception_ptr error;
    int64_t failed = INT64_MAX;
    const int64_t branches = std::ssize(wave.borders) - 1;
    threads.pool.for_each_until_interrupted(branches, threads.count, [&](int64_t branch, int seat) {
      try {
        trace::Time time = tracing.is_on ? trace::now() : 0;
        for (int32_t step = wave.borders[branch]; step < wave.borders[branch + 1]; ++step)
          launch(step, seat, 1, time);
      } catch (const Error&) {
        // The first branch's error wins, so that the message is the same at every run.
        const std::lock_guard lock(mutex);
        if (branch < failed) failed = branch, error = std::current_exception();
      }
    });
    if (error) std::rethrow_exception(error);
    for (int32_t step = wave.borders.front(); owner.after_each_step && step < wave.borders.back(); ++step)
      announce(step);
  }

 private:
  // `time` goes from the start to the end, so that one reading of the clock can end a step and start the
  // next.
  void launch(size_t index, int seat, int count, trace::Time& time) const {
    if (!tracing.is_on) return launch(plan.steps[index], seat, count);
    const std::unique_ptr<trace::KernelLabel, void (*)(trace::KernelLabel*)> label(
        &trace::current_kernel, [](trace::KernelLabel* left) { *left = {}; });
    trace::Event event = tracing.event(static_cast<int32_t>(index));
    *label = {tracing.plan, event.index, event.start = time};
    const trace::CounterSpan counted(*label);
    launch(plan.steps[index], seat, count);
    time = event.end = trace::now();
    tracing.record(event);
  }

  void launch(const Step& step, int seat, int count) const {
    const ir::Node& node = plan.program[step.value];
    const std::span operands(owner.operands_.data() + seat * operands_stride(plan), node.inputs.size());
    for (size_t i = 0; i < operands.size(); ++i)
      operands[i] = {&plan.program[node.inputs[i]].type, address_of(node.inputs[i])};
    std::byte* scratch = owner.arena_.get() + plan.arena.scratch_offset;
    if (seat > 0) scratch += (plan.arena.bytes - plan.arena.scratch_offset) / plan.threads * seat;
    std::optional<Uninterrupted> whole;
    if (static_cast<size_t>(&step - plan.steps.data()) >= owner.first_uninterrupted_) whole.emplace();
    try {
      backend.launch(
          step.kernel,
          {node, operands, const_cast<void*>(address_of(step.value)), scratch, {threads.pool, count}});
    } catch (const Error&) {
      rethrow_at(labels(node.origin));
    }
  }

  void announce(size_t step) const {
    const ir::Node& node = plan.program[plan.steps[step].value];
    owner.after_each_step(node.op == ir::Op::kUpdate ? address_of(node.inputs[0]) : nullptr);
  }
};

void Executor::use_arena(std::span<std::byte> memory) {
  const auto skip = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory.data()) % kAlignment);
  arena_ = {memory.data() + skip, [](std::byte*) {}};
  arena_bytes_ = std::max<int64_t>(std::ssize(memory) - skip, 0);
  is_borrowed_ = true;
}

void Executor::reserve(const Plan& plan) {
  operands_.resize(
      std::max(operands_.size(), operands_stride(plan) * (plan.waves.empty() ? 1 : plan.threads)));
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
  const Run run = {*this, plan, backend, threads, addresses, labels, tracing};
  if (plan.loaded) {
    return device_->run({plan, [&](ir::Value value) { return run.address_of(value); },
                         [&](size_t step) { run.run_alone(step, step + 1); }, labels, tracing,
                         addresses.has_device_tensors, first_uninterrupted_ == SIZE_MAX});
  }
  size_t next = 0;
  for (const Wave& wave : plan.waves)
    run.run_alone(next, wave.borders.front()), run.run_wave(wave), next = wave.borders.back();
  run.run_alone(next, plan.steps.size());
}

void run_node(const ir::Program& program, const ir::Node& node, std::span<const ir::Operand> inputs,
              void* output, const Backend& backend, Threads threads) {
  const Kernel kernel = backend.compile(program, node, threads.count);
  const std::shared_ptr<std::byte> scratch = allocate(kernel.scratch_bytes * threads.count);
  backend.launch(kernel, {node, inputs, output, scratch.get(), threads});
}

}  // namespace hr
