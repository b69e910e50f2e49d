// The normal end of a flow, at which all that it has accepted is finished though nobody fetches.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "flow/callers/frontend.h"

namespace hr::flow {

bool Frontend::is_progressing(Progress& progress, Timeout stall_timeout) {
  // An endless generator gets the flow no nearer to its end, and only its count of parts gives it away.
  constexpr int64_t kMaxParts = 1 << 16;
  int64_t calls = requests_.finished_callbacks();
  int64_t parts = requests_.parts();
  for (const Stage& stage : network_.stages()) {
    const int64_t ended = stage.counts.processed + stage.counts.failed;
    if (stage.input_depth == 0) {
      calls += ended;
    } else {
      parts = std::max(parts, ended);
    }
  }
  for (const OutputPort& output : outputs_) parts = std::max(parts, output.parts);
  if (calls != progress.calls) progress.max_parts = parts + kMaxParts;
  parts = std::min(parts, progress.max_parts);
  if (calls != progress.calls || parts != progress.parts)
    progress.deadline = deadline_of(Clock::now(), stall_timeout);
  progress.calls = calls;
  progress.parts = parts;
  return Clock::now() < progress.deadline;
}

std::span<Frontend::OutputPort> Frontend::outputs_in_use() {
  const std::span all(outputs_);
  return use_ == Use::kPorts ? all.first(all.size() - 1) : all.last(1);
}

// Parts can outnumber what the queues hold. Unless another thread is there to fetch them, only so many
// are kept.
size_t Frontend::max_kept() const {
  constexpr size_t kMinKept = 1 << 16;
  return std::max(2 * capacity_, kMinKept);
}

bool Frontend::has_other_fetcher() const {
  return only_fetcher_ && only_fetcher_ != std::this_thread::get_id();
}

void Frontend::await_answers(Timeout stall_timeout) {
  // Nothing signals that a flow has come to rest.
  constexpr auto kTimeBetweenLooks = std::chrono::milliseconds(10);
  Lock held = lock();
  const int64_t last_fed = last_fed_;
  const int64_t last_submitted = last_ids_[0];
  const auto is_answered = [&](const OutputPort& output) {
    return output.answered >= last_fed || output.unfetched.size() >= max_kept();
  };
  Progress progress;
  while (!is_cancelled()) {
    for (OutputPort& output : outputs_in_use())
      deliver_while(output, nullptr, [&] { return !is_answered(output); });
    if (std::ranges::all_of(outputs_in_use(), is_answered) && !requests_.has_pending_up_to(last_submitted))
      return;
    if (is_at_rest() && !requests_.has_callbacks()) return;
    if (!is_progressing(progress, stall_timeout)) return;
    sleep(held, results_, Clock::now() + kTimeBetweenLooks);
  }
}

Unfetched Frontend::peek_unfetched() {
  Unfetched found;
  const Lock held = try_lock();
  if (!held) return found;
  const auto add_details = [&](const Header& header, const std::optional<NodeError>& error) {
    found.values.push_back(header.user_data);
    if (error) found.causes.push_back(error->cause());
  };
  for (const OutputPort& output : outputs_) {
    for (const Result& result : output.unfetched) {
      const Messages& values = Access::values_of(result);
      found.values.insert(found.values.end(), values.begin(), values.end());
      add_details(result.header, result.error);
    }
  }
  for (const Queue* queue : whole().join.queues()) {
    for (int64_t position = 0; position < queue->size(); ++position) {
      const Queue::Entry& entry = queue->peek(position);
      found.values.push_back(entry.value);
      add_details(entry.tag.details().header, entry.tag.details().error);
    }
  }
  return found;
}

void Frontend::note_unfetched_failure(const Result& result) {
  if (!result.error) return;
  if (unfetched_failures_ == 0) first_unfetched_failure_ = result.error->what();
  ++unfetched_failures_;
}

bool Frontend::drain(Lock& lock, Timeout stall_timeout) {
  const std::span<OutputPort> outputs = outputs_in_use();
  Progress progress;
  while (true) {
    const uint64_t changes = results_.changes;
    for (OutputPort& output : outputs) {
      deliver_while(output, nullptr, [] { return true; });
      while (output.unfetched.size() > max_kept() && !has_other_fetcher()) {
        note_unfetched_failure(output.unfetched.back());
        output.unfetched.pop_back();
        ++output.overflow;
      }
    }
    if (is_cancelled()) return true;
    const bool has_requests = requests_.unsettled() > 0 || requests_.has_callbacks();
    if (std::ranges::all_of(outputs, &OutputPort::is_drained) && !has_requests) return true;
    if (!is_progressing(progress, stall_timeout)) return false;
    // Emptying one output may have filled another.
    if (results_.changes == changes) sleep(lock, results_, progress.deadline);
  }
}

void Frontend::cancel_with_warning(Lock& lock, std::string_view reason) {
  const int64_t count = count_unanswered() + static_cast<int64_t>(requests_.pending_callbacks());
  if (count > 0) {
    log(LogLevel::kWarning,
        join("a flow was cancelled with ", count_of(count, "message"), " unfinished, because ", reason,
             "; fetch its results before it ends, or cancel it yourself"));
  }
  stop(lock);
}

bool Frontend::finish(Timeout stall_timeout) {
  Lock held = lock();
  if (is_cancelled()) return true;
  // A cancelled request needs no finishing, but an answered one may have a stage left whose output nobody
  // reads.
  bool has_work =
      last_fed_ > 0 || requests_.unsettled() > 0 || requests_.has_callbacks() || requests_.has_answered();
  for (const auto& [address, map] : maps_) {
    // This thread will not come back to its own maps.
    if (map->thread == std::this_thread::get_id()) map->has_left = true;
    if (!map->has_left) has_work = true;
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
  const bool is_drained = drain(held, stall_timeout);
  if (!is_drained) cancel_with_warning(held, join("no call had ended for ", stall_timeout->count(), " s"));
  const bool has_fetcher = has_other_fetcher();
  wake_callers();
  held.unlock();
  if (!has_fetcher) report_unfetched();
  return is_drained;
}

void Frontend::report_unfetched() {
  const Lock held = lock();
  if (has_reported_) return;
  has_reported_ = true;
  for (const OutputPort& output : outputs_) {
    for (const Result& result : output.unfetched) note_unfetched_failure(result);
  }
  if (unfetched_failures_ == 0) return;
  log(LogLevel::kWarning, join("a flow ended with ", count_of(unfetched_failures_, "failure"),
                               " that nobody had fetched, such as: ", first_unfetched_failure_));
}

}  // namespace hr::flow
