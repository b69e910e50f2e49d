#include "cuda/runner.h"

#include <algorithm>

#include "base/fail.h"
#include "headrace/interrupt.h"

namespace hr::cuda {

Runner::Runner(Driver& driver) : driver_(driver), fault_(driver.allocate_mapped(sizeof(Fault))) {
  *fault() = {};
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
  for (size_t step = first; step < end; ++step)
    static_cast<const LoadedPlan&>(*run.plan.loaded)
        .enqueue(run.plan, step, {*queue_, static_cast<std::byte*>(arena_.get()), fault(), run.address_of});
}

void Runner::replay(const Run& run, size_t first, size_t end, Handle& graph) {
  try {
    if (!graph) graph = queue_->capture([&] { launch(run, first, end); });
  } catch (const Error&) {
    // Another thread spoils a capture by synchronising the whole GPU. Any other failure comes again here.
    return launch(run, first, end);
  }
  queue_->replay(graph);
}

void Runner::settle(const Run& run) {
  if (pending_.empty()) return;
  queue_->wait();
  if (run.tracing.is_on) {
    const trace::Time now = trace::now();
    const std::vector<int64_t> marks = queue_->take_marks();
    for (size_t i = 0; i < marks.size() / 2; ++i) {
      trace::Event event = run.tracing.event(pending_[i]);
      event.start = std::min(pending_since_ + marks[2 * i], now),
      event.end = std::min(pending_since_ + marks[2 * i + 1], now);
      run.tracing.record(event);
    }
  }
  pending_.clear();
  const Fault found = std::exchange(*fault(), {});
  try {
    if (found.marker != 0)
      found.size < 0 ? ir::fail_on_zero_divisor() : void(ir::checked_index(found.index, found.size));
  } catch (const Error&) {
    rethrow_at(run.labels(found.origin()));
  }
}

void Runner::run_steps(const Run& run) {
  const Plan& plan = run.plan;
  const auto is_transfer = [&](size_t step) {
    return plan.program[plan.steps[step].value].op == ir::Op::kTransfer;
  };
  const auto is_kernel = [&](size_t step) {
    return step < plan.steps.size() && plan.steps[step].kernel.on_device && !is_transfer(step);
  };
  const auto [graphs, is_first_run] = graphs_.try_emplace(plan.loaded);
  if (is_first_run) std::erase_if(graphs_, [](const auto& entry) { return entry.first.expired(); });

  for (size_t first = 0, end = 1; first < plan.steps.size(); first = end++) {
    if (run.is_interruptible) InterruptScope::poll();
    if (plan.steps[first].waits_for_device) settle(run);
    if (!is_kernel(first) && !is_transfer(first)) {
      run.run_on_host(first);
      continue;
    }
    // The scheduler wants a kernel's time as in a replay, so the GPU is kept busy while the timed one is
    // sent.
    const bool is_measured = !run.tracing.times.empty() && !is_first_run && is_kernel(first);
    if (pending_.empty() && run.tracing.is_on) pending_since_ = trace::now();
    if (is_measured) replay(run, first, end, graphs->second[first]);
    if (run.tracing.is_on) queue_->mark();
    pending_.push_back(static_cast<int32_t>(first));
    if (is_transfer(first)) {
      transfer(run, plan.steps[first]);
    } else if (is_measured) {
      replay(run, first, end, graphs->second[first]);
    } else if (is_first_run || run.tracing.is_on) {
      launch(run, first, end);
    } else {
      while (is_kernel(end) && !plan.steps[end].waits_for_device) ++end;
      replay(run, first, end, graphs->second[first]);
    }
    if (run.tracing.is_on) queue_->mark();
  }
  settle(run);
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
    queue_->take_marks();
    *fault() = {};
    throw;
  }
}

}  // namespace hr::cuda
