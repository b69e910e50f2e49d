#include "compat/stages/pairing.h"

#include <algorithm>

#include "base/trace.h"

namespace hr::compat {
namespace {

// What went around a window belongs to no set, unless it marks an end, as a message in each other queue then
// does.
bool front_has_no_partners(const flow::Queue& queue) {
  if (queue.empty() || !queue.front().tag.bypassed) return false;
  const flow::Tag& tag = queue.front().tag;
  const bool marks_an_end = tag.details().header.end_of_stream || tag.details().header.end_of_segment;
  return tag.kind == flow::Tag::kFailed || !marks_an_end;
}

// The fronts with the lowest key form the next set. Ids rise along each queue, so the lowest id at a front
// has no partner further back.
uint64_t key_of_front(const flow::Queue& queue, Pairing::Kind kind) {
  if (kind == Pairing::kById) return queue.front().tag.id;
  if (kind == Pairing::kNone) return trace::time_of(queue.front().since);
  return 0;
}

}  // namespace

flow::Time time_of_next_set(std::span<flow::Queue* const> queues, const Pairing& pairing) {
  constexpr flow::Time kAtOnce = flow::Time::min();
  if (std::ranges::none_of(queues, &flow::Queue::empty)) return kAtOnce;
  flow::Time due = flow::Time::max();
  for (const flow::Queue* queue : queues) {
    if (queue->empty()) continue;
    if (pairing.kind == Pairing::kNone || front_has_no_partners(*queue)) return kAtOnce;
    if (pairing.kind != Pairing::kById) continue;
    if (queue->size() > pairing.max_waiting) return kAtOnce;
    due = std::min(due, flow::deadline_of(queue->front().since, pairing.timeout));
  }
  return due;
}

std::vector<size_t> next_set(std::span<flow::Queue* const> queues, const Pairing& pairing) {
  std::vector<size_t> members;
  uint64_t lowest_key = UINT64_MAX;
  for (size_t i = 0; i < queues.size(); ++i) {
    if (queues[i]->empty()) continue;
    if (front_has_no_partners(*queues[i])) return {i};
    const uint64_t key = key_of_front(*queues[i], pairing.kind);
    if (key < lowest_key) {
      lowest_key = key;
      members.clear();
    }
    if (key == lowest_key) members.push_back(i);
  }
  return members;
}

}  // namespace hr::compat
