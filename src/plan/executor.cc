#include "plan/executor.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "base/counters.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"

namespace hr {

// With a gap, so that threads write to different cache lines.
static size_t operands_stride(const Plan& plan) {
  return plan.most_operands + kAlignment / sizeof(ir::Operand);
}

namespace {

/// Tells the profiler which kernel this thread is in, for as long as it lives.
class CurrentKernel {
 public:
  explicit CurrentKernel(const trace::KernelLabel& label) { trace::current_kernel = label; }
  ~CurrentKernel() { trace::current_kernel = {}; }
  CurrentKernel(const CurrentKernel&) = delete;
  CurrentKernel& operator=(const CurrentKernel&) = delete;
};

}  // namespace

/// The host's part of one run of a plan.
class Executor::Run {
 public:
  Executor& executor;
  const Plan& plan;
  const Backend& backend;
  const Threads threads;
  const Addresses& addresses;
  const Labels& labels;
  const Tracing& tracing;

  const void* address_of(ir::Value value) const {
    const Place& place = plan.places[value.id];
    if (place.kind == Place::kArena) return executor.arena_.get() + place.at;
    if (place.kind == Place::kConstant) return plan.program.nodes[place.at].get<ir::Literal>().tensor.data();
    return place.kind == Place::kInput ? addresses.inputs[place.at] : addresses.outputs[place.at];
  }

  /// One after the other, each with all the threads.
  void run_in_order(size_t first, size_t end) const {
    trace::Time time = tracing.is_on ? trace::now() : 0;
    for (size_t step = first; step < end; ++step) {
      if (step < executor.first_uninterrupted_) InterruptScope::poll();
      launch(step, /*thread=*/0, threads.count, time);
      if (executor.after_each_step) {
        report_step(step);
        time = trace::now();
      }
    }
  }

  void run_wave(const Wave& wave) const {
    const bool is_interruptible = static_cast<size_t>(wave.borders.back()) <= executor.first_uninterrupted_;
    std::optional<Uninterrupted> uninterrupted;
    if (is_interruptible) {
      InterruptScope::poll();
    } else {
      uninterrupted.emplace();
    }
    std::mutex mutex;
    std::exception_ptr error;
    int64_t failed_branch = INT64_MAX;
    const int64_t branches = std::ssize(wave.borders) - 1;
    threads.pool.for_each_until_interrupted(branches, threads.count, [&](int64_t branch, int thread) {
      try {
        trace::Time time = tracing.is_on ? trace::now() : 0;
        for (int32_t step = wave.borders[branch]; step < wave.borders[branch + 1]; ++step)
          launch(step, thread, /*count=*/1, time);
      } catch (const Error&) {
        // The first branch's error wins, so that the message is the same at every run.
        const std::lock_guard lock(mutex);
        if (branch < failed_branch) {
          failed_branch = branch;
          error = std::current_exception();
        }
      }
    });
    if (error) std::rethrow_exception(error);
    if (!executor.after_each_step) return;
    for (int32_t step = wave.borders.front(); step < wave.borders.back(); ++step) report_step(step);
  }

 private:
  // `thread` is this thread's index in a wave, and `count` is how many threads the kernel may use. `time` is
  // the step's start on entry and its end on return, so that one reading of the clock serves two steps.
  void launch(size_t index, int thread, int count, trace::Time& time) const {
    if (!tracing.is_on) {
      call_kernel(index, thread, count);
      return;
    }
    trace::Event event = tracing.event(static_cast<int32_t>(index));
    event.start = time;
    const CurrentKernel current({tracing.plan, event.index, event.start});
    const trace::CounterSpan counted(trace::current_kernel);
    call_kernel(index, thread, count);
    time = trace::now();
    event.end = time;
    tracing.record(event);
  }

  void call_kernel(size_t index, int thread, int count) const {
    const Step& step = plan.steps[index];
    const ir::Node& node = plan.program[step.value];
    const std::span operands(executor.operands_.data() + thread * operands_stride(plan), node.inputs.size());
    for (size_t i = 0; i < operands.size(); ++i)
      operands[i] = {&plan.program[node.inputs[i]].type, address_of(node.inputs[i])};
    std::byte* scratch = executor.arena_.get() + plan.arena.scratch_offset;
    if (thread > 0) scratch += (plan.arena.bytes - plan.arena.scratch_offset) / plan.threads * thread;
    std::optional<Uninterrupted> uninterrupted;
    if (index >= executor.first_uninterrupted_) uninterrupted.emplace();
    void* output = const_cast<void*>(address_of(step.value));
    try {
      backend.launch(step.kernel, {node, operands, output, scratch, {threads.pool, count}});
    } catch (const Error&) {
      rethrow_at(labels(node.origin));
    }
  }

  void report_step(size_t step) const {
    const ir::Node& node = plan.program[plan.steps[step].value];
    executor.after_each_step(node.op == ir::Op::kUpdate ? address_of(node.inputs[0]) : nullptr);
  }
};

void Executor::use_arena(std::span<std::byte> memory) {
  const auto skip = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory.data()) % kAlignment);
  arena_ = {memory.data() + skip, [](std::byte*) {}};
  arena_bytes_ = std::max<int64_t>(std::ssize(memory) - skip, 0);
  is_borrowed_ = true;
}

void Executor::reserve(const Plan& plan) {
  const size_t steps_at_once = plan.waves.empty() ? 1 : plan.threads;
  operands_.resize(std::max(operands_.size(), operands_stride(plan) * steps_at_once));
  if (plan.loaded) {
    if (!device_) device_ = plan.loaded->make_runner();
    device_->reserve(plan);
  }
  if (arena_ && plan.arena.bytes <= arena_bytes_) return;
  if (is_borrowed_)
    fail<InputError>("these shapes need an arena of ", plan.arena.bytes + kAlignment,
                     " bytes, which is more than was given; load the model with a larger one");
  // The old arena goes first, so that the two are never held at once.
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
    outputs.push_back(Tensor::empty(type.dtype, type.shape));
    addresses.push_back(outputs.back().mutable_data());
  }
  run_into(plan, backend, threads, {inputs, addresses}, labels, tracing);
  return outputs;
}

void Executor::run_into(const Plan& plan, const Backend& backend, Threads threads, const Addresses& addresses,
                        const Labels& labels, const Tracing& tracing) {
  reserve(plan);
  const Run run = {*this, plan, backend, threads, addresses, labels, tracing};
  if (plan.loaded) {
    device_->run({.plan = plan,
                  .address_of = [&](ir::Value value) { return run.address_of(value); },
                  .run_on_host = [&](size_t step) { run.run_in_order(step, step + 1); },
                  .labels = labels,
                  .tracing = tracing,
                  .has_device_tensors = addresses.has_device_tensors,
                  .is_interruptible = first_uninterrupted_ == SIZE_MAX});
    return;
  }
  size_t next = 0;
  for (const Wave& wave : plan.waves) {
    run.run_in_order(next, wave.borders.front());
    run.run_wave(wave);
    next = wave.borders.back();
  }
  run.run_in_order(next, plan.steps.size());
}

void run_node(const ir::Program& program, const ir::Node& node, std::span<const ir::Operand> inputs,
              void* output, const Backend& backend, Threads threads) {
  const Kernel kernel = backend.compile(program, node, threads.count);
  const std::shared_ptr<std::byte> scratch = allocate(kernel.scratch_bytes * threads.count);
  backend.launch(kernel, {node, inputs, output, scratch.get(), threads});
}

}  // namespace hr
