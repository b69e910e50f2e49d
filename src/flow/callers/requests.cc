#include "flow/callers/requests.h"

#include <algorithm>
#include <utility>

#include "flow/callers/results.h"
#include "flow/layout/wiring.h"

namespace hr::flow {
namespace {

// Enough to fill the deepest queue while every replica has a full batch. A queue that drops must be able to
// overflow, so its depth comes on top.
size_t request_limit(Network& network) {
  int64_t deepest = 0;
  int64_t dropping = 0;
  for (const Edge& edge : network.edges()) {
    if (edge.drops) {
      dropping += edge.inlet.capacity;
    } else {
      deepest = std::max(deepest, edge.inlet.capacity);
    }
  }
  int64_t concurrency = 0;
  for (const Stage& stage : network.stages()) {
    if (stage.policy->traits.calls_per_value) concurrency += stage.concurrency();
  }
  // A lane's size grows with the number of stages, so the number of lanes must not.
  constexpr int64_t kEnoughConcurrency = 128;
  concurrency = std::min(concurrency, std::max(2 * network.max_concurrency(), kEnoughConcurrency));
  return deepest + dropping + concurrency;
}

void record_answer(const Layout& layout, int64_t id) {
  if (!trace::is_on(trace::kQueues)) return;
  trace::Event answer = layout.site.event(trace::Kind::kFetch, "request answered", id);
  // It marks a moment on whichever thread finished the request, and is no caller's fetch.
  answer.b = 1;
  answer.end = trace::now();
  answer.start = answer.end - 1;
  trace::record(answer);
}

void set_state(Request& request, Request::State state) {
  const std::lock_guard lock(request.mutex);
  request.state = state;
  request.changed.notify_all();
}

}  // namespace

Requests::Requests(const Layout& layout, Network& network)
    : layout_(layout), network_(network), limit_(request_limit(network)) {
  taken_.width = layout.outputs.size();
}

bool Requests::has_pending_up_to(int64_t id) const {
  if (!unsettled_.empty() && unsettled_.begin()->first <= id) return true;
  return std::ranges::any_of(callbacks_, [&](const auto& request) { return request->id <= id; });
}

void Requests::add(std::shared_ptr<Request> request) {
  const int64_t id = request->id;
  if (request->deadline != Time::max()) deadlines_.emplace(request->deadline, id);
  waiting_.insert(id);
  unsettled_.emplace(id, Entry{std::move(request)});
}

void Requests::serve(Time now) {
  std::vector<Lane*>& reported = network_.changes().requests;
  bool has_admitted = false;
  do {
    // Only settling the network reports a lane, so the list stays as it is.
    for (Lane* lane : reported) take_results(*lane, now);
    reported.clear();
    expire(now);
    has_admitted = admit(now);
    network_.settle(now);
  } while (has_admitted || !reported.empty());
}

void Requests::expire(Time now) {
  while (next_deadline() <= now)
    abort(*unsettled_.at(deadlines_.begin()->second).request, Request::State::kTimedOut);
}

void Requests::take_results(Lane& lane, Time now) {
  auto& request = static_cast<Request&>(*lane.request);
  lane.is_reported = false;
  if (lane.outputs.ready()) network_.before_reading(lane.outputs, now);
  while (lane.outputs.ready()) {
    lane.outputs.take(taken_);
    const Tag& tag = taken_.tags[0];
    request.is_drained = tag.depth == 0;
    if (tag.depth > 0) ++parts_;
    if (!request.is_settled() && is_result(tag, lane.outputs))
      request.results.push_back(to_result(taken_, 0));
    taken_.clear();
  }
  if (!request.is_settled() && request.results.size() > request.max_results)
    abort(request, Request::State::kTooLong);
  if (!request.is_drained) return;
  if (!request.is_settled()) {
    has_answered_ = true;
    record_answer(layout_, request.id);
    settle(request, Request::State::kAnswered);
  }
  // A stage may still be at work, on the rest of a batch or on an output of a nested flow that nobody reads.
  if (lane.open_stages == 0) network_.release_lane(lane);
}

// Gives whether any was admitted.
bool Requests::admit(Time now) {
  const size_t held_by_callbacks = is_closed_ ? 0 : callbacks_.size();
  const size_t were_waiting = waiting_.size();
  while (!waiting_.empty() && network_.open_lanes() + held_by_callbacks < limit_) {
    Entry& entry = unsettled_.at(*waiting_.begin());
    waiting_.erase(waiting_.begin());
    Request& request = *entry.request;
    entry.lane = &network_.open_lane(entry.request);
    network_.send(entry.lane->inputs, std::move(request.tag), request.values, now);
    request.values.clear();
    set_state(request, Request::State::kAdmitted);
  }
  return waiting_.size() < were_waiting;
}

bool Requests::abort(Request& request, Request::State reason) {
  if (request.is_settled()) return false;
  request.has_left = true;
  request.tag = {};
  request.values.clear();
  request.results.clear();
  waiting_.erase(request.id);
  if (Lane* lane = unsettled_.at(request.id).lane) {
    for (LaneStage& lane_stage : lane->stages) network_.touch(lane_stage);
  }
  settle(request, reason);
  return true;
}

void Requests::abort_all(const std::optional<NodeError>& setup_error) {
  while (!unsettled_.empty()) {
    Request& request = *unsettled_.begin()->second.request;
    request.setup_error = setup_error;
    abort(request, Request::State::kFlowCancelled);
  }
}

// It may destroy a request that has neither a lane nor a future.
void Requests::settle(Request& request, Request::State outcome) {
  const auto entry = unsettled_.extract(request.id);
  deadlines_.erase({request.deadline, request.id});
  if (request.on_done) callbacks_.push_back(entry.mapped().request);
  set_state(request, outcome);
  if (request.signal) std::exchange(request.signal, nullptr)(Access::future_of(entry.mapped().request));
}

}  // namespace hr::flow
