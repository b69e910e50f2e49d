// The edges of a flow, their bounded queues, and the reading of several queues in lock step. The flow's lock
// guards them all.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "flow/layout/layout.h"
#include "flow/runtime/tag.h"

namespace hr::flow {

struct Lane;
class Queue;

/// A connection from one output to one reader. Each lane has a queue on it, and this is what those share.
struct Edge {
  /// In place of a stage's index: the edge is an output of the flow.
  static constexpr int kFlowOutput = -1;

  /// Two ids that follow each other in a run of dropped messages, though they are not consecutive.
  struct IdGap {
    int64_t before;
    int64_t after;
  };

  Edge(const Inlet& inlet, int reader)
      : inlet(inlet), reader(reader), drops(inlet.overflow == Overflow::kDropOldest) {}

  /// Call it before changing any of its queues, to keep the waiting time right.
  void tick(Time now) {
    if (values > 0 && now > ticked) waited += (now - ticked) * static_cast<double>(values);
    ticked = std::max(now, ticked);
  }
  /// Drops the value that has waited longest, and gives the queue that held it.
  Queue& drop_oldest();
  FlowStats::Queue stats() const { return {values, high_water, dropped, waited.count()}; }

  const Inlet& inlet;
  const int reader;
  const bool drops;
  /// How many values wait in all its queues.
  int64_t values = 0;
  int64_t high_water = 0;
  int64_t dropped = 0;
  Time ticked;
  std::chrono::duration<double> waited{};
  /// Only if it drops: the queues that may hold a value.
  std::vector<Queue*> drop_candidates;
  /// Only the ordered lane has runs of dropped messages. These are the gaps that the ids of requests leave in
  /// them, oldest first, and the last id of the newest run.
  std::deque<IdGap> id_gaps;
  int64_t last_id_in_run = 0;
};

/// The messages of one lane that wait on one edge.
class Queue {
 public:
  struct Entry {
    Tag tag;
    Message value;
    Time since;
    /// Orders it among the entries of all lanes.
    uint64_t arrival;
    /// For the profiler: how many values waited once it had come.
    int64_t depth;
  };

  /// Beyond its `reserved` entries, a queue counts the values of other lanes against its room.
  Queue(Edge& edge, Lane& lane, int64_t reserved);

  Edge& edge() const { return edge_; }
  Lane& lane() const { return lane_; }
  const Inlet& inlet() const { return edge_.inlet; }
  /// A stage's index, or Edge::kFlowOutput.
  int reader() const { return edge_.reader; }
  bool empty() const { return size_ == 0; }
  int64_t size() const { return size_; }
  /// How many more entries fit. Some are always reserved, so no lane can keep another from moving.
  int64_t room() const { return std::max(reserved_ - size_, limit_ - std::max(size_, edge_.values)); }
  const Entry& front() const { return ring_[head_]; }
  const Entry& peek(int64_t position) const { return ring_[(head_ + position) & mask_]; }

  /// The caller checks `room`, except for a flush or a close, which always fit.
  void push(Tag&& tag, Message&& value, uint64_t arrival) {
    if (size_ == std::ssize(ring_)) grow();
    if (!value.empty()) {
      ++edge_.values;
      edge_.high_water = std::max(edge_.high_water, edge_.values);
    } else if (tag.has_value_at(edge_.inlet.depth)) {
      tag.kind = Tag::kSkipped;
    }
    Entry& entry = at(size_);
    ++size_;
    entry.tag = std::move(tag);
    entry.value = std::move(value);
    entry.since = edge_.ticked;
    entry.arrival = arrival;
    entry.depth = edge_.values;
  }

  void pop(Tag& tag, Message& value) {
    Entry& first = ring_[head_];
    if (first.tag.repeats > 0) {
      pop_repeat(tag);
      return;
    }
    tag = std::move(first.tag);
    value = std::move(first.value);
    if (!value.empty()) {
      --edge_.values;
      if (trace::is_on(trace::kQueues)) record_wait(first, tag.id);
    }
    head_ = (head_ + 1) & mask_;
    --size_;
  }

  /// Lets its edge find this queue when a value must be dropped.
  void become_drop_candidate();
  /// Empties it, and gives its contents to be freed outside the lock.
  std::vector<Entry> take_all();

 private:
  friend struct Edge;

  Entry& at(int64_t position) { return ring_[(head_ + position) & mask_]; }
  /// `size()` if no entry has a value.
  int64_t position_of_first_value() const;
  void drop_first_value();
  void record_wait(const Entry& entry, int64_t id) const;
  void grow();
  void pop_repeat(Tag& tag);

  Edge& edge_;
  Lane& lane_;
  const int64_t limit_;
  const int64_t reserved_;
  bool is_drop_candidate_ = false;
  /// Its size is a power of two.
  std::vector<Entry> ring_;
  size_t head_ = 0;
  size_t mask_ = 0;
  int64_t size_ = 0;
};

/// The queues that read each output of a stage, or each input of the flow.
using Fanout = std::vector<std::vector<Queue*>>;

/// How many rows fit in all of these queues.
int64_t room_in(std::span<const std::vector<Queue*>> fanout);

/// Reads queues in lock step. A value from further out stays in its queue until its last part has passed.
class Join {
 public:
  void add(Queue& queue) { queues_.push_back(&queue); }
  const std::vector<Queue*>& queues() const { return queues_; }
  /// For inputs that run at rates of their own: what went around a window then makes a row alone.
  void pair_by_order() { by_order_ = true; }

  /// Whether there is a row to take.
  bool ready() const {
    return queues_.size() == 1 ? !queues_[0]->empty() : all_have_entries() || has_bypassed();
  }
  /// When the next row was completed, as an Entry::arrival.
  uint64_t next_arrival() const;
  /// Whether the next row, which must be ready, is a call that somebody wants.
  bool next_is_call(int depth) const;

  /// Adds a row, which has failed or is skipped if any of its inputs has or is. Those that have a value
  /// keep it all the same.
  void take(Rows& rows) {
    if (queues_.size() > 1) {
      take_paired(rows);
      return;
    }
    queues_[0]->pop(rows.tags.emplace_back(), rows.values.emplace_back());
    rows.tags.back().bypassed = false;
  }
  void take_up_to(int64_t count, Rows& rows);

 private:
  bool all_have_entries() const;
  bool has_bypassed() const { return with_bypassed_front() != nullptr; }
  Queue* with_bypassed_front() const;
  void take_paired(Rows& rows);

  std::vector<Queue*> queues_;
  bool by_order_ = false;
  /// The queue that was last found empty. Searching from there keeps a wide join's cost linear.
  mutable size_t search_start_ = 0;
};

}  // namespace hr::flow
