#include "flow/ports.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "flow/call.h"

namespace hr::flow {

struct Ports::Wait {
  Wait(std::string_view what, Timeout timeout) : what(what), timeout(timeout) {
    if (timeout && !(timeout->count() >= 0))
      fail<InputError>("the timeout is ", timeout->count(), "; it must be 0 or more seconds");
  }
  std::string_view what;
  Timeout timeout;
  std::optional<Time> deadline;
  Time still_since;
  uint64_t turns = 0;
};

Ports::Ports(Layout layout)
    : Scheduler(std::move(layout)),
      fed_(layout_.inputs.size()),
      answered_(layout_.outputs.size() + 1),
      is_closed_(layout_.inputs.size()),
      is_drained_(layout_.outputs.size() + 1),
      joins_(layout_.outputs.size() + 1) {
  for (size_t i = 0; i < layout_.outputs.size(); ++i) {
    joins_[i].add(*network_.outputs()[i]);
    joins_.back().add(*network_.outputs()[i]);
  }
}

void Ports::use_as(Use use) {
  if (!only_caller_) only_caller_ = std::this_thread::get_id();
  if (only_caller_ != std::this_thread::get_id()) only_caller_ = std::thread::id();
  if (use == use_) return;
  if (use == Use::kWhole && !layout_.needs_ports.empty())
    fail<ModelError>("this flow can only be used through input(i) and output(i): ", layout_.needs_ports);
  if (use_ != Use::kUndecided) {
    fail<Error>("a flow is used either whole or by ports, and this one is already used ",
                use_ == Use::kWhole ? "whole" : "by ports");
  }
  use_ = use;
}

void Ports::wait(Lock& lock, Signal& signal, Wait& state) {
  const Time now = Clock::now();
  if (!state.deadline || state.turns != turns_taken_) state.still_since = now, state.turns = turns_taken_;
  if (!state.deadline) state.deadline = deadline_of(now, state.timeout);
  if (state.timeout && now >= *state.deadline) fail_to_wait(state.what, *state.timeout);
  if (!state.timeout && now - state.still_since > kStuckTime && only_caller_ == std::this_thread::get_id() &&
      is_at_rest()) {
    if (const std::string jam = describe_jam(); !jam.empty()) {
      const std::string message = join("the flow is stuck: ", jam, ", and no other thread has used the flow");
      // Whole, a full flow is plain back-pressure, and its reader may just be slow to start.
      if (use_ == Use::kPorts)
        fail<Error>(message, "; serve that port first, or pass a timeout to go on waiting");
      log(LogLevel::kWarning, message + "; fetch while you feed, or use map");
      state.still_since = Time::max();
    }
  }
  sleep(lock, signal, *state.deadline);
}

std::span<const std::vector<Queue*>> Ports::fanout_of(size_t input) const {
  const std::span<const std::vector<Queue*>> all = network_.inputs();
  return input == kWhole ? all : all.subspan(input, 1);
}

void Ports::check_count(std::span<const Message> values) const {
  if (values.size() != layout_.inputs.size()) {
    fail<InputError>("the flow takes ", count_of(layout_.inputs.size(), "value"), " (",
                     quote_all(layout_.inputs), "), but got ", values.size());
  }
}

void Ports::check_open(size_t input) const {
  if (is_cancelled()) fail<Error>("the flow was cancelled, so it takes no more messages");
  if (input == kWhole ? std::ranges::count(is_closed_, true) > 0 : is_closed_[input])
    fail<Error>("the flow is closed, so it takes no more messages");
}

int64_t Ports::feed(size_t input, std::span<Message> values, const FeedOptions& options) {
  trace::Span span(trace::kQueues, [&] { return layout_.site.event(trace::Kind::kFeed, "FlowGraph.feed"); });
  Wait state("the flow had no room", options.timeout);
  if (input == kWhole) check_count(values);
  Lock held = lock();
  use_as(input == kWhole ? Use::kWhole : Use::kPorts);
  start(held);
  for (;; wait(held, discarded_.empty() ? room_ : room_or_results_, state)) {
    check_open(input);
    drop_discarded();
    if (room_in(fanout_of(input)) > 0) break;
  }
  const int64_t id = ++fed_[input == kWhole ? 0 : input];
  if (trace::Event* event = span.event()) event->a = id;
  Tag tag = {.id = id};
  if (options.header) tag.edit().header = *options.header;
  const Time now = Clock::now();
  network_.send(fanout_of(input), std::move(tag), values, now);
  advance(now);
  return id;
}

Result Ports::to_result(Rows& rows, size_t row) {
  const Tag& tag = rows.tags[row];
  const Details& details = tag.details();
  const std::span<Message> values = rows.at(row);
  Result result;
  result.id = tag.id;
  result.ids = details.members.empty() ? std::vector{tag.id} : details.members;
  result.path = details.path;
  result.header = details.header;
  if (tag.kind == Tag::kFailed) result.error = details.error;
  result.skipped = !result.error && all_empty(values);
  result.values_.assign(std::make_move_iterator(values.begin()), std::make_move_iterator(values.end()));
  return result;
}

// Notes what the tag tells, and says whether a caller should get it.
bool Ports::is_result(size_t output, const Tag& tag) {
  if (tag.is_control()) {
    if (tag.kind == Tag::kClose) is_drained_[output] = true;
    if (tag.kind == Tag::kFlush) ++flushes_seen_;
    wake_callers();
    return false;
  }
  if (tag.depth == 0) answered_[output] = std::max(answered_[output], tag.id);
  // The tag that follows a message's parts is news only if there were none, or if their generator failed.
  const auto is_deeper = [&](const Queue* queue) { return queue->inlet().depth > tag.depth; };
  if (tag.had_parts && tag.kind != Tag::kFailed && std::ranges::any_of(joins_[output].queues(), is_deeper))
    return false;
  while (!discarded_.empty() && tag.id > discarded_.front().second) discarded_.pop_front();
  return discarded_.empty() || tag.id < discarded_.front().first;
}

template <class Condition>
void Ports::take_while(size_t output, Rows& rows, Condition wanted) {
  Join& join = joins_[output];
  rows.width = join.queues().size();
  // Sending on what waited for room may make more rows ready.
  while (join.ready() && wanted()) {
    const Time now = Clock::now();
    network_.before_reading(join, now);
    do {
      join.take(rows);
      if (!is_result(output, rows.tags.back())) rows.remove_last();
    } while (join.ready() && wanted());
    advance(now);
  }
}

// Results that nobody will fetch must not keep a feed waiting.
void Ports::drop_discarded() {
  Rows none;
  take_while(joins_.size() - 1, none, [&] {
    const Tag& next = network_.outputs()[0]->front().tag;
    return !discarded_.empty() && (next.kind == Tag::kFlush || (next.id >= discarded_.front().first &&
                                                                next.id <= discarded_.front().second));
  });
}

std::optional<Result> Ports::fetch(size_t output, Timeout timeout) {
  trace::Span span(trace::kQueues,
                   [&] { return layout_.site.event(trace::Kind::kFetch, "FlowGraph.fetch"); });
  Wait state("no result came", timeout);
  Rows rows;
  Lock held = lock();
  use_as(output == kWhole ? Use::kWhole : Use::kPorts);
  output = std::min(output, joins_.size() - 1);
  for (;; wait(held, results_, state)) {
    take_while(output, rows, [&] { return rows.size() == 0; });
    if (trace::Event* event = span.event(); event != nullptr && rows.size() > 0) event->a = rows.tags[0].id;
    if (rows.size() > 0) return held.unlock(), to_result(rows, 0);
    if (is_drained_[output] || is_cancelled()) return std::nullopt;
  }
}

void Ports::feed_pending(Pass& pass) {
  if (pass.pending.empty() || (is_cancelled() && pass.first_id > 0)) return;
  check_open(kWhole);
  const Time now = Clock::now();
  for (int64_t room = room_in(network_.inputs()); room > 0 && !pass.pending.empty();
       --room, pass.pending.pop_front()) {
    pass.last_id = ++fed_[0];
    const trace::Span span(trace::kQueues, [&] {
      return layout_.site.event(trace::Kind::kFeed, "FlowGraph.feed", pass.last_id);
    });
    if (pass.first_id == 0) pass.first_id = pass.last_id;
    network_.send(network_.inputs(), {.id = pass.last_id}, pass.pending.front(), now);
  }
  advance(now);
  pass.room = room_in(network_.inputs());
}

void Ports::exchange(Pass& pass) {
  constexpr size_t kMostResults = 64;
  Wait state("", std::nullopt);
  Lock held = lock();
  use_as(Use::kWhole);
  start(held);
  for (const size_t whole = joins_.size() - 1;;
       wait(held, pass.pending.empty() ? results_ : room_or_results_, state)) {
    feed_pending(pass);
    const auto is_flushed = [&] { return pass.flush > 0 && flushes_seen_ >= pass.flush; };
    // The results of earlier feeds come one at a time, so that dropping the pass loses none of them.
    take_while(whole, pass.results, [&] {
      const size_t count = pass.results.size();
      return !is_flushed() && (count == 0 || (count < kMostResults && pass.first_id > 0 &&
                                              pass.results.tags[0].id >= pass.first_id));
    });
    pass.has_ended = is_flushed() || (is_cancelled() && (pass.first_id > 0 || pass.flush > 0)) ||
                     (pass.flush > 0 && is_drained_[whole]);
    if (pass.results.size() > 0 || pass.has_ended || (pass.pending.empty() && pass.flush == 0)) return;
  }
}

void Ports::end_pass(Pass& pass, bool discard) {
  const Lock held = lock();
  if (discard && pass.first_id > 0) discarded_.emplace_back(pass.first_id, pass.last_id);
  if (pass.flush > 0) return;
  use_as(Use::kWhole);
  pass.flush = ++flushes_sent_;
  if (is_cancelled() || std::ranges::count(is_closed_, true) > 0) return;
  Messages nothing(layout_.inputs.size());
  network_.send(network_.inputs(), {.kind = Tag::kFlush}, nothing, Clock::now());
  advance(Clock::now());
}

void Ports::close(size_t input) {
  Lock held = lock();
  if (is_cancelled()) return;
  start(held);
  for (size_t i = 0; i < is_closed_.size() && !is_cancelled(); ++i) {
    if ((input != kWhole && input != i) || is_closed_[i]) continue;
    is_closed_[i] = true;
    Message nothing;
    network_.send(fanout_of(i), {.kind = Tag::kClose}, {&nothing, 1}, Clock::now());
  }
  advance(Clock::now());
  wake_callers();
}

int64_t Ports::abandon() {
  Lock held = lock();
  if (is_cancelled()) return 0;
  int64_t abandoned = fed_[0] - answered_.back();
  if (use_ == Use::kPorts) {
    abandoned = 0;
    for (size_t i = 0; i < layout_.outputs.size(); ++i) {
      for (const size_t input : layout_.inputs_behind[i])
        abandoned = std::max(abandoned, fed_[input] - answered_[i]);
    }
  }
  stop(held);
  return abandoned;
}

}  // namespace hr::flow
