#include "flow/runtime/queue.h"

#include <algorithm>
#include <utility>

namespace hr::flow {
namespace {

// The tags of dropped messages need some room too, where they cannot merge.
int64_t entry_limit(const Edge& edge) {
  return edge.drops ? 4 * edge.inlet.capacity + 4096 : edge.inlet.capacity;
}

// Whether the skipped message `next` can be counted in the repeats of `run`.
bool continues_run(const Tag& run, const Tag& next) {
  const bool are_single = run.details().members.empty() && next.details().members.empty();
  return run.kind == Tag::kSkipped && are_single && run.repeats < UINT32_MAX && run.caller == next.caller;
}

}  // namespace

Queue& Edge::drop_oldest() {
  for (Queue* queue : drop_candidates)
    queue->is_drop_candidate_ = queue->position_of_first_value() < queue->size();
  std::erase_if(drop_candidates, [](const Queue* queue) { return !queue->is_drop_candidate_; });
  Queue& oldest = *std::ranges::min(drop_candidates, {}, [](const Queue* queue) {
    return queue->peek(queue->position_of_first_value()).arrival;
  });
  oldest.drop_first_value();
  --values;
  ++dropped;
  return oldest;
}

Queue::Queue(Edge& edge, Lane& lane, int64_t reserved)
    : edge_(edge),
      lane_(lane),
      limit_(entry_limit(edge)),
      reserved_(edge.drops ? limit_ : std::min(reserved, limit_)) {}

void Queue::become_drop_candidate() {
  if (is_drop_candidate_) return;
  is_drop_candidate_ = true;
  edge_.drop_candidates.push_back(this);
}

int64_t Queue::position_of_first_value() const {
  int64_t position = 0;
  while (position < size_ && peek(position).value.empty()) ++position;
  return position;
}

// The tag stays, to answer the id. A run of such tags becomes one, so a source can outrun its reader for
// ever.
void Queue::drop_first_value() {
  int64_t position = position_of_first_value();
  Entry& dropped = at(position);
  dropped.value = {};
  dropped.tag.kind = Tag::kSkipped;
  if (position == 0 || inlet().depth > 0) return;
  Tag& before = at(position - 1).tag;
  const int64_t last_id = before.repeats > 0 ? edge_.last_id_in_run : before.id;
  if (dropped.tag.id <= last_id || !continues_run(before, dropped.tag)) return;
  if (dropped.tag.id != last_id + 1) edge_.id_gaps.push_back({last_id, dropped.tag.id});
  edge_.last_id_in_run = dropped.tag.id;
  ++before.repeats;
  for (; position > 0; --position) at(position) = std::move(at(position - 1));
  head_ = (head_ + 1) & mask_;
  --size_;
}

void Queue::pop_repeat(Tag& tag) {
  Tag& run = ring_[head_].tag;
  tag = {.id = run.id, .kind = Tag::kSkipped, .caller = run.caller, .shared = std::move(run.shared)};
  --run.repeats;
  std::deque<Edge::IdGap>& gaps = edge_.id_gaps;
  if (!gaps.empty() && gaps.front().before == run.id) {
    run.id = gaps.front().after;
    gaps.pop_front();
  } else {
    ++run.id;
  }
}

void Queue::record_wait(const Entry& entry, int64_t id) const {
  trace::Event event = inlet().site.event(trace::Kind::kQueueWait, "queue wait", id);
  event.b = entry.depth;
  event.c = edge_.values;
  event.start = trace::time_of(entry.since);
  event.end = trace::time_of(edge_.ticked);
  trace::record(event);
}

void Queue::grow() {
  std::vector<Entry> larger(std::max<size_t>(2 * ring_.size(), 1));
  for (int64_t i = 0; i < size_; ++i) larger[i] = std::move(at(i));
  ring_ = std::move(larger);
  mask_ = ring_.size() - 1;
  head_ = 0;
}

std::vector<Queue::Entry> Queue::take_all() {
  for (int64_t i = 0; i < size_; ++i) {
    if (!peek(i).value.empty()) --edge_.values;
  }
  head_ = 0;
  size_ = 0;
  return std::exchange(ring_, {});
}

int64_t room_in(std::span<const std::vector<Queue*>> fanout) {
  int64_t room = INT64_MAX;
  for (const std::vector<Queue*>& readers : fanout) {
    // Readers tend to run in order, so the last one's queue is the likeliest to be still full.
    for (size_t i = readers.size(); i > 0 && room > 0; --i) room = std::min(room, readers[i - 1]->room());
  }
  return room;
}

bool Join::all_have_entries() const {
  for (size_t checked = 0; checked < queues_.size(); ++checked) {
    if (queues_[search_start_]->empty()) return false;
    ++search_start_;
    if (search_start_ == queues_.size()) search_start_ = 0;
  }
  return true;
}

Queue* Join::with_bypassed_front() const {
  if (!by_order_) return nullptr;
  for (Queue* queue : queues_) {
    if (!queue->empty() && queue->front().tag.bypassed) return queue;
  }
  return nullptr;
}

uint64_t Join::next_arrival() const {
  uint64_t latest = 0;
  for (const Queue* queue : queues_) {
    if (!queue->empty()) latest = std::max(latest, queue->front().arrival);
  }
  return latest;
}

bool Join::next_is_call(int depth) const {
  bool reaches_depth = false;
  for (const Queue* queue : queues_) {
    const Tag& tag = queue->front().tag;
    if (tag.kind != Tag::kValue || tag.is_unwanted()) return false;
    if (tag.depth == depth) reaches_depth = true;
  }
  return reaches_depth;
}

void Join::take_up_to(int64_t count, Rows& rows) {
  if (queues_.size() == 1 && !queues_[0]->edge().drops) {
    // Each entry is one row here, so they can be added in one step.
    Queue& queue = *queues_[0];
    const size_t first = rows.size();
    const size_t end = first + static_cast<size_t>(std::min(count, queue.size()));
    rows.tags.resize(end);
    rows.values.resize(end);
    for (size_t row = first; row < end; ++row) {
      queue.pop(rows.tags[row], rows.values[row]);
      rows.tags[row].bypassed = false;
    }
    return;
  }
  for (; count > 0 && ready(); --count) take(rows);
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

}  // namespace hr::flow
