#include "serve/models/submission.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "flow/embedding.h"

namespace hr::serve {
namespace {

class RunningSubmission : public std::enable_shared_from_this<RunningSubmission> {
 public:
  RunningSubmission(FlowGraph& flow, ExchangePointer exchange, Submission submission)
      : exchange_(std::move(exchange)),
        flow_(flow),
        submission_(std::move(submission)),
        results_(submission_.count) {}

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
      if (running.submission_.may_wait) return take();
      running.exchange_->commons().mailbox.post(std::move(take));
    };
    Messages message = submission_.message(index);
    SubmitOptions options = {.timeout = time_left(), .blocks = false, .on_done = std::move(on_done)};
    in_flow_.emplace(index, submission_.may_wait
                                ? flow_.submit(std::move(message), std::move(options))
                                : flow::submit_and_signal(flow_, std::move(message), std::move(options)));
  }

  void take(size_t index, std::vector<Result> results) {
    for (const Result& result : results) {
      if (result.error) throw NodeError(*result.error);
    }
    std::unique_lock lock(mutex_);
    in_flow_.erase(index);
    results_[index] = std::move(results);
    if (is_cancelled_) return;
    if (submitted_ < submission_.count) submit_next();
    if (!in_flow_.empty()) return;
    lock.unlock();
    if (submission_.on_results) submission_.on_results(std::move(results_));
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
  Results results_;
  bool is_cancelled_ = false;
};

}  // namespace

void submit(FlowGraph& flow, const ExchangePointer& exchange, Submission submission) {
  std::make_shared<RunningSubmission>(flow, exchange, std::move(submission))->start();
}

}  // namespace hr::serve
