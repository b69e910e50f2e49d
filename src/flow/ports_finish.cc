// The normal end of a flow, at which all that it has accepted is finished though nobody fetches.
#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "flow/ports.h"

namespace hr::flow {

// Calls on parts are left out, since an endless generator gets the flow no nearer to its end.
int64_t Ports::count_calls() {
  int64_t calls = 0;
  for (const Stage& stage : network_.stages()) {
    if (stage.layout->input_depth() == 0) calls += stage.counts.processed + stage.counts.failed;
  }
  return calls;
}

void Ports::note_unfetched_failure(const Result& result) {
  if (result.error && unfetched_failures_++ == 0) first_unfetched_failure_ = result.error->what();
}

bool Ports::drain(Lock& lock, Timeout patience) {
  // Parts can outnumber what the queues hold. Unless another thread is there to fetch them, only so many
  // are kept.
  constexpr size_t kLeastKept = 1 << 16;
  const size_t most_kept = std::max(2 * capacity_, kLeastKept);
  const std::span all(exits_);
  const std::span<Exit> exits = use_ == Use::kPorts ? all.first(all.size() - 1) : all.last(1);
  int64_t calls = -1;
  for (Time deadline;;) {
    const uint64_t changes = results_.changes;
    const bool has_fetcher = only_fetcher_ && only_fetcher_ != std::this_thread::get_id();
    for (Exit& exit : exits) {
      deliver_while(exit, nullptr, [] { return true; });
      for (; exit.unfetched.size() > most_kept && !has_fetcher; exit.unfetched.pop_back()) {
        note_unfetched_failure(exit.unfetched.back());
        ++exit.overflow;
      }
    }
    if (is_cancelled() || std::ranges::all_of(exits, &Exit::is_drained)) return true;
    if (const int64_t count = count_calls(); std::exchange(calls, count) != count)
      deadline = deadline_of(Clock::now(), patience);
    if (Clock::now() >= deadline) return false;
    // Emptying one output may have filled another.
    if (results_.changes == changes) sleep(lock, results_, deadline);
  }
}

void Ports::cancel_with_warning(Lock& lock, std::string_view reason) {
  if (const int64_t count = count_unanswered(); count > 0) {
    log(LogLevel::kWarning,
        join("a flow was cancelled with ", count_of(count, "message"), " unfinished, because ", reason,
             "; close it and fetch the results, or cancel it yourself"));
  }
  stop(lock);
}

bool Ports::finish(Timeout patience) {
  Lock held = lock();
  if (is_cancelled()) return true;
  bool has_work = last_fed_ > 0;
  for (const auto& [address, pass] : passes_) {
    // This thread will not come back to its own maps.
    if (pass->thread == std::this_thread::get_id()) pass->has_left = true;
    has_work |= !pass->has_left;
  }
  if (!has_work) {
    is_closed_.assign(is_closed_.size(), true);
    stop(held);
    return true;
  }
  if (is_own_thread()) {
    cancel_with_warning(held, "one of its own functions ended it");
    return false;
  }
  close_inputs(held, kWhole);
  const bool is_drained = drain(held, patience);
  if (!is_drained) cancel_with_warning(held, join("no call had ended for ", patience->count(), " s"));
  const bool has_fetcher = only_fetcher_ && only_fetcher_ != std::this_thread::get_id();
  wake_callers();
  held.unlock();
  if (!has_fetcher) report_unfetched();
  return is_drained;
}

void Ports::report_unfetched() {
  const Lock held = lock();
  if (std::exchange(has_reported_, true)) return;
  for (const Exit& exit : exits_) {
    for (const Result& result : exit.unfetched) note_unfetched_failure(result);
  }
  if (unfetched_failures_ == 0) return;
  log(LogLevel::kWarning, join("a flow ended with ", count_of(unfetched_failures_, "failure"),
                               " that nobody had fetched, such as: ", first_unfetched_failure_));
}

}  // namespace hr::flow
