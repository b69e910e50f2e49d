#include "flow/ports.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "flow/call.h"

namespace hr::flow {
namespace {

void note_thread(std::optional<std::thread::id>& only) {
  if (!only) only = std::this_thread::get_id();
  if (only != std::this_thread::get_id()) only = std::thread::id();
}

// An output that has closed early shows its close beside the others' messages.
Caller* next_caller(const Join& join) {
  for (const Queue* queue : join.queues()) {
    if (Caller* caller = queue->front().tag.caller) return caller;
  }
  return nullptr;
}

}  // namespace

Ports::Wait::Wait(std::string_view what, Timeout timeout) : what(what), timeout(timeout) {
  if (timeout && !(timeout->count() >= 0))
    fail<InputError>("the timeout is ", timeout->count(), "; it must be 0 or more seconds");
}

Ports::Ports(Layout layout)
    : Scheduler(std::move(layout)),
      fed_(layout_.inputs.size()),
      is_closed_(layout_.inputs.size()),
      exits_(layout_.outputs.size() + 1) {
  for (size_t i = 0; i < layout_.outputs.size(); ++i) {
    exits_[i].join.add(*network_.outputs()[i]);
    exits_.back().join.add(*network_.outputs()[i]);
  }
  for (const Queue& queue : network_.queues()) capacity_ += queue.room();
}

void Ports::use_as(Use use) {
  note_thread(only_caller_);
  if (use == use_) return;
  if (use == Use::kWhole && !layout_.needs_ports.empty())
    fail<ModelError>("this flow can only be used through input(i) and output(i): ", layout_.needs_ports);
  if (use_ != Use::kUndecided) {
    fail<Error>("a flow is used either whole or by ports, and this one is already used ",
                use_ == Use::kWhole ? "whole" : "by ports");
  }
  use_ = use;
}

void Ports::wait(Lock& lock, Signal& signal, Wait& state, Time until) {
  const Time now = Clock::now();
  if (!state.deadline || state.turns != turns_taken_) {
    state.still_since = now;
    state.turns = turns_taken_;
  }
  if (!state.deadline) state.deadline = deadline_of(now, state.timeout);
  if (state.timeout && now >= *state.deadline) fail_to_wait(state.what, *state.timeout);
  if (!state.timeout && now - state.still_since > kStuckTime && only_caller_ == std::this_thread::get_id() &&
      is_at_rest()) {
    const bool is_backed_up = !state.what.empty() && exits_.back().unfetched.size() >= capacity_;
    const std::string jam = is_backed_up ? "the results of `feed` wait to be fetched" : describe_jam();
    if (!jam.empty()) {
      const std::string message = join("the flow is stuck: ", jam, ", and no other thread has used the flow");
      // Whole, a full flow is plain back-pressure, and its reader may just be slow to start.
      if (use_ == Use::kPorts)
        fail<Error>(message, "; serve that port first, or pass a timeout to go on waiting");
      log(LogLevel::kWarning, message + "; fetch while you feed, or use map");
      state.still_since = Time::max();
    }
  }
  sleep(lock, signal, std::min(*state.deadline, until));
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

bool Ports::is_closed(size_t input) const {
  return input == kWhole ? std::ranges::count(is_closed_, true) > 0 : is_closed_[input];
}

void Ports::check_open(size_t input) const {
  if (is_closed(input)) fail<Error>("the flow is closed, so it takes no more messages");
  if (is_cancelled()) fail<Error>("the flow was cancelled, so it takes no more messages");
}

int64_t Ports::feed(size_t input, std::span<Message> values, const FeedOptions& options) {
  trace::Span span(trace::kQueues, [&] { return layout_.site.event(trace::Kind::kFeed, "FlowGraph.feed"); });
  Wait state("the flow had no room", options.timeout);
  if (input == kWhole) check_count(values);
  Lock held = lock();
  use_as(input == kWhole ? Use::kWhole : Use::kPorts);
  start(held);
  Exit& whole = exits_.back();
  const auto may_set_aside = [&] { return whole.unfetched.size() < capacity_; };
  for (;; wait(held, passes_.empty() ? room_ : room_or_results_, state)) {
    check_open(input);
    // A map that is not being read must not keep a feed waiting.
    if (!passes_.empty() && room_in(fanout_of(input)) <= 0) deliver_while(whole, nullptr, may_set_aside);
    if (room_in(fanout_of(input)) > 0 && may_set_aside()) break;
  }
  const int64_t id = ++fed_[input == kWhole ? 0 : input];
  last_fed_ = id;
  if (trace::Event* event = span.event()) event->a = id;
  Tag tag = {.id = id};
  if (options.header) tag.edit().header = *options.header;
  const Time now = Clock::now();
  network_.send(fanout_of(input), std::move(tag), values, now);
  advance(now);
  // A fetch that was waiting now has a reason to move the results of maps out of its way.
  if (!passes_.empty()) wake_callers();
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
bool Ports::is_result(Exit& exit, const Tag& tag) {
  if (tag.kind == Tag::kClose) {
    exit.is_drained = true;
    wake_callers();
  }
  if (tag.is_control()) return false;
  if (tag.depth == 0) exit.answered = std::max(exit.answered, tag.id);
  if (tag.depth > 0) ++exit.parts;
  // The tag that follows a message's parts is news only if there were none, or if their generator failed.
  const auto is_deeper = [&](const Queue* queue) { return queue->inlet().depth > tag.depth; };
  return !tag.had_parts || tag.kind == Tag::kFailed || std::ranges::none_of(exit.join.queues(), is_deeper);
}

void Ports::deliver_to_fetch(Exit& exit) {
  taken_.width = exit.join.queues().size();
  exit.join.take(taken_);
  const Tag& tag = taken_.tags[0];
  if (tag.depth == 0) last_answered_ = std::max(last_answered_, tag.id);
  if (is_result(exit, tag)) exit.unfetched.push_back(to_result(taken_, 0));
  taken_.clear();
}

void Ports::deliver_to(Pass& pass) {
  Exit& whole = exits_.back();
  whole.join.take(pass.arrived);
  const Tag& tag = pass.arrived.tags.back();
  if (tag.depth == 0) pass.last_answered = std::max(pass.last_answered, tag.id);
  pass.is_flush_back = tag.kind == Tag::kFlush;
  if (!is_result(whole, tag) || pass.has_left) pass.arrived.remove_last();
  if (pass.is_flush_back) passes_.erase(&pass);
}

void Ports::deliver_while(Exit& exit, const Caller* self, const std::function<bool()>& wanted) {
  bool has_served_others = false;
  // Sending on what waited for room may make more rows ready.
  while (exit.join.ready() && wanted()) {
    const Time now = Clock::now();
    network_.before_reading(exit.join, now);
    do {
      Caller* const caller = next_caller(exit.join);
      has_served_others |= caller != self;
      caller == nullptr ? deliver_to_fetch(exit) : deliver_to(static_cast<Pass&>(*caller));
    } while (exit.join.ready() && wanted());
    advance(now);
  }
  if (has_served_others) wake_callers();
}

std::optional<Result> Ports::fetch(size_t output, Timeout timeout) {
  trace::Span span(trace::kQueues,
                   [&] { return layout_.site.event(trace::Kind::kFetch, "FlowGraph.fetch"); });
  Wait state("no result came", timeout);
  Lock held = lock();
  use_as(output == kWhole ? Use::kWhole : Use::kPorts);
  note_thread(only_fetcher_);
  Exit& exit = output == kWhole ? exits_.back() : exits_[output];
  // The results of a map stay in the queues, where they hold that map back, unless they are in the way.
  const auto is_wanted = [&] {
    return exit.unfetched.empty() && (passes_.empty() || last_answered_ < last_fed_ || is_closed(kWhole));
  };
  for (;; wait(held, results_, state)) {
    deliver_while(exit, nullptr, is_wanted);
    if (!exit.unfetched.empty()) break;
    if (exit.overflow > 0) {
      fail<Error>("the flow was finished with more results than it could keep, so the last ", exit.overflow,
                  " are gone; fetch them before it ends");
    }
    if (exit.is_drained || is_cancelled()) return std::nullopt;
  }
  if (exit.unfetched.size() == capacity_) wake_callers();
  Result result = std::move(exit.unfetched.front());
  exit.unfetched.pop_front();
  if (trace::Event* event = span.event()) event->a = result.id;
  return result;
}

void Ports::close_inputs(Lock& lock, size_t input) {
  if (is_cancelled()) return;
  start(lock);
  for (size_t i = 0; i < is_closed_.size() && !is_cancelled(); ++i) {
    if ((input != kWhole && input != i) || is_closed_[i]) continue;
    is_closed_[i] = true;
    Message nothing;
    network_.send(fanout_of(i), {.kind = Tag::kClose}, {&nothing, 1}, Clock::now());
  }
  advance(Clock::now());
  wake_callers();
}

void Ports::close(size_t input) {
  Lock held = lock();
  close_inputs(held, input);
}

int64_t Ports::count_unanswered() const {
  if (use_ != Use::kPorts) return fed_[0] - exits_.back().answered;
  int64_t count = 0;
  for (size_t i = 0; i < layout_.outputs.size(); ++i) {
    for (const size_t input : layout_.inputs_behind[i])
      count = std::max(count, fed_[input] - exits_[i].answered);
  }
  return count;
}

int64_t Ports::abandon() {
  // Declared before the lock, so that they are freed outside it.
  std::vector<std::deque<Result>> unfetched;
  Lock held = lock();
  if (is_cancelled()) return 0;
  std::set<int64_t> set_aside;
  for (const Result& result : exits_.back().unfetched) set_aside.insert(result.id);
  const int64_t abandoned = count_unanswered() + std::ssize(set_aside);
  for (Exit& exit : exits_) unfetched.push_back(std::exchange(exit.unfetched, {}));
  stop(held);
  return abandoned;
}

}  // namespace hr::flow
