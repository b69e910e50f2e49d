// What happens at a stage: which lane runs next, which rows it takes, and how its results are sent on.
#include <algorithm>
#include <utility>

#include "base/shape.h"
#include "flow/runtime/network.h"

namespace hr::flow {
namespace {

// The task that holds this lane's rows of the pending batch, if it has any.
Task* collecting_task(const LaneStage& lane_stage) {
  if (lane_stage.tasks.empty()) return nullptr;
  Task* newest = lane_stage.tasks.back().get();
  return newest->state == Task::kCollecting ? newest : nullptr;
}

// Replicas may run ahead of a slow one, but only so far, because their results wait for it.
bool may_add_task(const LaneStage& lane_stage) {
  const size_t replicas = lane_stage.stage->replicas.size();
  return lane_stage.tasks.size() < (replicas == 1 ? 1 : 2 * replicas);
}

Task& add_task(LaneStage& lane_stage, Task::State state) {
  Stage& stage = *lane_stage.stage;
  if (stage.spare_tasks.empty()) stage.spare_tasks.push_back(std::make_unique<Task>());
  Task& task = *lane_stage.tasks.emplace_back(std::move(stage.spare_tasks.back()));
  stage.spare_tasks.pop_back();
  task.request = lane_stage.lane->request.get();
  task.in.width = stage.layout->inlets.size();
  task.out.width = stage.layout->outputs;
  task.complete.store(0, std::memory_order_relaxed);
  task.counts = {};
  task.lock_wait = {};
  task.wake_at = Time::max();
  task.owner = &lane_stage;
  task.state = state;
  task.sent = 0;
  task.ends_lane = false;
  task.is_sending_part = false;
  task.allowance = 0;
  return task;
}

// One replica may keep state, so it serves the lanes in the order in which their rows came. Several serve
// them in rotation, so that a lane with many rows delays no other for long.
bool serves_in_arrival_order(const Stage& stage) { return stage.replicas.size() == 1; }

// Whether the lane that is being served has a row that need not wait for another lane's.
bool has_next_row(const LaneStage& lane_stage) {
  if (!lane_stage.inputs.ready()) return false;
  const Stage& stage = *lane_stage.stage;
  if (stage.ready.empty() || !serves_in_arrival_order(stage)) return true;
  return lane_stage.inputs.next_arrival() <= stage.ready.front().rank;
}

bool is_full(const PendingBatch& batch, int64_t size) {
  constexpr int64_t kMaxRowsPerValue = 4;
  return batch.values >= size || batch.rows >= kMaxRowsPerValue * size || batch.has_control;
}

void add_to_batch(Stage& stage, Task& task, Time now) {
  PendingBatch& batch = stage.batch;
  task.owner->inputs.take(task.in);
  const Tag& tag = task.in.tags.back();
  ++batch.rows;
  if (tag.is_control()) batch.has_control = true;
  if (!tag.has_value_at(stage.input_depth)) return;
  if (batch.values == 0) batch.due = after(now, stage.policy->traits.batching->timeout);
  ++batch.values;
}

// The other idle replicas get their share.
int64_t requests_for_one_replica(const Stage& stage) {
  const int64_t max_requests = stage.policy->traits.max_requests;
  if (max_requests == 1) return 1;
  return std::min(max_requests, ceil_div(stage.ready.size(), std::ssize(stage.idle_replicas)));
}

// The estimate rises at once and falls slowly, because taking a slow stage for a quick one costs more.
void note_cost(Stage& stage, Clock::duration row_cost) {
  const bool is_first = stage.row_cost == Clock::duration::max();
  stage.row_cost = is_first ? row_cost : std::max(row_cost, (stage.row_cost + row_cost) / 2);
}

}  // namespace

void Network::update(LaneStage& lane_stage, Time now) {
  Stage& stage = *lane_stage.stage;
  do {
    send_finished_rows(lane_stage, now);
  } while (lane_stage.lane->request && forward_rows_without_calls(lane_stage, now));
  update_readiness(lane_stage, now);
  if (stage.policy->traits.batching) update_batch(stage, now);
  changes_.stages.push_back(&stage);
}

void Network::send_finished_rows(LaneStage& lane_stage, Time now) {
  while (!lane_stage.tasks.empty()) {
    Task& task = *lane_stage.tasks.front();
    const size_t complete = task.complete.load(std::memory_order_acquire);
    if (task.sent < complete && !send_rows(task, complete, now)) return;
    if (task.state != Task::kFinished) return;
    retire_oldest_task(lane_stage);
  }
}

// Gives whether all the complete rows had room.
bool Network::send_rows(Task& task, size_t complete, Time now) {
  const Fanout& fanout = task.owner->fanout;
  const auto room = static_cast<size_t>(std::max<int64_t>(room_in(fanout), 0));
  // Through data(), since the thread that fills the rows may be changing their count.
  std::span<Tag> tags(task.out.tags.data() + task.sent, complete - task.sent);
  // A close needs no room, so that the threads can end while results still wait.
  const bool closes = tags.back().kind == Tag::kClose && tags.size() - 1 <= room;
  if (!closes) tags = tags.first(std::min(room, tags.size()));
  if (tags.empty()) return false;
  task.ends_lane = closes || (task.request != nullptr && tags.back().depth == 0);
  send(fanout, tags, task.out.at(task.sent).data(), now);
  task.sent += tags.size();
  return task.sent == complete;
}

void Network::retire_oldest_task(LaneStage& lane_stage) {
  std::unique_ptr<Task> task = std::move(lane_stage.tasks.front());
  lane_stage.tasks.erase(lane_stage.tasks.begin());
  task->out.clear();
  lane_stage.stage->overdraft -= task->overdraft;
  task->overdraft = 0;
  Lane& lane = *lane_stage.lane;
  if (task->ends_lane) {
    --lane.open_stages;
    if (lane.open_stages == 0 && lane.request) report(lane);
  }
  lane_stage.stage->spare_tasks.push_back(std::move(task));
}

// A request that is skipped, failed or cancelled here needs no replica, so it does not wait for one.
bool Network::forward_rows_without_calls(LaneStage& lane_stage, Time now) {
  Stage& stage = *lane_stage.stage;
  Join& inputs = lane_stage.inputs;
  const auto has_row_to_forward = [&] { return inputs.ready() && !inputs.next_is_call(stage.input_depth); };
  if (!stage.policy->traits.calls_per_value || !has_row_to_forward()) return false;
  if (collecting_task(lane_stage) != nullptr || !may_add_task(lane_stage)) return false;

  Task& task = add_task(lane_stage, Task::kFinished);
  before_reading(inputs, now);
  while (has_row_to_forward()) inputs.take(task.in);
  for (Tag& tag : task.in.tags) {
    tag.skip_if_unwanted(stage.input_depth);
    if (tag.is_message_at(stage.input_depth)) ++stage.counts.skipped;
    task.out.add(std::move(tag));
  }
  task.in.clear();
  task.complete.store(task.out.size(), std::memory_order_relaxed);
  return true;
}

void Network::update_readiness(LaneStage& lane_stage, Time now) {
  Stage& stage = *lane_stage.stage;
  Time due = Time::max();
  if (may_add_task(lane_stage) || collecting_task(lane_stage) != nullptr)
    due = std::min(stage.policy->ready_at(lane_stage.inputs), lane_stage.wake_at);
  if (due > now) {
    if (lane_stage.is_ready) stage.ready.remove(lane_stage);
    set_timer(lane_stage, due);
  } else if (!lane_stage.is_ready) {
    ++sequence_;
    const bool is_by_arrival = serves_in_arrival_order(stage);
    stage.ready.insert(lane_stage, is_by_arrival ? lane_stage.inputs.next_arrival() : sequence_);
  }
}

void Network::update_batch(Stage& stage, Time now) {
  const int64_t size = stage.policy->traits.batching->size;
  PendingBatch& batch = stage.batch;
  // While all replicas are busy, rows stay in the queues, where they can be dropped or cancelled.
  if (!stage.idle_replicas.empty()) collect_batch(stage, size, now);
  if (batch.rows == 0) return;
  batch.is_ready = batch.values == 0 || is_full(batch, size) || now >= batch.due || is_flushing_batches_;
  if (!batch.is_ready) set_timer(ordered_lane().stages[stage.index], batch.due);
}

void Network::collect_batch(Stage& stage, int64_t size, Time now) {
  while (!stage.ready.empty() && !is_full(stage.batch, size)) {
    LaneStage& lane_stage = stage.ready.front();
    stage.ready.remove(lane_stage);
    Task* task = collecting_task(lane_stage);
    if (task == nullptr) {
      task = &add_task(lane_stage, Task::kCollecting);
      stage.batch.tasks.push_back(task);
    }
    before_reading(lane_stage.inputs, now);
    do {
      add_to_batch(stage, *task, now);
    } while (!is_full(stage.batch, size) && has_next_row(lane_stage));
    update_readiness(lane_stage, now);
  }
}

// From the lane that is next in line.
Task& Network::take_rows(Stage& stage, Time now) {
  LaneStage& lane_stage = stage.ready.front();
  stage.ready.remove(lane_stage);
  lane_stage.wake_at = Time::max();
  Task& task = add_task(lane_stage, Task::kRunning);
  const int64_t most = stage.policy->begin_task(lane_stage.inputs, stage.row_cost);
  if (most == 0) return task;
  before_reading(lane_stage.inputs, now);
  if (stage.ready.empty() || !serves_in_arrival_order(stage)) {
    lane_stage.inputs.take_up_to(most, task.in);
    return task;
  }
  lane_stage.inputs.take_up_to(1, task.in);
  while (std::ssize(task.in.tags) < most && has_next_row(lane_stage)) lane_stage.inputs.take(task.in);
  return task;
}

void Network::begin_tasks(Replica& replica, Time now) {
  Stage& stage = *replica.stage;
  const StageTraits& traits = stage.policy->traits;
  if (traits.batching) {
    collect_batch(stage, traits.batching->look_ahead, now);
    std::swap(replica.tasks, stage.batch.tasks);
    stage.batch = {.tasks = std::move(stage.batch.tasks)};
  } else {
    const int64_t max_requests = requests_for_one_replica(stage);
    replica.tasks.push_back(&take_rows(stage, now));
    const bool has_request = replica.tasks[0]->request != nullptr;
    while (has_request && std::ssize(replica.tasks) < max_requests && stage.ready.front().lane->request)
      replica.tasks.push_back(&take_rows(stage, now));
  }
  std::erase(stage.idle_replicas, &replica);
  replica.started = now;
  // Otherwise nothing can happen at the stage until these tasks send their rows or end.
  const bool may_take_more = traits.batching || stage.replicas.size() > 1;
  for (Work* work : replica.tasks) {
    auto& task = static_cast<Task&>(*work);
    task.state = Task::kRunning;
    task.out.tags.reserve(task.in.size());
    task.out.values.reserve(task.in.size() * task.out.width);
    if (may_take_more) touch(*task.owner);
  }
}

void Network::end_tasks(Replica& replica, Time now) {
  Stage& stage = *replica.stage;
  const bool counts_calls = stage.policy->traits.calls_per_value;
  Clock::duration cost = now - replica.started;
  stage.counts.busy_s += std::chrono::duration<double>(cost).count();
  int64_t rows = 0;
  for (Work* work : replica.tasks) {
    auto& task = static_cast<Task&>(*work);
    task.state = Task::kFinished;
    task.complete.store(task.out.size(), std::memory_order_relaxed);
    task.owner->wake_at = task.wake_at;
    touch(*task.owner);
    stage.counts.processed += task.counts.processed;
    stage.counts.batches += task.counts.batches;
    stage.counts.failed += task.counts.failed;
    stage.counts.skipped += task.counts.skipped;
    cost -= task.lock_wait;
    rows += counts_calls ? task.counts.processed + task.counts.failed : std::ssize(task.out.tags);
  }
  if (rows > 0 || !counts_calls) note_cost(stage, cost / std::max<int64_t>(rows, 1));
  replica.tasks.clear();
  stage.idle_replicas.push_back(&replica);
}

}  // namespace hr::flow
