#include "cuda/runner.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "headrace/interrupt.h"

namespace hr::cuda {

static bool is_transfer_step(const Plan& plan, size_t step) {
  return plan.program[plan.steps[step].value].op == ir::Op::kTransfer;
}

static bool is_kernel_step(const Plan& plan, size_t step) {
  return plan.steps[step].kernel.on_device && !is_transfer_step(plan, step);
}

// The end of the kernels from `first` on that need not wait for the host.
static size_t end_of_stretch(const Plan& plan, size_t first) {
  size_t end = first + 1;
  while (end < plan.steps.size() && is_kernel_step(plan, end) && !plan.steps[end].waits_for_device) ++end;
  return end;
}

Runner::Runner(Driver& driver) : driver_(driver), error_(driver.allocate_mapped(sizeof(KernelError))) {
  *error() = {};
}

void Runner::reserve(const Plan& plan) {
  if (arena_ && plan.loaded->arena_bytes() <= arena_bytes_) return;
  graphs_.clear();
  arena_.reset();
  arena_bytes_ = 0;
  arena_ = driver_.allocate(plan.loaded->arena_bytes());
  arena_bytes_ = plan.loaded->arena_bytes();
}

void Runner::transfer(const Run& run, const Step& step) {
  const auto address_of = [&](ir::Value value) {
    const Place& place = run.plan.places[value.id];
    return place.kind == Place::kDeviceArena ? static_cast<std::byte*>(arena_.get()) + place.at
                                             : run.address_of(value);
  };
  const ir::Node& node = run.plan.program[step.value];
  if (node.type.size() > 0)
    queue_->copy(const_cast<void*>(address_of(step.value)), address_of(node.inputs[0]), node.type.bytes());
}

void Runner::launch(const Run& run, size_t first, size_t end) {
  const auto& loaded = static_cast<const LoadedPlan&>(*run.plan.loaded);
  const LoadedPlan::RunContext context = {*queue_, static_cast<std::byte*>(arena_.get()), error(),
                                          run.address_of};
  for (size_t step = first; step < end; ++step) loaded.enqueue(run.plan, step, context);
}

void Runner::replay(const Run& run, size_t first, size_t end, Handle& graph) {
  try {
    if (!graph) graph = queue_->capture([&] { launch(run, first, end); });
  } catch (const Error&) {
    // Another thread spoils a capture by synchronising the whole GPU. Any other failure comes again here.
    launch(run, first, end);
    return;
  }
  queue_->replay(graph);
}

// Each pending step lies between two events.
void Runner::record_step_times(const Run& run) {
  const trace::Time now = trace::now();
  const std::vector<int64_t> times = queue_->take_event_times();
  for (size_t i = 0; i < times.size() / 2; ++i) {
    trace::Event event = run.tracing.event(pending_[i]);
    event.start = std::min(pending_since_ + times[2 * i], now);
    event.end = std::min(pending_since_ + times[2 * i + 1], now);
    run.tracing.record(event);
  }
}

void Runner::synchronise(const Run& run) {
  if (pending_.empty()) return;
  queue_->wait();
  if (run.tracing.is_on) record_step_times(run);
  pending_.clear();

  const KernelError reported = std::exchange(*error(), {});
  if (reported.marker == 0) return;
  // These throw the errors that the host would have.
  try {
    if (reported.size < 0) ir::fail_on_zero_divisor();
    ir::checked_index(reported.index, reported.size);
  } catch (const Error&) {
    rethrow_at(run.labels(reported.origin()));
  }
}

size_t Runner::enqueue_from(const Run& run, size_t first, Graphs& graphs, bool is_first_run) {
  const Plan& plan = run.plan;
  const bool is_traced = run.tracing.is_on;
  size_t end = first + 1;
  if (pending_.empty() && is_traced) pending_since_ = trace::now();
  // The scheduler wants a kernel's time as in a replay. So it runs twice, and the first keeps the GPU busy
  // while the timed one is sent.
  const bool is_measured = !run.tracing.times.empty() && !is_first_run && is_kernel_step(plan, first);
  if (is_measured) replay(run, first, end, graphs[first]);

  if (is_traced) queue_->record_event();
  pending_.push_back(static_cast<int32_t>(first));
  if (is_transfer_step(plan, first)) {
    transfer(run, plan.steps[first]);
  } else if (is_measured) {
    replay(run, first, end, graphs[first]);
  } else if (is_first_run || is_traced) {
    launch(run, first, end);
  } else {
    end = end_of_stretch(plan, first);
    replay(run, first, end, graphs[first]);
  }
  if (is_traced) queue_->record_event();
  return end;
}

void Runner::run_steps(const Run& run) {
  const Plan& plan = run.plan;
  const auto [graphs, is_first_run] = graphs_.try_emplace(plan.loaded);
  if (is_first_run) std::erase_if(graphs_, [](const auto& entry) { return entry.first.expired(); });

  size_t step = 0;
  while (step < plan.steps.size()) {
    if (run.is_interruptible) InterruptScope::poll();
    if (plan.steps[step].waits_for_device) synchronise(run);
    if (is_kernel_step(plan, step) || is_transfer_step(plan, step)) {
      step = enqueue_from(run, step, graphs->second, is_first_run);
    } else {
      run.run_on_host(step);
      ++step;
    }
  }
  synchronise(run);
}

void Runner::run(const Run& run) {
  Handle& queue = queues_of_stream != nullptr ? (*queues_of_stream)[&driver_] : own_queue_;
  if (!queue) queue = driver_.make_queue();
  queue_ = static_cast<Queue*>(queue.get());
  pending_.clear();
  try {
    if (run.has_device_tensors) queue_->follow_default_stream();
    run_steps(run);
  } catch (...) {
    // The stream must not go on using memory that the caller is about to free.
    graphs_.erase(run.plan.loaded);
    queue_->wait();
    queue_->take_event_times();
    *error() = {};
    throw;
  }
}

}  // namespace hr::cuda
