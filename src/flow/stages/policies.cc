// The policies of the built-in kinds of stage.
#include <algorithm>
#include <chrono>

#include "base/shape.h"
#include "engine/engine.h"
#include "flow/stages/processors.h"

namespace hr::flow {
namespace {

int64_t rows_within(Clock::duration time, Clock::duration row_cost) {
  return time / std::max(row_cost, Clock::duration(1));
}

// A queue that drops should hold what waits, so that the newest messages are the ones served.
bool takes_one_row_at_a_time(const StageLayout& stage) {
  return stage.generates() || stage.inlets[0].overflow == Overflow::kDropOldest;
}

// Cheap calls are taken many at a time, to pay once for the lock.
int64_t rows_for_a_thread(const StageLayout& stage, Clock::duration row_cost) {
  constexpr std::chrono::microseconds kTaskTime(100);
  constexpr int64_t kMaxRows = 64;
  if (takes_one_row_at_a_time(stage)) return 1;
  return std::clamp<int64_t>(rows_within(kTaskTime, row_cost), 1,
                             std::min(kMaxRows, stage.inlets[0].capacity));
}

StageTraits::Batching batching_of(const StageLayout& stage) {
  // With padding, a batch looks this many batches ahead for members of similar size, or half of its queue.
  constexpr int64_t kBatchesAhead = 8;
  const Batch& batch = *stage.batch;
  int64_t look_ahead = batch.max_size;
  if (batch.pad && stage.replicas == 1)
    look_ahead = std::max(batch.max_size * kBatchesAhead, stage.inlets[0].capacity / 2);
  return {.size = batch.max_size, .timeout = Milliseconds(batch.timeout_ms), .look_ahead = look_ahead};
}

StageTraits traits_of_node(const StageLayout& stage) {
  StageTraits traits = {.calls_per_value = true,
                        .waits_for_queues = stage.generates(),
                        .needs_interpreter = stage.needs_interpreter()};
  if (stage.batch) traits.batching = batching_of(stage);
  const FunctionPp::Definition* function = stage.function();
  if (stage.placed) {
    traits.max_requests = stage.placed->largest_inner_batch;
    traits.object = StageTraits::ObjectFactory{stage.placed->make_worker};
  } else if (function != nullptr && function->make_object) {
    const auto& make = function->make_object;
    traits.object = StageTraits::ObjectFactory{[make] { return (*make)(); },
                                               function->shares_object ? make.get() : nullptr};
  }
  return traits;
}

// A window or a gather, which stands in front of a user's node.
class GroupingPolicy final : public StagePolicy {
 public:
  explicit GroupingPolicy(const StageLayout& stage) : StagePolicy({}), stage_(stage) {}

  std::unique_ptr<Processor> make_processor(void*) const override {
    const bool gathers = std::holds_alternative<Gather>(stage_.task);
    return gathers ? make_gather_processor(stage_) : make_window_processor(stage_);
  }
  int64_t begin_task(const Join&, Clock::duration row_cost) override {
    return rows_for_a_thread(stage_, row_cost);
  }

 private:
  const StageLayout& stage_;
};

// A function or a model that runs in this process.
class ThreadPolicy final : public StagePolicy {
 public:
  explicit ThreadPolicy(const StageLayout& stage) : StagePolicy(traits_of_node(stage)), stage_(stage) {}

  void prepare() override {
    if (const Model* model = stage_.local_model()) Engine::of(*model).consult_cache();
  }
  std::unique_ptr<Processor> make_processor(void* object) const override {
    return stage_.batch ? make_batch_processor(stage_, object) : make_call_processor(stage_, object);
  }
  int64_t begin_task(const Join&, Clock::duration row_cost) override {
    return rows_for_a_thread(stage_, row_cost);
  }

 private:
  const StageLayout& stage_;
};

// A node whose replicas are workers.
class WorkerPolicy final : public StagePolicy {
 public:
  explicit WorkerPolicy(const StageLayout& stage) : StagePolicy(traits_of_node(stage)), stage_(stage) {}

  std::unique_ptr<Processor> make_processor(void* object) const override {
    if (stage_.batch) return make_batch_processor(stage_, object);
    return make_placed_processor(stage_, *static_cast<Worker*>(object));
  }

  int64_t begin_task(const Join& inputs, Clock::duration row_cost) override {
    if (takes_one_row_at_a_time(stage_)) return 1;
    const Placed& placed = *stage_.placed;
    // A round trip takes about 0.1 ms to a process and 1 ms to Ray, so a task that goes there lasts longer.
    const std::chrono::milliseconds task_time(placed.place() == Where::kRay ? 40 : 5);
    // Busy replicas get their share too, in case these messages are slower than the last.
    const int64_t waiting = std::ranges::max(inputs.queues(), {}, &Queue::size)->size();
    const int64_t share = ceil_div(waiting, int64_t{stage_.replicas});
    const int64_t rows = std::min(rows_within(task_time, row_cost), share);
    return std::min(std::max(rows, placed.least_rows), placed.placement.queue_depth);
  }

 private:
  const StageLayout& stage_;
};

}  // namespace

std::shared_ptr<StagePolicy> make_policy(const StageLayout& stage) {
  if (const CustomTask* custom = stage.custom()) return custom->policy;
  if (stage.placed) return std::make_shared<WorkerPolicy>(stage);
  if (stage.is_user_node()) return std::make_shared<ThreadPolicy>(stage);
  return std::make_shared<GroupingPolicy>(stage);
}

}  // namespace hr::flow
