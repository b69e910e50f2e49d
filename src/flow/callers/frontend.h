// The callers' side of a flow: feeding and fetching, `map`, `submit`, closing and cancelling.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include "flow/callers/map_state.h"
#include "flow/callers/requests.h"
#include "flow/embedding.h"
#include "flow/runtime/scheduler.h"

namespace hr::flow {

/// Throws InputError if it is negative or not a number.
void check_timeout(Timeout timeout);

class Frontend final : public Scheduler {
 public:
  /// In place of a port: all inputs, or all outputs, at once.
  static constexpr size_t kWhole = SIZE_MAX;

  explicit Frontend(Layout layout);

  // frontend.cc
  int64_t feed(size_t input, std::span<Message> values, const FeedOptions& options);
  std::optional<Result> fetch(size_t output, Timeout timeout);
  void close(size_t input);
  /// Cancels, and gives the number of ids left unanswered.
  int64_t abandon();
  /// Whether an exception has been thrown since the flow was built, and is not yet caught.
  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_at_start_; }
  /// Throws InputError unless there is one value per input.
  void check_count(std::span<const Message> values) const;

  // frontend_submit.cc
  ResultFuture submit(Messages values, SubmitOptions options, ServerTerms terms = {});
  bool takes_requests();
  bool cancel_request(Request& request);

  // frontend_map.cc
  /// Feeds what it can. It waits until there are results, which it moves to the empty `results`, or until a
  /// source without a reader is needed again. Gives false once the map has ended.
  bool step_map(MapState& map, Rows& results);
  /// Nobody will get its results, so the work that has not begun is skipped.
  void leave(MapState& map);
  /// For a reader: waits until items are wanted, and gives false if they never will be.
  bool await_demand(MapState& map);
  /// For a reader: feeds the inbox and then `item`. If another is wanted at once, it gives the flow's room.
  std::optional<int64_t> offer(MapState& map, Messages item);
  /// For a reader: the source has ended or thrown.
  void end_source(MapState& map, std::exception_ptr error, bool is_interrupted);

  // frontend_finish.cc. See flow/embedding.h for these.
  bool finish(Timeout stall_timeout);
  void await_answers(Timeout stall_timeout);
  Unfetched peek_unfetched();
  void report_unfetched();

 private:
  enum class Use { kUndecided, kWhole, kPorts };

  /// One call that may have to sleep several times.
  struct Wait {
    /// What to say if it times out. Empty for a map, which has no timeout.
    std::string_view failure;
    Timeout timeout;
    /// Set at the first sleep.
    std::optional<Time> deadline = {};
    /// Since when no task has begun, and the count of tasks then.
    Time still_since = {};
    uint64_t tasks_begun = 0;
  };

  /// One output, or the whole, as `fetch` sees it.
  struct OutputPort {
    Join join;
    /// Taken from the queues, to let other callers' results past or to finish the flow.
    std::deque<Result> unfetched;
    /// The highest id of any caller that has come.
    int64_t answered = 0;
    int64_t parts = 0;
    bool is_drained = false;
    /// Results that `finish` had no room to keep.
    int64_t overflow = 0;
  };

  /// Consecutive ids.
  struct IdRange {
    int64_t first;
    int64_t last;
  };

  /// How far a flow that is being finished had got.
  struct Progress {
    int64_t calls = -1;
    int64_t parts = 0;
    /// Parts past this count are no progress.
    int64_t max_parts = 0;
    Time deadline;
  };

  void use_as(Use use);
  OutputPort& whole() { return outputs_.back(); }
  std::span<const std::vector<Queue*>> fanout_of(size_t input);
  bool is_closed(size_t input) const;
  void check_open(size_t input) const;
  int64_t take_id(size_t input);
  int64_t take_ordered_id(size_t input);
  void wait(Lock& lock, Signal& signal, Wait& state, Time until = Time::max());
  void report_if_stuck(Wait& state);
  void close_inputs(Lock& lock, size_t input);
  int64_t count_unanswered();

  void note_arrival(OutputPort& output, const Tag& tag);
  void deliver_to_fetch(OutputPort& output);
  void deliver_to(MapState& map);
  /// Hands the rows at `output` to their callers, for as long as `wanted` holds. `self` needs no waking.
  void deliver_while(OutputPort& output, const Caller* self, const std::function<bool()>& wanted);

  void on_settled(Time now) override;
  void on_end() override;
  void start_callback_thread();
  void run_callbacks(Lock& lock);

  void feed_pending(MapState& map);
  void send_flush(MapState& map);
  bool has_map_ended(const MapState& map);
  void stop_reading(MapState& map);

  std::span<OutputPort> outputs_in_use();
  size_t max_kept() const;
  bool has_other_fetcher() const;
  /// Gives false once the flow has got no further for as long as `stall_timeout`.
  bool is_progressing(Progress& progress, Timeout stall_timeout);
  bool drain(Lock& lock, Timeout stall_timeout);
  void cancel_with_warning(Lock& lock, std::string_view reason);
  void note_unfetched_failure(const Result& result);

  Use use_ = Use::kUndecided;
  /// The last id of each input. A flow that is used whole counts at the first.
  std::vector<int64_t> last_ids_;
  /// Of a flow that is used whole: the ids in the ordered lane that may still be unanswered.
  std::deque<IdRange> ordered_ids_;
  std::vector<bool> is_closed_;
  /// One per output, and last the whole.
  std::vector<OutputPort> outputs_;
  /// The last id that `feed` gave, and the last of those that has been answered.
  int64_t last_fed_ = 0;
  int64_t last_answered_ = 0;
  /// What all the queues hold. `feed` waits while as many results are unfetched.
  size_t capacity_ = 0;
  Rows taken_;

  /// The maps whose flush has not come back.
  std::unordered_map<const MapState*, std::shared_ptr<MapState>> maps_;
  Signal reader_stopped_;

  Requests requests_;
  bool has_callback_thread_ = false;
  std::condition_variable has_callbacks_;

  /// The one thread that has called, or fetched, so far. Once there are two, it is no thread's id.
  std::optional<std::thread::id> only_caller_;
  std::optional<std::thread::id> only_fetcher_;
  int64_t unfetched_failures_ = 0;
  std::string first_unfetched_failure_;
  bool has_reported_ = false;
  const int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace hr::flow
