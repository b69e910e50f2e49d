#include "flow/ports.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "flow/call.h"

namespace hr::flow {

// How long a full flow must stand still before a caller without a timeout hears of it.
static constexpr auto kStuckTime = std::chrono::seconds(3);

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

std::string Ports::describe_jam() {
  const auto edge = [&](const Queue& queue) {
    return join(layout_.describe(queue.inlet().source), " -> ",
                quote(queue.reader() < 0 ? queue.inlet().name : layout_.stages[queue.reader()].name));
  };
  // The full queue furthest downstream holds up all those before it.
  for (auto queue = network_.queues().rbegin(); queue != network_.queues().rend(); ++queue) {
    if (queue->room() > 0) continue;
    if (queue->reader() < 0) return join("the edge ", edge(*queue), " is full and waits to be fetched");
    const std::vector<Queue*>& partners = network_.stages()[queue->reader()].join.queues();
    const auto empty = std::ranges::find_if(partners, &Queue::empty);
    return join("the edge ", edge(*queue), " is full",
                empty != partners.end() ? join(" and waits for ", edge(**empty)) : "");
  }
  return "";
}

void Ports::wait(Lock& lock, Signal& signal, Wait& state) {
  const Time now = Clock::now();
  if (!state.deadline || state.turns != turns_taken_) state.still_since = now, state.turns = turns_taken_;
  if (!state.deadline) state.deadline = state.timeout ? after(now, *state.timeout) : Time::max();
  if (now >= *state.deadline) {
    const std::string jam = describe_jam();
    fail<TimeoutError>(state.what, " within ", state.timeout->count(), " s", jam.empty() ? "" : ": ", jam);
  }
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

int64_t Ports::accept(size_t input, std::span<Message> values, const std::optional<Header>& header) {
  Tag tag = {.id = ++fed_[input == kWhole ? 0 : input]};
  const int64_t id = tag.id;
  if (header) tag.edit().header = *header;
  const Time now = Clock::now();
  network_.send(fanout_of(input), std::move(tag), values, now);
  advance(now);
  return id;
}

int64_t Ports::feed(size_t input, std::span<Message> values, const FeedOptions& options) {
  Wait state("the flow had no room", options.timeout);
  if (input == kWhole) check_count(values);
  Lock held = lock();
  use_as(input == kWhole ? Use::kWhole : Use::kPorts);
  start(held);
  for (;; wait(held, discarded_.empty() ? room_ : room_or_results_, state)) {
    check_open(input);
    drop_discarded();
    if (room_in(fanout_of(input)) > 0) return accept(input, values, options.header);
  }
}

std::optional<Result> Ports::to_result(size_t output) {
  const Tag& tag = row_.tags[0];
  const bool ends_parts = std::ranges::any_of(
      joins_[output].queues(), [&](const Queue* queue) { return queue->inlet().depth > tag.depth; });
  if (tag.depth == 0) answered_[output] = std::max(answered_[output], tag.id);
  // The tag that follows a message's parts is news only if there were none, or if their generator failed.
  if (ends_parts && tag.had_parts && tag.kind != Tag::kFailed) return std::nullopt;
  while (!discarded_.empty() && tag.id > discarded_.front().second) discarded_.pop_front();
  if (!discarded_.empty() && tag.id >= discarded_.front().first) return std::nullopt;
  const Details& details = tag.details();
  Result result;
  result.id = tag.id;
  result.ids = details.members.empty() ? std::vector{tag.id} : details.members;
  result.path = details.path;
  result.header = details.header;
  if (tag.kind == Tag::kFailed) result.error = details.error;
  result.skipped = !result.error && all_empty(row_.values);
  result.values_ = std::move(row_.values);
  return result;
}

std::optional<Result> Ports::take_row(size_t output) {
  Join& join = joins_[output];
  const Time now = Clock::now();
  row_.width = join.queues().size();
  network_.before_reading(join, now);
  join.take(row_);
  const Tag& tag = row_.tags[0];
  if (tag.kind == Tag::kClose) is_drained_[output] = true;
  if (tag.kind == Tag::kFlush) ++flushes_seen_;
  if (tag.is_control()) wake_callers();
  std::optional<Result> result = tag.is_control() ? std::nullopt : to_result(output);
  row_.clear();
  advance(now);
  return result;
}

std::optional<Result> Ports::take(size_t output, int64_t last_flush) {
  while (joins_[output].ready() && flushes_seen_ < last_flush) {
    if (std::optional<Result> result = take_row(output)) return result;
  }
  return std::nullopt;
}

// Results that nobody will fetch must not keep a feed waiting.
void Ports::drop_discarded() {
  while (!discarded_.empty() && joins_.back().ready()) {
    const Tag& next = network_.outputs()[0]->front().tag;
    if (next.kind != Tag::kFlush &&
        (next.id < discarded_.front().first || next.id > discarded_.front().second))
      return;
    take_row(joins_.size() - 1);
  }
}

std::optional<Result> Ports::fetch(size_t output, Timeout timeout) {
  Wait state("no result came", timeout);
  Lock held = lock();
  use_as(output == kWhole ? Use::kWhole : Use::kPorts);
  output = std::min(output, joins_.size() - 1);
  for (;; wait(held, results_, state)) {
    if (std::optional<Result> result = take(output)) return result;
    if (is_drained_[output] || is_cancelled()) return std::nullopt;
  }
}

std::optional<Result> Ports::exchange(Pass& pass) {
  Wait state("", std::nullopt);
  Lock held = lock();
  use_as(Use::kWhole);
  start(held);
  for (const size_t whole = joins_.size() - 1;;
       wait(held, pass.pending ? room_or_results_ : results_, state)) {
    if (pass.pending && !is_cancelled() && room_in(network_.inputs()) > 0) {
      check_open(kWhole);
      pass.last_id = accept(kWhole, *pass.pending, std::nullopt);
      if (pass.first_id == 0) pass.first_id = pass.last_id;
      pass.pending.reset();
    }
    if (std::optional<Result> result = take(whole, pass.flush > 0 ? pass.flush : INT64_MAX)) return result;
    if (is_cancelled() && pass.first_id == 0 && pass.pending) check_open(kWhole);
    pass.has_ended =
        is_cancelled() || (pass.flush > 0 && (flushes_seen_ >= pass.flush || is_drained_[whole]));
    if (pass.has_ended || (!pass.pending && pass.flush == 0)) return std::nullopt;
  }
}

void Ports::end_pass(Pass& pass, bool discard) {
  const Lock held = lock();
  if (discard && pass.first_id > 0) discarded_.emplace_back(pass.first_id, pass.last_id);
  if (pass.flush > 0 || is_cancelled()) return;
  use_as(Use::kWhole);
  pass.flush = ++flushes_sent_;
  if (std::ranges::count(is_closed_, true) > 0) return;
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

int64_t Ports::cancel() {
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
