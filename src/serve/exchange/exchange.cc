#include "serve/exchange/exchange.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.h"
#include "serve/exchange/inflate.h"
#include "serve/exchange/limits.h"

namespace hr::serve {

// Room behind a body, which the JSON reader would otherwise have to make by moving it.
static constexpr size_t kSpareBytes = 128;

static std::string failure_line(const Request& request, Status status, std::string_view cause) {
  constexpr size_t kLongestTarget = 200;
  const std::string target = join(request.method, " ", request.path).substr(0, kLongestTarget);
  return join(static_cast<int>(status), " for ", request.method.empty() ? "a request" : printable(target),
              " from ", request.peer, cause.empty() ? "" : ": ", cause);
}

Exchange::Exchange(Commons& commons, Request request, std::function<void(Response)> deliver)
    : commons_(commons), request_(std::move(request)), charge_(commons.budget), deliver_(std::move(deliver)) {
  ++commons_.exchanges;
}

Exchange::~Exchange() {
  // Once the count is down, the server and its budget may be gone.
  charge_.release();
  --commons_.exchanges;
}

void Exchange::check_size(uint64_t bytes) const {
  const uint64_t limit = is_work_ ? commons_.settings.max_request_bytes : kMaxQueryBytes;
  if (bytes <= limit) return;
  refuse(Status::kTooLarge, "the request has more than ", limit, " bytes",
         is_work_ ? "; send less at a time, or raise the server's limit on a request's size" : "");
}

void Exchange::accept_as_work() {
  if (commons_.is_stopping) refuse(Status::kUnavailable, "the server is stopping");
  is_work_ = true;
  ++commons_.accepted;
  const uint64_t size = request_.declared_size.value_or(0);
  check_size(size);
  // The bytes are charged as they come, so that a promise of many blocks nobody.
  charge_.expect_room(size);
}

void Exchange::add_body(std::string_view bytes) {
  const uint64_t expected = request_.declared_size.value_or(request_.body.size() + bytes.size());
  check_size(expected);
  if (is_work_) hold(bytes.size());
  if (request_.body.empty()) request_.body.reserve(expected + kSpareBytes);
  request_.body += bytes;
}

void Exchange::hold(size_t bytes) {
  charge_.expect_room(bytes);
  charge_.grow(bytes);
}

void Exchange::hold_answer(size_t total) {
  // A small one costs no more than its refusal would.
  if (total <= std::max(answer_bytes_, Budget::kSmallBytes)) return;
  const size_t limit = std::min(commons_.budget.capacity / 2, kMaxAnswerBytes);
  if (total > limit)
    refuse(Status::kTooLarge, "the answer would have more than ", limit,
           " bytes; ask for less at a time, or as binary data");
  hold(total - answer_bytes_);
  answer_bytes_ = total;
}

std::string Exchange::take_body() {
  std::string body = std::exchange(request_.body, {});
  if (!request_.content_encoding) return body;
  return inflate_body(body, *request_.content_encoding, [&](size_t total, size_t more) {
    check_size(total);
    hold(more);
  });
}

void Exchange::join_queue(Ledger& ledger, std::string_view model) {
  const std::lock_guard lock(mutex_);
  if (is_over_) refuse(Status::kClientLeft, "the request is over");
  ledger_ = &ledger;
  const int64_t limit = commons_.settings.max_queue;
  if (ledger.open.fetch_add(1) >= limit) {
    --ledger.open;
    refuse(Status::kTooMany, quote(model), " has ", count_of(limit, "open request"), "; try again later");
  }
  is_queued_ = true;
}

void Exchange::on_failure(Task cancel) {
  std::unique_lock lock(mutex_);
  if (!is_over_) {
    cancellers_.push_back(std::move(cancel));
    return;
  }
  lock.unlock();
  cancel();
}

void Exchange::note_submitted(const FlowGraph& flow, int64_t id) {
  if (!trace::is_on(trace::kQueues)) return;
  std::unique_lock lock(mutex_);
  site_ = &flow::layout_of(flow).site;
  message_id_ = id;
  lock.unlock();
  record(trace::Kind::kCoding, "decode request", decoding_started_);
}

void Exchange::record(trace::Kind kind, const char* name, trace::Time start, Status status) {
  if (!trace::is_on(trace::kQueues)) return;
  const std::lock_guard lock(mutex_);
  if (site_ == nullptr) return;
  trace::Event event = site_->event(kind, name, message_id_);
  event.b = static_cast<int>(status);
  event.start = start;
  event.end = trace::now();
  trace::record(event);
}

void Exchange::attempt(const Task& task) {
  if (is_over_) return;
  try {
    task();
  } catch (const std::exception&) {
    fail(refusal_for(std::current_exception(), commons_.host));
  }
}

void Exchange::run_by_size(size_t bytes, Task task) {
  // So many bytes of JSON take about 0.1 ms.
  constexpr size_t kQuickBytes = 32 << 10;
  if (bytes <= kQuickBytes) return attempt(task);
  Task guarded = [self = shared_from_this(), task = std::move(task)] { self->attempt(task); };
  attempt([&] { commons_.coders.submit({Message::of(std::move(guarded))}, {.blocks = false}); });
}

void Exchange::decode(Task task) {
  const size_t bytes = request_.content_encoding ? SIZE_MAX : request_.body.size();
  run_by_size(bytes, [this, task = std::move(task)] {
    decoding_started_ = trace::now();
    task();
  });
}

void Exchange::encode(size_t bytes, std::function<Response()> make_response) {
  hold_answer(bytes);
  run_by_size(bytes, [this, make_response = std::move(make_response)] {
    const trace::Time start = trace::now();
    Response response = make_response();
    record(trace::Kind::kCoding, "encode answer", start);
    respond(std::move(response));
  });
}

void Exchange::respond(Response response) {
  commons_.mailbox.post([self = shared_from_this(), response = std::move(response)]() mutable {
    self->deliver(std::move(response), /*cause=*/"");
  });
}

void Exchange::fail(const Refusal& refusal) {
  commons_.mailbox.post([self = shared_from_this(), refusal] {
    self->deliver(error_response(self->request_, refusal), refusal.cause());
  });
}

void Exchange::deliver(Response response, std::string_view cause) {
  if (is_over_) return;
  if (response.part == Response::Part::kEvents) {
    has_sent_events_ = true;
    // A copy, since a failure to deliver abandons this.
    const std::function<void(Response)> deliver_part = deliver_;
    return deliver_part(std::move(response));
  }
  if (has_sent_events_ && response.part == Response::Part::kWhole) {
    response.body = server_sent_event(response.body);
    response.part = Response::Part::kLastEvents;
  }
  finish(response.status, cause);
  std::exchange(deliver_, nullptr)(std::move(response));
}

void Exchange::abandon(const Refusal& why) {
  if (is_over_) return;
  deliver_ = nullptr;
  finish(why.status(), why.cause());
}

void Exchange::finish(Status status, std::string_view cause) {
  std::unique_lock lock(mutex_);
  is_over_ = true;
  const std::vector<Task> cancellers = std::exchange(cancellers_, {});
  lock.unlock();

  if (is_work_) --commons_.accepted;
  if (is_queued_) --ledger_->open;
  const std::chrono::duration<double> time = std::chrono::nanoseconds(trace::now() - request_.arrived);
  if (ledger_ != nullptr) ledger_->add(status, time.count());
  record(trace::Kind::kRequest, "request", request_.arrived, status);
  if (status == Status::kOk) return;

  for (const Task& cancel : cancellers) cancel();
  if (ledger_ == nullptr) commons_.unrouted.add(status, time.count());
  if (log_enabled(LogLevel::kWarning)) commons_.log.add(failure_line(request_, status, cause));
}

}  // namespace hr::serve
