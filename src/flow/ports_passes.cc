// Callers that get the results of their own messages.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "flow/ports.h"

namespace hr::flow {

void Ports::feed_pending(Pass& pass) {
  if (pass.pending.empty() || is_closed(kWhole) || is_cancelled()) return;
  const Time now = Clock::now();
  for (int64_t room = room_in(network_.inputs()); room > 0 && !pass.pending.empty(); --room) {
    if (pass.last_fed == 0) passes_.emplace(&pass, pass.shared_from_this());
    pass.last_fed = ++fed_[0];
    const trace::Span span(trace::kQueues, [&] {
      return layout_.site.event(trace::Kind::kFeed, "FlowGraph.feed", pass.last_fed);
    });
    network_.send(network_.inputs(), {.id = pass.last_fed, .caller = &pass}, pass.pending.front(), now);
    pass.pending.pop_front();
  }
  advance(now);
  pass.room = room_in(network_.inputs());
}

void Ports::send_flush(Pass& pass) {
  if (pass.last_fed == 0 || pass.is_flush_sent || is_closed(kWhole) || is_cancelled()) return;
  pass.is_flush_sent = true;
  Messages nothing(layout_.inputs.size());
  network_.send(network_.inputs(), {.kind = Tag::kFlush, .caller = &pass}, nothing, Clock::now());
  advance(Clock::now());
}

// Throws if the flow will not take the rest of the source, once what it did take has been answered.
bool Ports::has_ended(const Pass& pass) const {
  if (pass.has_left) fail<Error>("the flow was ended before this map was; read its results first");
  if (pass.is_flush_back || (is_cancelled() && pass.last_fed > 0)) return true;
  const bool is_answered = pass.last_fed == 0 || exits_.back().is_drained;
  if (pass.is_source_done && pass.pending.empty()) return is_answered;
  const bool will_drain = std::ranges::count(is_closed_, false) == 0;
  if (is_cancelled() || (!pass.pending.empty() && (is_answered || !will_drain))) check_open(kWhole);
  return false;
}

bool Ports::exchange(Pass& pass, Rows& results) {
  constexpr size_t kMostResults = 64;
  // A quick source fills the flow in this time, so the threads change over once for many messages.
  constexpr auto kTimeToRead = std::chrono::milliseconds(1);
  Wait state("", std::nullopt);
  Lock held = lock();
  use_as(Use::kWhole);
  start(held);
  pass.thread = std::this_thread::get_id();
  pass.arrived.width = layout_.outputs.size();
  results.width = pass.arrived.width;
  // Other callers' results are moved only while they stand in front of this one's, or leave it no room.
  const auto is_wanted = [&] {
    return pass.arrived.size() < kMostResults && !pass.is_flush_back &&
           (pass.last_answered < pass.last_fed || !pass.pending.empty() || pass.is_source_done);
  };
  while (!pass.is_interrupted) {
    deliver_while(exits_.back(), &pass, is_wanted);
    feed_pending(pass);
    if (pass.is_source_done && pass.pending.empty()) send_flush(pass);
    if (pass.arrived.size() > 0) {
      if (!pass.is_reading || Clock::now() >= pass.asked_at + kTimeToRead) {
        std::swap(pass.arrived, results);
        return true;
      }
      wait(held, source_read_, state, pass.asked_at + kTimeToRead);
      continue;
    }
    if (has_ended(pass)) return false;
    if (exits_.back().join.ready() && is_wanted()) continue;
    if (pass.pending.empty() && !pass.is_source_done && !pass.is_reading) {
      if (!pass.has_reader) return true;
      pass.is_reading = true;
      pass.asked_at = Clock::now();
      pass.asked.notify_one();
    }
    wait(held, pass.pending.empty() ? results_ : room_or_results_, state);
  }
  return false;
}

void Ports::leave(Pass& pass) {
  // Declared before the lock, so that they are freed outside it.
  std::deque<Messages> pending;
  Rows arrived;
  const Lock held = lock();
  pass.has_left = true;
  pass.asked.notify_one();
  std::swap(pending, pass.pending);
  std::swap(arrived, pass.arrived);
  pass.arrived.width = layout_.outputs.size();
  send_flush(pass);
}

bool Ports::await_request(Pass& pass) {
  Lock held = lock();
  pass.asked.wait(held, [&] { return pass.is_reading || pass.has_left; });
  return !pass.has_left;
}

bool Ports::offer(Pass& pass, Messages item) {
  const Lock held = lock();
  if (pass.has_left) return false;
  pass.pending.push_back(std::move(item));
  feed_pending(pass);
  if (pass.pending.empty() && pass.is_awaited) return true;
  pass.is_reading = false;
  source_read_.notify();
  results_.notify();
  return false;
}

void Ports::end_source(Pass& pass, std::exception_ptr error, bool is_interrupted) {
  const Lock held = lock();
  if (pass.has_left) return;
  pass.is_reading = false;
  pass.is_source_done = true;
  pass.source_error = std::move(error);
  pass.is_interrupted = is_interrupted;
  send_flush(pass);
  source_read_.notify();
  results_.notify();
}

}  // namespace hr::flow
