// Stages and lanes.
//
// A lane is one set of queues, with a queue on every edge. Within a lane, messages keep their order. What is
// fed or mapped shares the ordered lane. Each request, which is one call of `submit`, has a lane to itself,
// so it can overtake all else. The lanes share the stages' replicas.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "flow/runtime/queue.h"
#include "flow/runtime/stage_policy.h"

namespace hr::flow {

struct LaneStage;
struct Stage;

/// Work, from when its rows are taken until all that it made is sent on.
struct Task : Work {
  enum State : uint8_t { kCollecting, kRunning, kFinished };

  LaneStage* owner = nullptr;
  State state = kCollecting;
  /// How many rows of `out` have been sent on.
  size_t sent = 0;
  /// It has sent the last tag of its lane.
  bool ends_lane = false;
  /// A generator waits while it has more unsent rows than its allowance.
  bool is_sending_part = false;
  size_t allowance = 0;
  /// How much of that it got because other lanes were waiting for its replica.
  size_t overdraft = 0;

  /// Only a generator adds its rows under the flow's lock, so only its `out` may be counted. One whose caller
  /// has left goes on, to be stopped at its next part.
  bool is_blocked() const {
    return is_sending_part && out.size() - sent > allowance && !out.tags.back().is_unwanted();
  }
};

/// What one lane has at one stage.
struct LaneStage {
  Lane* lane = nullptr;
  Stage* stage = nullptr;
  Join inputs;
  Fanout fanout;
  /// Oldest first. Only the oldest sends, which keeps the lane's order across replicas.
  std::vector<std::unique_ptr<Task>> tasks;
  /// The Work::wake_at of its last task.
  Time wake_at = Time::max();
  /// When its pending timer fires.
  Time timer = Time::max();
  /// Something has changed that Network::settle has yet to look at.
  bool is_stale = false;

  /// Its place in the stage's ReadyList.
  bool is_ready = false;
  uint64_t rank = 0;
  LaneStage* previous = nullptr;
  LaneStage* next = nullptr;
};

struct Lane {
  /// Null for the ordered lane, and for one that is not in use.
  std::shared_ptr<Caller> request;
  std::vector<Queue> queues;
  std::vector<LaneStage> stages;
  Fanout inputs;
  /// All outputs of the flow.
  Join outputs;
  /// How many stages have yet to send the lane's last tag.
  size_t open_stages = 0;
  /// It is in Network::Changes::requests.
  bool is_reported = false;
};

/// The lanes that wait for a replica of one stage, lowest rank first.
class ReadyList {
 public:
  bool empty() const { return first_ == nullptr; }
  int64_t size() const { return size_; }
  LaneStage& front() const { return *first_; }

  /// A lane is nearly always the newest or the oldest, and both cases take constant time.
  void insert(LaneStage& entry, uint64_t rank) {
    LaneStage* successor = nullptr;
    if (last_ != nullptr && rank < last_->rank) {
      successor = first_;
      while (successor->rank <= rank) successor = successor->next;
    }
    entry.is_ready = true;
    entry.rank = rank;
    entry.next = successor;
    entry.previous = link_back_from(successor);
    link_forward_from(entry.previous) = &entry;
    link_back_from(successor) = &entry;
    ++size_;
  }

  void remove(LaneStage& entry) {
    link_forward_from(entry.previous) = entry.next;
    link_back_from(entry.next) = entry.previous;
    entry.is_ready = false;
    --size_;
  }

 private:
  LaneStage*& link_forward_from(LaneStage* entry) { return entry != nullptr ? entry->next : first_; }
  LaneStage*& link_back_from(LaneStage* entry) { return entry != nullptr ? entry->previous : last_; }

  LaneStage* first_ = nullptr;
  LaneStage* last_ = nullptr;
  int64_t size_ = 0;
};

struct Replica {
  Stage* stage = nullptr;
  std::unique_ptr<Processor> processor;
  /// The tasks that it is running, one for each lane. Empty while it is idle.
  std::vector<Work*> tasks;
  Time started;
};

/// The rows that a stage has collected for its next batch.
struct PendingBatch {
  std::vector<Work*> tasks;
  int64_t rows = 0;
  int64_t values = 0;
  bool has_control = false;
  Time due = Time::max();
  bool is_ready = false;
};

/// What the lanes share of one stage.
struct Stage {
  int index = 0;
  const StageLayout* layout = nullptr;
  std::shared_ptr<StagePolicy> policy;
  int input_depth = 0;

  std::vector<Replica> replicas;
  std::vector<Replica*> idle_replicas;
  ReadyList ready;
  PendingBatch batch;
  std::vector<std::unique_ptr<Task>> spare_tasks;
  /// The sum of its tasks' overdrafts.
  size_t overdraft = 0;

  /// Of one row, lately. Unknown at first.
  Clock::duration row_cost = Clock::duration::max();
  FlowStats::Node counts;

  /// How many rows all its replicas can work on at once.
  int64_t concurrency() const {
    const StageTraits& traits = policy->traits;
    return (traits.batching ? traits.batching->size : traits.max_requests) * std::ssize(replicas);
  }
  bool is_runnable() const {
    return !idle_replicas.empty() && (policy->traits.batching ? batch.is_ready : !ready.empty());
  }
};

}  // namespace hr::flow
