#include "serve/models/submission.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "flow/embedding.h"
#include "serve/exchange/limits.h"

namespace hr::serve {
namespace {

class RunningSubmission : public std::enable_shared_from_this<RunningSubmission> {
 public:
  RunningSubmission(FlowGraph& flow, ExchangePointer exchange, Submission submission)
      : exchange_(std::move(exchange)), flow_(flow), submission_(std::move(submission)) {}

  void start() {
    // Enough to fill a batch.
    constexpr size_t kMaxInFlow = 32;
    std::unique_lock lock(mutex_);
    while (submitted_ < std::min(submission_.count, kMaxInFlow)) submit_next();
    exchange_->note_submitted(flow_, in_flow_.at(0).id());
    lock.unlock();
    exchange_->on_failure([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->cancel();
    });
  }

 private:
  using Clock = std::chrono::steady_clock;

  Timeout time_left() const {
    if (!submission_.timeout) return std::nullopt;
    const std::chrono::duration<double> left = *submission_.timeout - (Clock::now() - started_);
    return std::max(left, left.zero());
  }

  void submit_next() {
    const size_t index = submitted_++;
    auto on_done = [self = shared_from_this(), index](const ResultFuture& future) mutable {
      RunningSubmission& running = *self;
      Mailbox::Task take = [self = std::move(self), index, future] {
        self->exchange_->attempt([&] { self->take(index, future.get()); });
      };
      if (running.submission_.uses_callback_thread) return take();
      running.exchange_->commons().mailbox.post(std::move(take));
    };
    SubmitOptions options = {.timeout = time_left(), .blocks = false, .on_done = std::move(on_done)};
    const flow::ServerTerms terms = {.only_signals = !submission_.uses_callback_thread,
                                     .max_results = kMaxParts};
    in_flow_.emplace(index, flow::submit(flow_, submission_.message(index), std::move(options), terms));
  }

  void take(size_t index, const std::vector<Result>& results) {
    for (const Result& result : results) {
      if (result.error) throw NodeError(*result.error);
    }
    if (submission_.on_results) submission_.on_results(index, results);
    std::unique_lock lock(mutex_);
    in_flow_.erase(index);
    if (is_cancelled_) return;
    if (submitted_ < submission_.count) submit_next();
    if (!in_flow_.empty()) return;
    lock.unlock();
    if (submission_.on_end) submission_.on_end();
  }

  void cancel() {
    const std::lock_guard lock(mutex_);
    is_cancelled_ = true;
    for (const auto& [index, future] : in_flow_) future.cancel();
  }

  /// First, so that it is destroyed last: it keeps the server alive.
  const ExchangePointer exchange_;
  FlowGraph& flow_;
  const Submission submission_;
  const Clock::time_point started_ = Clock::now();

  std::mutex mutex_;
  size_t submitted_ = 0;
  std::map<size_t, ResultFuture> in_flow_;
  bool is_cancelled_ = false;
};

}  // namespace

void submit(FlowGraph& flow, const ExchangePointer& exchange, Submission submission) {
  std::make_shared<RunningSubmission>(flow, exchange, std::move(submission))->start();
}

}  // namespace hr::serve
