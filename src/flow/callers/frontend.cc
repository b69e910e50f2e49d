// Feeding, fetching, closing and cancelling.
#include "flow/callers/frontend.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "flow/callers/results.h"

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

void check_timeout(Timeout timeout) {
  if (timeout && !(timeout->count() >= 0))
    fail<InputError>("the timeout is ", timeout->count(), "; it must be 0 or more seconds");
}

Frontend::Frontend(Layout layout)
    : Scheduler(std::move(layout)),
      last_ids_(layout_.inputs.size()),
      is_closed_(layout_.inputs.size()),
      outputs_(layout_.outputs.size() + 1),
      requests_(layout_, network_) {
  const Lane& lane = network_.ordered_lane();
  for (size_t i = 0; i < layout_.outputs.size(); ++i) outputs_[i].join.add(*lane.outputs.queues()[i]);
  whole().join = lane.outputs;
  for (const Queue& queue : lane.queues) capacity_ += queue.room();
}

void Frontend::use_as(Use use) {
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

void Frontend::wait(Lock& lock, Signal& signal, Wait& state, Time until) {
  const Time now = Clock::now();
  if (!state.deadline || state.tasks_begun != tasks_begun_) {
    state.still_since = now;
    state.tasks_begun = tasks_begun_;
  }
  if (!state.deadline) state.deadline = deadline_of(now, state.timeout);
  if (state.timeout && now >= *state.deadline) fail_to_wait(state.failure, *state.timeout);
  if (!state.timeout && now - state.still_since > kStuckTime) report_if_stuck(state);
  sleep(lock, signal, std::min(*state.deadline, until));
}

void Frontend::report_if_stuck(Wait& state) {
  if (only_caller_ != std::this_thread::get_id() || !is_at_rest()) return;
  const bool is_backed_up = !state.failure.empty() && whole().unfetched.size() >= capacity_;
  const std::string jam = is_backed_up ? "the results of `feed` wait to be fetched" : describe_jam();
  if (jam.empty()) return;
  const std::string message = join("the flow is stuck: ", jam, ", and no other thread has used the flow");
  if (use_ == Use::kPorts)
    fail<Error>(message, "; serve that port first, or pass a timeout to go on waiting");
  // Used whole, a full flow is plain back-pressure, and its reader may just be slow to start.
  log(LogLevel::kWarning, message + "; fetch while you feed, or use map");
  state.still_since = Time::max();
}

std::span<const std::vector<Queue*>> Frontend::fanout_of(size_t input) {
  const std::span<const std::vector<Queue*>> all = network_.ordered_lane().inputs;
  return input == kWhole ? all : all.subspan(input, 1);
}

void Frontend::check_count(std::span<const Message> values) const {
  if (values.size() != layout_.inputs.size()) {
    fail<InputError>("the flow takes ", count_of(layout_.inputs.size(), "value"), " (",
                     quote_all(layout_.inputs), "), but got ", values.size());
  }
}

bool Frontend::is_closed(size_t input) const {
  return input == kWhole ? std::ranges::count(is_closed_, true) > 0 : is_closed_[input];
}

void Frontend::check_open(size_t input) const {
  if (is_closed(input)) fail<Error>("the flow is closed, so it takes no more messages");
  if (is_cancelled()) fail<Error>("the flow was cancelled, so it takes no more messages");
}

int64_t Frontend::take_id(size_t input) {
  int64_t& last = last_ids_[input == kWhole ? 0 : input];
  ++last;
  return last;
}

// Requests take ids in between, so those of the ordered lane are noted for `count_unanswered`.
int64_t Frontend::take_ordered_id(size_t input) {
  const int64_t id = take_id(input);
  if (input != kWhole) return id;
  if (!ordered_ids_.empty() && ordered_ids_.back().last + 1 == id) {
    ordered_ids_.back().last = id;
    return id;
  }
  while (!ordered_ids_.empty() && ordered_ids_.front().last <= whole().answered) ordered_ids_.pop_front();
  ordered_ids_.push_back({id, id});
  return id;
}

int64_t Frontend::feed(size_t input, std::span<Message> values, const FeedOptions& options) {
  trace::Span span(trace::kQueues, [&] { return layout_.site.event(trace::Kind::kFeed, "FlowGraph.feed"); });
  check_timeout(options.timeout);
  if (input == kWhole) check_count(values);
  Lock held = lock();
  use_as(input == kWhole ? Use::kWhole : Use::kPorts);
  start(held);

  const auto has_room = [&] { return room_in(fanout_of(input)) > 0; };
  const auto may_set_aside = [&] { return whole().unfetched.size() < capacity_; };
  Wait state = {"the flow had no room", options.timeout};
  while (true) {
    check_open(input);
    // A map that is not being read must not keep a feed waiting.
    if (!maps_.empty() && !has_room()) deliver_while(whole(), nullptr, may_set_aside);
    if (has_room() && may_set_aside()) break;
    wait(held, maps_.empty() ? room_ : room_or_results_, state);
  }

  const int64_t id = take_ordered_id(input);
  last_fed_ = id;
  if (trace::Event* event = span.event()) event->a = id;
  Tag tag = {.id = id};
  if (options.header) tag.edit().header = *options.header;
  const Time now = Clock::now();
  network_.send(fanout_of(input), std::move(tag), values, now);
  advance(now);
  // A fetch that was waiting now has a reason to move the results of maps out of its way.
  if (!maps_.empty()) wake_callers();
  return id;
}

void Frontend::note_arrival(OutputPort& output, const Tag& tag) {
  if (tag.kind == Tag::kClose) {
    output.is_drained = true;
    wake_callers();
  }
  if (tag.is_control()) return;
  if (tag.depth == 0) {
    output.answered = std::max(output.answered, tag.id);
  } else {
    ++output.parts;
  }
}

void Frontend::deliver_to_fetch(OutputPort& output) {
  taken_.width = output.join.queues().size();
  output.join.take(taken_);
  const Tag& tag = taken_.tags[0];
  note_arrival(output, tag);
  if (tag.depth == 0) last_answered_ = std::max(last_answered_, tag.id);
  if (is_result(tag, output.join)) output.unfetched.push_back(to_result(taken_, 0));
  taken_.clear();
}

void Frontend::deliver_to(MapState& map) {
  Join& join = whole().join;
  join.take(map.arrived);
  const Tag& tag = map.arrived.tags.back();
  note_arrival(whole(), tag);
  if (tag.depth == 0) map.last_answered = std::max(map.last_answered, tag.id);
  map.is_flush_back = tag.kind == Tag::kFlush;
  if (!is_result(tag, join) || map.has_left) map.arrived.remove_last();
  if (map.is_flush_back) maps_.erase(&map);
}

void Frontend::deliver_while(OutputPort& output, const Caller* self, const std::function<bool()>& wanted) {
  bool has_served_others = false;
  // Sending on what waited for room may make more rows ready.
  while (output.join.ready() && wanted()) {
    const Time now = Clock::now();
    network_.before_reading(output.join, now);
    do {
      Caller* const caller = next_caller(output.join);
      if (caller != self) has_served_others = true;
      if (caller == nullptr) {
        deliver_to_fetch(output);
      } else {
        deliver_to(static_cast<MapState&>(*caller));
      }
    } while (output.join.ready() && wanted());
    advance(now);
  }
  if (has_served_others) wake_callers();
}

std::optional<Result> Frontend::fetch(size_t index, Timeout timeout) {
  trace::Span span(trace::kQueues,
                   [&] { return layout_.site.event(trace::Kind::kFetch, "FlowGraph.fetch"); });
  check_timeout(timeout);
  Lock held = lock();
  use_as(index == kWhole ? Use::kWhole : Use::kPorts);
  note_thread(only_fetcher_);

  OutputPort& output = index == kWhole ? whole() : outputs_[index];
  // The results of a map stay in the queues, where they hold that map back, unless they are in the way.
  const auto is_wanted = [&] {
    return output.unfetched.empty() && (maps_.empty() || last_answered_ < last_fed_ || is_closed(kWhole));
  };
  Wait state = {"no result came", timeout};
  while (true) {
    deliver_while(output, nullptr, is_wanted);
    if (!output.unfetched.empty()) break;
    if (output.overflow > 0) {
      fail<Error>("the flow was finished with more results than it could keep, so the last ", output.overflow,
                  " are gone; fetch them before it ends");
    }
    if (output.is_drained || is_cancelled()) return std::nullopt;
    wait(held, results_, state);
  }

  if (output.unfetched.size() == capacity_) wake_callers();
  Result result = std::move(output.unfetched.front());
  output.unfetched.pop_front();
  if (trace::Event* event = span.event()) event->a = result.id;
  return result;
}

void Frontend::close_inputs(Lock& lock, size_t input) {
  if (is_cancelled()) return;
  // Requests have started it, and their futures report a setup that fails.
  if (requests_.is_idle()) start(lock);
  for (size_t i = 0; i < is_closed_.size() && !is_cancelled(); ++i) {
    if ((input != kWhole && input != i) || is_closed_[i]) continue;
    is_closed_[i] = true;
    Message nothing;
    network_.send(fanout_of(i), {.kind = Tag::kClose}, {&nothing, 1}, Clock::now());
  }
  requests_.close();
  // The close flushes only its own lane.
  if (!requests_.is_idle()) network_.flush_batches();
  advance(Clock::now());
  wake_callers();
}

void Frontend::close(size_t input) {
  Lock held = lock();
  close_inputs(held, input);
}

int64_t Frontend::count_unanswered() {
  int64_t count = 0;
  if (use_ != Use::kPorts) {
    for (const IdRange& ids : ordered_ids_)
      count += std::max<int64_t>(ids.last - std::max(ids.first - 1, whole().answered), 0);
    return count + static_cast<int64_t>(requests_.unsettled());
  }
  for (size_t i = 0; i < layout_.outputs.size(); ++i) {
    for (const size_t input : layout_.inputs_behind[i])
      count = std::max(count, last_ids_[input] - outputs_[i].answered);
  }
  return count;
}

int64_t Frontend::abandon() {
  // Declared before the lock, so that they are freed outside it.
  std::vector<std::deque<Result>> unfetched;
  Lock held = lock();
  if (is_cancelled()) return 0;
  std::set<int64_t> set_aside;
  for (const Result& result : whole().unfetched) set_aside.insert(result.id);
  const int64_t abandoned = count_unanswered() + std::ssize(set_aside);
  for (OutputPort& output : outputs_) unfetched.push_back(std::exchange(output.unfetched, {}));
  stop(held);
  return abandoned;
}

}  // namespace hr::flow
