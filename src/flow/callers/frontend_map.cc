// The flow's side of `map`. mapping.cc has the caller's and the reader's.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "flow/callers/frontend.h"

namespace hr::flow {

// Feeds as much as fits, and after the source's last item a flush.
void Frontend::feed_pending(MapState& map) {
  if (map.has_reader) map.inbox.move_to(map.pending);
  if (!map.pending.empty() && !is_closed(kWhole) && !is_cancelled()) {
    const Time now = Clock::now();
    const auto inputs = fanout_of(kWhole);
    for (int64_t room = room_in(inputs); room > 0 && !map.pending.empty(); --room) {
      if (map.last_fed == 0) maps_.emplace(&map, map.shared_from_this());
      map.last_fed = take_ordered_id(kWhole);
      const trace::Span span(trace::kQueues, [&] {
        return layout_.site.event(trace::Kind::kFeed, "FlowGraph.feed", map.last_fed);
      });
      network_.send(inputs, {.id = map.last_fed, .caller = &map}, map.pending.front(), now);
      map.pending.pop_front();
    }
    advance(now);
    map.room = room_in(inputs);
  }
  if (map.is_source_done && map.pending.empty()) send_flush(map);
}

void Frontend::send_flush(MapState& map) {
  if (map.last_fed == 0 || map.is_flush_sent || is_closed(kWhole) || is_cancelled()) return;
  map.is_flush_sent = true;
  Tag flush = {.kind = Tag::kFlush, .caller = &map};
  flush.edit().flushed_caller = map.shared_from_this();
  Messages nothing(layout_.inputs.size());
  const Time now = Clock::now();
  network_.send(fanout_of(kWhole), std::move(flush), nothing, now);
  advance(now);
}

// Throws if the flow will not take the rest of the source, once what it did take has been answered.
bool Frontend::has_map_ended(const MapState& map) {
  if (map.has_left) fail<Error>("the flow was ended before this map was; read its results first");
  if (map.is_flush_back || (is_cancelled() && map.last_fed > 0)) return true;
  const bool is_answered = map.last_fed == 0 || whole().is_drained;
  if (map.is_source_done && map.pending.empty()) return is_answered;
  const bool will_drain = std::ranges::count(is_closed_, false) == 0;
  if (is_cancelled() || (!map.pending.empty() && (is_answered || !will_drain))) check_open(kWhole);
  return false;
}

bool Frontend::step_map(MapState& map, Rows& results) {
  constexpr size_t kMaxResults = 64;
  // A quick source fills the flow in this time, so the threads change over once for many messages.
  constexpr auto kTimeToRead = std::chrono::milliseconds(1);
  Lock held = lock();
  use_as(Use::kWhole);
  start(held);
  map.thread = std::this_thread::get_id();
  map.arrived.width = layout_.outputs.size();
  results.width = map.arrived.width;
  // Other callers' results are moved only while they stand in front of this one's, or leave it no room.
  const auto is_wanted = [&] {
    return map.arrived.size() < kMaxResults && !map.is_flush_back &&
           (map.last_answered < map.last_fed || !map.pending.empty() || map.is_source_done);
  };
  Wait state;
  while (!map.is_interrupted) {
    const bool lets_reader_run = map.is_reading && Clock::now() < map.read_until;
    if (map.has_reader && !lets_reader_run) map.inbox.set_open(false);
    deliver_while(whole(), &map, is_wanted);
    feed_pending(map);
    if (map.arrived.size() > 0) {
      if (lets_reader_run) {
        wait(held, reader_stopped_, state, map.read_until);
        continue;
      }
      std::swap(map.arrived, results);
      return true;
    }
    if (has_map_ended(map)) return false;
    if (whole().join.ready() && is_wanted()) continue;
    if (map.pending.empty() && !map.is_source_done && !map.is_reading) {
      if (!map.has_reader) return true;
      map.is_reading = true;
      map.read_until = Clock::now() + kTimeToRead;
      map.inbox.set_open(true);
      map.asked.notify_one();
      continue;
    }
    wait(held, map.pending.empty() ? results_ : room_or_results_, state,
         lets_reader_run ? map.read_until : Time::max());
  }
  return false;
}

void Frontend::leave(MapState& map) {
  // Declared before the lock, so that they are freed outside it.
  std::deque<Messages> pending;
  Rows arrived;
  const Lock held = lock();
  map.has_left = true;
  map.asked.notify_one();
  std::swap(pending, map.pending);
  map.inbox.set_open(false);
  map.inbox.move_to(pending);
  std::swap(arrived, map.arrived);
  map.arrived.width = layout_.outputs.size();
  send_flush(map);
}

bool Frontend::await_demand(MapState& map) {
  Lock held = lock();
  map.asked.wait(held, [&] { return map.is_reading || map.has_left; });
  return !map.has_left;
}

void Frontend::stop_reading(MapState& map) {
  map.is_reading = false;
  reader_stopped_.notify();
  results_.notify();
  room_or_results_.notify();
}

std::optional<int64_t> Frontend::offer(MapState& map, Messages item) {
  const Lock held = lock();
  if (map.has_left) return std::nullopt;
  map.inbox.move_to(map.pending);
  map.pending.push_back(std::move(item));
  feed_pending(map);
  if (map.pending.empty() && map.is_awaited) return map.room;
  stop_reading(map);
  return std::nullopt;
}

void Frontend::end_source(MapState& map, std::exception_ptr error, bool is_interrupted) {
  const Lock held = lock();
  if (map.has_left) return;
  map.is_source_done = true;
  map.source_error = std::move(error);
  map.is_interrupted = is_interrupted;
  feed_pending(map);
  stop_reading(map);
}

}  // namespace hr::flow
