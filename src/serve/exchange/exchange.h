// One request, from its head to its answer.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "flow/layout/layout.h"
#include "serve/exchange/commons.h"
#include "serve/exchange/messages.h"

namespace hr::serve {

/// It ends once, in the first way that reaches the loop. Whatever comes later is dropped.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  using Task = Mailbox::Task;

  /// `deliver` is called on the loop, but never from within a method here.
  Exchange(Commons& commons, Request request, std::function<void(Response)> deliver);
  ~Exchange();
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  Commons& commons() const { return commons_; }
  const Request& request() const { return request_; }
  bool is_over() const { return is_over_; }

  // For the loop. The first two throw a Refusal.

  /// Lets in a request that runs a model, which may have a large body, and which a stop waits for.
  void accept_as_work();
  void add_body(std::string_view bytes);
  /// Its client is gone, so nothing more is delivered.
  void abandon(const Refusal& why);

  // For whichever thread works on the request. The first four throw a Refusal.

  /// Counts it as one of a model's open requests.
  void join_queue(Ledger& ledger, std::string_view model);
  /// Decompresses the body, and gives it away.
  std::string take_body();
  /// Ask before taking memory whose size the request chooses.
  void hold(size_t bytes);
  /// The same for its answer, which has grown to this size.
  void hold_answer(size_t total);
  /// Calls `cancel` if it fails or is abandoned, or at once if it is over already.
  void on_failure(Task cancel);
  /// Ties it to a flow's message in a profile, and ends the time that decoding took.
  void note_submitted(const FlowGraph& flow, int64_t id);

  // For any thread.

  /// What `task` throws fails the request.
  void attempt(const Task& task);
  /// The same, but on another thread if it takes long for so many bytes.
  void decode(Task task);
  /// `bytes` is the size of the answer, which it holds.
  void encode(size_t bytes, std::function<Response()> make_response);
  void respond(Response response);
  void fail(const Refusal& refusal);

 private:
  void check_size(uint64_t bytes) const;
  void run_by_size(size_t bytes, Task task);
  void record(trace::Kind kind, const char* name, trace::Time start, Status status = Status::kOk);
  void deliver(Response response, std::string_view cause);
  void finish(Status status, std::string_view cause);

  Commons& commons_;
  Request request_;
  Charge charge_;
  size_t answer_bytes_ = 0;
  trace::Time decoding_started_ = 0;

  // These belong to the loop.
  std::function<void(Response)> deliver_;
  bool is_work_ = false;
  bool has_sent_events_ = false;

  /// It guards the rest, and changes of `is_over_`.
  std::mutex mutex_;
  std::atomic<bool> is_over_ = false;
  Ledger* ledger_ = nullptr;
  bool is_queued_ = false;
  std::vector<Task> cancellers_;
  const flow::Site* site_ = nullptr;
  int64_t message_id_ = 0;
};

using ExchangePointer = std::shared_ptr<Exchange>;

}  // namespace hr::serve
