// The normal end of a flow, at which all that it has accepted is finished though nobody fetches.
#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "flow/ports.h"

namespace hr::flow {

bool Ports::gets_on(Progress& progress, Timeout patience) {
  // An endless generator gets the flow no nearer to its end, and only its count of parts gives it away.
  constexpr int64_t kMostParts = 1 << 16;
  int64_t calls = 0, parts = 0;
  for (const Stage& stage : network_.stages()) {
    const int64_t ended = stage.counts.processed + stage.counts.failed;
    if (stage.layout->input_depth() == 0) {
      calls += ended;
    } else {
      parts = std::max(parts, ended);
    }
  }
  for (const Exit& exit : exits_) parts = std::max(parts, exit.parts);
  if (calls != progress.calls) progress.most_parts = parts + kMostParts;
  parts = std::min(parts, progress.most_parts);
  if (calls != progress.calls || parts != progress.parts)
    progress.deadline = deadline_of(Clock::now(), patience);
  progress.calls = calls;
  progress.parts = parts;
  return Clock::now() < progress.deadline;
}

std::span<Ports::Exit> Ports::exits_in_use() {
  const std::span all(exits_);
  return use_ == Use::kPorts ? all.first(all.size() - 1) : all.last(1);
}

// Parts can outnumber what the queues hold. Unless another thread is there to fetch them, only so many
// are kept.
size_t Ports::most_kept() const {
  constexpr size_t kLeastKept = 1 << 16;
  return std::max(2 * capacity_, kLeastKept);
}

void Ports::settle(Timeout patience) {
  // Nothing signals that a flow has come to rest.
  constexpr auto kTimeBetweenLooks = std::chrono::milliseconds(10);
  Lock held = lock();
  const int64_t last = last_fed_;
  const auto is_settled = [&](const Exit& exit) {
    return exit.answered >= last || exit.unfetched.size() >= most_kept();
  };
  for (Progress progress; !is_cancelled(); sleep(held, results_, Clock::now() + kTimeBetweenLooks)) {
    for (Exit& exit : exits_in_use()) deliver_while(exit, nullptr, [&] { return !is_settled(exit); });
    if (std::ranges::all_of(exits_in_use(), is_settled) || is_at_rest() || !gets_on(progress, patience))
      return;
  }
}

Unfetched Ports::peek_unfetched() {
  Unfetched found;
  const Lock held = try_lock();
  if (!held) return found;
  const auto add_details = [&](const Header& header, const std::optional<NodeError>& error) {
    found.values.push_back(header.user_data);
    if (error) found.causes.push_back(error->cause());
  };
  for (const Exit& exit : exits_) {
    for (const Result& result : exit.unfetched) {
      found.values.insert(found.values.end(), result.values_.begin(), result.values_.end());
      add_details(result.header, result.error);
    }
  }
  for (const Queue* queue : network_.outputs()) {
    for (int64_t position = 0; position < queue->size(); ++position) {
      const Queue::Entry& entry = queue->peek(position);
      found.values.push_back(entry.value);
      add_details(entry.tag.details().header, entry.tag.details().error);
    }
  }
  return found;
}

void Ports::note_unfetched_failure(const Result& result) {
  if (result.error && unfetched_failures_++ == 0) first_unfetched_failure_ = result.error->what();
}

bool Ports::drain(Lock& lock, Timeout patience) {
  const std::span<Exit> exits = exits_in_use();
  for (Progress progress;;) {
    const uint64_t changes = results_.changes;
    const bool has_fetcher = only_fetcher_ && only_fetcher_ != std::this_thread::get_id();
    for (Exit& exit : exits) {
      deliver_while(exit, nullptr, [] { return true; });
      for (; exit.unfetched.size() > most_kept() && !has_fetcher; exit.unfetched.pop_back()) {
        note_unfetched_failure(exit.unfetched.back());
        ++exit.overflow;
      }
    }
    if (is_cancelled() || std::ranges::all_of(exits, &Exit::is_drained)) return true;
    if (!gets_on(progress, patience)) return false;
    // Emptying one output may have filled another.
    if (results_.changes == changes) sleep(lock, results_, progress.deadline);
  }
}

void Ports::cancel_with_warning(Lock& lock, std::string_view reason) {
  if (const int64_t count = count_unanswered(); count > 0) {
    log(LogLevel::kWarning,
        join("a flow was cancelled with ", count_of(count, "message"), " unfinished, because ", reason,
             "; fetch its results before it ends, or cancel it yourself"));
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
