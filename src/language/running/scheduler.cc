#include "language/running/scheduler.h"

#include <chrono>
#include <utility>

#include "base/fail.h"
#include "headrace/interrupt.h"

namespace hr::language {

Scheduler::Scheduler(std::function<std::unique_ptr<Batch>()> make_batch)
    : make_batch_(std::move(make_batch)),
      batch_(make_batch_()),
      vocabulary_size_(batch_->vocabulary_size()),
      stats_(batch_->stats()) {}

LanguageModelStats Scheduler::stats() {
  const Lock lock(mutex_);
  return stats_;
}

void Scheduler::submit(std::shared_ptr<Request> request) {
  const Lock lock(mutex_);
  requests_.push_back(std::move(request));
  ++arrivals_;
}

void Scheduler::cancel(Request& request) {
  const Lock lock(mutex_);
  request.is_over = true;
  step_ended_.notify_all();
}

std::optional<std::string> Scheduler::next_piece(Request& request) {
  Lock lock(mutex_);
  wait(lock, [&] { return request.is_over || !request.unread_pieces.empty(); });
  if (request.unread_pieces.empty()) {
    if (request.error) std::rethrow_exception(request.error);
    return std::nullopt;
  }
  std::string piece = std::move(request.unread_pieces.front());
  request.unread_pieces.pop_front();
  return piece;
}

void Scheduler::wait_until_over(const Request& request) {
  Lock lock(mutex_);
  wait(lock, [&] { return request.is_over.load(); });
  if (request.error) std::rethrow_exception(request.error);
}

void Scheduler::wait(Lock& lock, const std::function<bool()>& is_ready) {
  constexpr std::chrono::milliseconds kPollInterval(100);
  while (!is_ready()) {
    if (!stepping_thread_) {
      run_step(lock);
      continue;
    }
    if (stepping_thread_ == std::this_thread::get_id())
      fail<Error>(
          "a language model cannot be waited for inside one of its own steps, such as in a signal handler");
    step_ended_.wait_for(lock, kPollInterval);
    lock.unlock();
    InterruptScope::poll();
    lock.lock();
  }
}

void Scheduler::run_step(Lock& lock) {
  const auto first_new = requests_.end() - static_cast<int64_t>(std::exchange(arrivals_, 0));
  const std::vector<std::shared_ptr<Request>> arrived(first_new, requests_.end());
  // The batch or `arrived` still has each, so none is destroyed under the lock.
  std::erase_if(requests_, [](const std::shared_ptr<Request>& request) { return request->is_over.load(); });
  stepping_thread_ = std::this_thread::get_id();
  lock.unlock();

  StepOutcome outcome;
  std::optional<LanguageModelStats> stats;
  try {
    if (!batch_) batch_ = make_batch_();
    for (const std::shared_ptr<Request>& request : arrived) batch_->add(request);
    outcome = batch_->step();
    stats = batch_->stats();
  } catch (const std::exception&) {
    outcome.interruption = std::current_exception();
  } catch (const Interruption&) {
    outcome.interruption = std::current_exception();
  }

  lock.lock();
  stepping_thread_.reset();
  if (!batch_) arrivals_ = requests_.size();
  if (stats) stats_ = *stats;
  for (auto& [request, advance] : outcome.advances) deliver(*request, std::move(advance));
  step_ended_.notify_all();
  if (outcome.interruption) std::rethrow_exception(outcome.interruption);
}

void Scheduler::deliver(Request& request, Advance advance) {
  if (request.is_over) return;
  request.answer.insert(request.answer.end(), advance.tokens.begin(), advance.tokens.end());
  for (std::string& piece : advance.pieces) {
    request.text += piece;
    request.unread_pieces.push_back(std::move(piece));
  }
  request.finish = advance.finish.value_or(FinishReason::kStop);
  request.error = advance.error;
  request.is_over = advance.finish || advance.error;
}

// The thread of the step is gone, and may have left the batch and its requests half changed.
void Scheduler::recover_in_child() {
  std::construct_at(&step_ended_);
  if (!std::exchange(stepping_thread_, std::nullopt)) return;
  [[maybe_unused]] const Batch* const abandoned = batch_.release();
  for (const std::shared_ptr<Request>& request : requests_)
    deliver(*request,
            {.error = std::make_exception_ptr(Error("the answer was under way when the process forked"))});
}

}  // namespace hr::language
