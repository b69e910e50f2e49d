#include "flow/queue.h"

#include <algorithm>
#include <utility>

namespace hr::flow {

void Queue::record_wait(const Entry& entry, int64_t id) const {
  trace::Event event = inlet_.site.event(trace::Kind::kQueueWait, "queue wait", id);
  event.b = entry.depth, event.c = values_;
  event.start = trace::time_of(entry.since), event.end = trace::time_of(ticked_);
  trace::record(event);
}

void Queue::grow() {
  std::vector<Entry> larger(std::max<size_t>(2 * ring_.size(), 4));
  for (int64_t i = 0; i < size_; ++i) larger[i] = std::move(at(i));
  ring_ = std::move(larger);
  mask_ = ring_.size() - 1;
  head_ = 0;
}

// The tag stays, to answer the id. A run of them becomes one, so a source can outrun its reader for ever.
void Queue::drop_oldest() {
  int64_t position = 0;
  while (at(position).value.empty()) ++position;
  Entry& oldest = at(position);
  oldest.value = {};
  oldest.tag.kind = Tag::kSkipped;
  --values_;
  ++dropped_;
  if (position == 0 || inlet_.depth > 0) return;
  Tag& before = at(position - 1).tag;
  const bool are_single = before.details().members.empty() && oldest.tag.details().members.empty();
  if (before.kind != Tag::kSkipped || !are_single || before.id + before.repeats + 1 != oldest.tag.id ||
      before.repeats == UINT32_MAX || before.caller != oldest.tag.caller)
    return;
  ++before.repeats;
  for (; position > 0; --position) at(position) = std::move(at(position - 1));
  head_ = (head_ + 1) & mask_;
  --size_;
}

void Queue::pop_repeat(Tag& tag) {
  Tag& run = ring_[head_].tag;
  tag = {.id = run.id++, .kind = Tag::kSkipped, .caller = run.caller, .shared = std::move(run.shared)};
  --run.repeats;
}

std::vector<Queue::Entry> Queue::take_all() {
  head_ = size_ = values_ = 0;
  return std::exchange(ring_, {});
}

Queue* Join::with_bypassed_front() const {
  const auto found = std::ranges::find_if(queues_, [&](const Queue* queue) {
    return by_order_ && !queue->empty() && queue->front().tag.bypassed;
  });
  return found == queues_.end() ? nullptr : *found;
}

bool Join::ready() const {
  return std::ranges::none_of(queues_, &Queue::empty) || with_bypassed_front() != nullptr;
}

void Join::take_up_to(int64_t count, Rows& rows) {
  const Queue* only = queues_.size() == 1 ? queues_[0] : nullptr;
  for (; count > 0 && (only != nullptr ? !only->empty() : ready()); --count) take(rows);
}

void Join::take_paired(Rows& rows) {
  const std::span<Message> values = rows.add({});
  Tag& row = rows.tags.back();
  if (Queue* alone = with_bypassed_front()) {
    alone->pop(row, values[0]);
    row.bypassed = false;
    return;
  }
  // The deepest input sets the pace. One that has closed early leaves the others' messages as orphans.
  const Queue* lead = *std::ranges::max_element(queues_, {}, [](const Queue* queue) {
    return queue->front().tag.kind == Tag::kClose ? -1 : queue->inlet().depth;
  });
  row = lead->front().tag;
  row.repeats = 0;
  row.bypassed = false;
  for (size_t i = 0; i < queues_.size(); ++i) {
    Queue& queue = *queues_[i];
    Tag tag;
    if (queue.front().tag.kind == Tag::kClose && row.kind != Tag::kClose) {
      tag.kind = Tag::kSkipped;
    } else if (queue.inlet().depth < row.depth) {
      tag = queue.front().tag;
      values[i] = queue.front().value;
    } else {
      queue.pop(tag, values[i]);
    }
    // An outer value's failure has been reported with each of its parts.
    const bool is_reported = row.had_parts && queue.inlet().depth <= row.depth;
    if (tag.kind == Tag::kFailed && row.kind != Tag::kFailed && !is_reported)
      row.set_error(*tag.details().error);
    if (tag.kind == Tag::kSkipped && row.kind == Tag::kValue) row.kind = Tag::kSkipped;
  }
}

// What went around a window belongs to no set, unless it is a mark, which the other queues have too.
static bool goes_alone(const Queue* queue) {
  if (queue->empty() || !queue->front().tag.bypassed) return false;
  const Tag& tag = queue->front().tag;
  return tag.kind == Tag::kFailed ||
         !(tag.details().header.end_of_stream || tag.details().header.end_of_segment);
}

Time time_of_next_set(std::span<Queue* const> queues, const Pairing& pairing) {
  if (std::ranges::none_of(queues, &Queue::empty)) return Time::min();
  Time due = Time::max();
  for (const Queue* queue : queues) {
    if (queue->empty()) continue;
    if (pairing.kind == Pairing::kNone || goes_alone(queue)) return Time::min();
    if (pairing.kind != Pairing::kById) continue;
    if (queue->size() > pairing.most_waiting) return Time::min();
    if (pairing.patience) due = std::min(due, after(queue->front().since, *pairing.patience));
  }
  return due;
}

std::vector<size_t> next_set(std::span<Queue* const> queues, const Pairing& pairing) {
  if (const auto alone = std::ranges::find_if(queues, goes_alone); alone != queues.end())
    return {static_cast<size_t>(alone - queues.begin())};
  // Ids rise along each queue, so the lowest at a front has no partner further back.
  const auto rank_of = [&](const Queue* queue) -> uint64_t {
    return pairing.kind == Pairing::kById   ? queue->front().tag.id
           : pairing.kind == Pairing::kNone ? trace::time_of(queue->front().since)
                                            : 0;
  };
  std::vector<size_t> places;
  for (size_t i = 0; i < queues.size(); ++i) {
    if (queues[i]->empty()) continue;
    if (!places.empty() && rank_of(queues[i]) < rank_of(queues[places[0]])) places.clear();
    if (places.empty() || rank_of(queues[i]) == rank_of(queues[places[0]])) places.push_back(i);
  }
  return places;
}

}  // namespace hr::flow
