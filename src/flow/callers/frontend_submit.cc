// `submit`, its futures, and the thread that runs their callbacks.
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "flow/callers/frontend.h"
#include "flow/runtime/timing.h"

namespace hr {
namespace flow {
namespace {

thread_local bool is_callback_thread = false;

// Gives whether `condition` came true by `deadline`. It is asked under the request's lock.
template <class Condition>
bool wait_for_request(Request& request, Time deadline, const Condition& condition) {
  // A forked child may have the lock in any state, and has no thread that would settle the request.
  if (const std::shared_ptr<Frontend> flow = request.flow.lock(); flow && flow->is_forked())
    fail<Error>("this future belongs to the parent process; build a new FlowGraph after the fork");
  const auto wait_until = [&](Time time) {
    std::unique_lock lock(request.mutex);
    return condition() || (time != Time::min() && request.changed.wait_until(lock, time, condition));
  };
  bool is_true = wait_until(Time::min());
  while (!is_true && Clock::now() < deadline) {
    InterruptScope::sleep([&] { is_true = wait_until(std::min(deadline, Clock::now() + kLongestSleep)); });
    if (!is_true) InterruptScope::poll();
  }
  return is_true;
}

void call_back(const std::shared_ptr<Request>& request, std::function<void(ResultFuture)> on_done) {
  try {
    on_done(Access::future_of(request));
  } catch (...) {
    // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
    if (!std::current_exception()) throw;
    log(LogLevel::kWarning,
        join("the callback of message ", request->id, " failed: ", message_of(std::current_exception())));
  }
}

}  // namespace

ResultFuture Frontend::submit(Messages values, SubmitOptions options, ServerTerms terms) {
  trace::Span span(trace::kQueues,
                   [&] { return layout_.site.event(trace::Kind::kFeed, "FlowGraph.submit"); });
  check_timeout(options.timeout);
  check_count(values);
  const auto request = std::make_shared<Request>();
  request->flow = std::static_pointer_cast<Frontend>(shared_from_this());
  request->timeout = options.timeout;
  request->deadline = deadline_of(Clock::now(), options.timeout);
  request->values = std::move(values);
  (terms.only_signals ? request->signal : request->on_done) = std::move(options.on_done);
  request->max_results = terms.max_results;
  if (options.header) request->tag.edit().header = std::move(*options.header);

  Lock held = lock();
  use_as(Use::kWhole);
  start_in_background(held);
  check_open(kWhole);
  if (request->on_done) start_callback_thread();
  request->id = take_id(kWhole);
  request->tag.id = request->id;
  request->tag.caller = request.get();
  if (trace::Event* event = span.event()) {
    event->a = request->id;
    event->b = options.blocks ? 0 : 1;
  }
  requests_.add(request);
  advance(Clock::now());
  const bool is_waiting = request->state == Request::State::kWaiting;
  held.unlock();

  // One of the flow's own threads would wait for itself, and any flow's callback for those behind it.
  if (is_waiting && options.blocks && !is_own_thread() && !is_callback_thread) {
    try {
      wait_for_request(*request, Time::max(), [&] { return request->state != Request::State::kWaiting; });
    } catch (...) {
      cancel_request(*request);
      throw;
    }
  }
  return Access::future_of(request);
}

bool Frontend::takes_requests() {
  const Lock held = lock();
  return (use_ == Use::kUndecided || use_ == Use::kWhole) && !is_closed(kWhole) && !is_cancelled();
}

bool Frontend::cancel_request(Request& request) {
  const Lock held = lock();
  if (!requests_.abort(request, Request::State::kCancelled)) return false;
  advance(Clock::now());
  return true;
}

void Frontend::on_settled(Time now) {
  if (requests_.is_idle()) return;
  requests_.serve(now);
  advance_at(requests_.next_deadline());
  if (requests_.has_callbacks()) has_callbacks_.notify_one();
  if (requests_.unsettled() == 0 && is_closed(kWhole)) results_.notify();
}

void Frontend::on_end() {
  requests_.abort_all(setup_error());
  has_callbacks_.notify_one();
}

void Frontend::start_callback_thread() {
  if (has_callback_thread_) return;
  try {
    spawn([this](Lock& held) { run_callbacks(held); });
  } catch (const std::system_error& error) {
    fail<Error>("the thread for the callbacks of requests could not start (", error.what(), ")");
  }
  has_callback_thread_ = true;
}

// Callbacks have a thread of their own, so that they never run under the lock or hold up a replica.
void Frontend::run_callbacks(Lock& lock) {
  is_callback_thread = true;
  while (true) {
    has_callbacks_.wait(lock, [&] { return requests_.has_callbacks() || has_ended(); });
    std::shared_ptr<Request> request = requests_.next_callback();
    if (!request) return;
    std::function<void(ResultFuture)> on_done = std::exchange(request->on_done, nullptr);
    lock.unlock();
    call_back(request, std::move(on_done));
    acquire(lock);
    requests_.finish_callback();
    if (is_closed(kWhole)) results_.notify();
    advance(Clock::now());
    // Results that nobody took are freed outside the lock.
    lock.unlock();
    request = nullptr;
    acquire(lock);
  }
}

}  // namespace flow

int64_t ResultFuture::id() const { return request_->id; }

bool ResultFuture::wait(Timeout timeout) const {
  flow::check_timeout(timeout);
  const flow::Time deadline = flow::deadline_of(flow::Clock::now(), timeout);
  return flow::wait_for_request(*request_, deadline, [&] { return request_->is_settled(); });
}

std::vector<Result> ResultFuture::get() const {
  using State = flow::Request::State;
  wait();
  flow::Request& request = *request_;
  const std::lock_guard lock(request.mutex);
  if (request.state == State::kTimedOut)
    fail<TimeoutError>("message ", request.id, " was not answered within ", request.timeout->count(), " s");
  if (request.state == State::kTooLong)
    fail<InputError>("the pipeline gives more than ", request.max_results, " parts for one message");
  if (request.state == State::kCancelled) fail<Error>("message ", request.id, " was cancelled");
  if (request.setup_error) throw NodeError(*request.setup_error);
  if (request.state == State::kFlowCancelled)
    fail<Error>("the flow was cancelled before message ", request.id, " was answered");
  if (request.are_results_taken)
    fail<Error>("the results of message ", request.id, " have already been taken");
  request.are_results_taken = true;
  return std::move(request.results);
}

bool ResultFuture::cancel() const {
  const std::shared_ptr<flow::Frontend> flow = request_->flow.lock();
  return flow != nullptr && !flow->is_forked() && flow->cancel_request(*request_);
}

}  // namespace hr
