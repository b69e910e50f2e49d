#pragma once

#include <vector>

#include "flow/layout.h"
#include "flow/tag.h"

namespace hr::flow {

/// One bounded edge. The flow's lock guards it.
class Queue {
 public:
  struct Entry {
    Tag tag;
    Message value;
    /// When it came, and the depth that it made.
    Time since;
    int64_t depth;
  };

  /// `reader` is a stage's index, or -1 for an output of the flow.
  Queue(const Inlet& inlet, int reader)
      : inlet_(inlet), reader_(reader), drops_(inlet.overflow == Overflow::kDropOldest) {}

  const Inlet& inlet() const { return inlet_; }
  int reader() const { return reader_; }
  bool empty() const { return size_ == 0; }
  int64_t size() const { return size_; }
  /// How many more entries fit. The tags of dropped messages need some room too, where they cannot merge.
  int64_t room() const { return (drops_ ? 4 * inlet_.capacity + 4096 : inlet_.capacity) - size_; }
  const Entry& front() const { return ring_[head_]; }
  const Entry& peek(int64_t position) const { return ring_[(head_ + position) & mask_]; }

  /// The caller checks `room`, except for a flush or a close, which always fit.
  void push(Tag&& tag, Message&& value) {
    if (!value.empty() && ++values_ > inlet_.capacity) drop_oldest();
    if (size_ == std::ssize(ring_)) grow();
    Entry& entry = at(size_++);
    const bool is_skipped = value.empty() && tag.has_value_at(inlet_.depth);
    entry.tag = std::move(tag);
    entry.value = std::move(value);
    entry.since = ticked_, entry.depth = values_;
    if (is_skipped) entry.tag.kind = Tag::kSkipped;
    high_water_ = std::max(high_water_, values_);
  }

  void pop(Tag& tag, Message& value) {
    Entry& first = ring_[head_];
    if (first.tag.repeats > 0) return pop_repeat(tag);
    tag = std::move(first.tag);
    value = std::move(first.value);
    values_ -= value.empty() ? 0 : 1;
    if (trace::is_on(trace::kQueues) && !value.empty()) record_wait(first, tag.id);
    head_ = (head_ + 1) & mask_;
    --size_;
  }

  /// Call it before changing the queue, to keep the waiting time right.
  void tick(Time now) {
    if (values_ > 0 && now > ticked_) waited_ += (now - ticked_) * static_cast<double>(values_);
    ticked_ = std::max(now, ticked_);
  }

  /// Empties it, and gives its contents to be freed outside the lock.
  std::vector<Entry> take_all();
  FlowStats::Queue stats() const { return {values_, high_water_, dropped_, waited_.count()}; }

 private:
  Entry& at(int64_t position) { return ring_[(head_ + position) & mask_]; }
  void record_wait(const Entry& entry, int64_t id) const;
  void grow();
  void drop_oldest();
  void pop_repeat(Tag& tag);

  const Inlet& inlet_;
  const int reader_;
  const bool drops_;
  std::vector<Entry> ring_;  // Its size is a power of two.
  size_t head_ = 0, mask_ = 0;
  int64_t size_ = 0, values_ = 0, high_water_ = 0, dropped_ = 0;
  Time ticked_;
  std::chrono::duration<double> waited_{};
};

/// Reads queues in lock step. A value from further out stays in its queue until its last part has passed.
class Join {
 public:
  void add(Queue& queue) { queues_.push_back(&queue); }
  const std::vector<Queue*>& queues() const { return queues_; }
  void pair_by_order() { by_order_ = true; }

  bool ready() const;
  /// Adds a row, which has failed or is skipped if any of its inputs has or is. Those that have a value
  /// keep it all the same.
  void take(Rows& rows) {
    if (queues_.size() > 1) return take_paired(rows);
    queues_[0]->pop(rows.tags.emplace_back(), rows.values.emplace_back());
    rows.tags.back().bypassed = false;
  }
  void take_up_to(int64_t count, Rows& rows);

 private:
  void take_paired(Rows& rows);
  Queue* with_bypassed_front() const;

  std::vector<Queue*> queues_;
  bool by_order_ = false;
};

/// When these queues will have a set to take, if no more messages come.
Time time_of_next_set(std::span<Queue* const> queues, const Pairing& pairing);
/// The places of the queues whose first messages are that set.
std::vector<size_t> next_set(std::span<Queue* const> queues, const Pairing& pairing);

}  // namespace hr::flow
