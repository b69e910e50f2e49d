// The callers' side of a flow: feeding, fetching, closing and cancelling.
#pragma once

#include <exception>
#include <thread>
#include <unordered_map>

#include "flow/hosted.h"
#include "flow/scheduler.h"

namespace hr::flow {

/// A caller that gets the results of its own messages and no others, such as one `map`. Its tags point
/// to it, and a flush follows the last of them.
struct Pass : Caller, std::enable_shared_from_this<Pass> {
  /// Fed at the next chance.
  std::deque<Messages> pending;
  /// What was left after the last feed.
  int64_t room = 0;
  bool is_source_done = false;
  /// Thrown after the results, unless it is an Interruption.
  std::exception_ptr source_error;
  bool is_interrupted = false;

  /// Whoever takes its rows from the outputs puts them here.
  Rows arrived;
  int64_t last_fed = 0, last_answered = 0;
  bool is_flush_sent = false, is_flush_back = false;
  /// The one that last asked for results.
  std::thread::id thread;

  /// Whether its source is read on a thread of its own, and whether that has been asked for items.
  bool has_reader = false, is_reading = false;
  /// The reader goes on only while a result is waited for.
  std::atomic<bool> is_awaited = false;
  Time asked_at;
  std::condition_variable asked;
};

class Ports final : public Scheduler {
 public:
  /// All inputs, or all outputs, at once.
  static constexpr size_t kWhole = SIZE_MAX;

  explicit Ports(Layout layout);

  int64_t feed(size_t input, std::span<Message> values, const FeedOptions& options);
  std::optional<Result> fetch(size_t output, Timeout timeout);
  void close(size_t input);
  /// Closes, and waits until all is answered. The results are kept for `fetch`. If no call ends for as long
  /// as `patience`, it cancels with a warning and gives false.
  bool finish(Timeout patience);
  void settle(Timeout patience);
  Unfetched peek_unfetched();
  /// Warns, once, of the failures among the results that `finish` has kept.
  void report_unfetched();
  /// Cancels, and gives the number of ids left unanswered.
  int64_t abandon();
  /// Whether an exception has been thrown since the flow was built, and is not yet caught.
  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_at_start_; }
  /// Throws InputError unless there is one value per input.
  void check_count(std::span<const Message> values) const;
  static Result to_result(Rows& rows, size_t row);

  /// Feeds what it can. It waits until there are results, which it moves to the empty `results`, or until a
  /// source without a reader is needed again. Gives false once the pass has ended.
  bool exchange(Pass& pass, Rows& results);
  /// Nobody will get its results, so the work that has not begun is skipped.
  void leave(Pass& pass);
  /// For a reader: waits until items are wanted, and gives false if they never will be.
  bool await_request(Pass& pass);
  /// For a reader: feeds an item, and says whether another is wanted at once.
  bool offer(Pass& pass, Messages item);
  /// For a reader: the source has ended or thrown.
  void end_source(Pass& pass, std::exception_ptr error, bool is_interrupted);

 private:
  enum class Use { kUndecided, kWhole, kPorts };
  struct Wait {
    Wait(std::string_view what, Timeout timeout);
    std::string_view what;
    Timeout timeout;
    std::optional<Time> deadline;
    Time still_since;
    uint64_t turns = 0;
  };
  /// One output, or the whole, as `fetch` sees it.
  struct Exit {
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

  struct Progress {
    int64_t calls = -1, parts = 0;
    /// Parts past this count are no progress.
    int64_t most_parts = 0;
    Time deadline;
  };

  void use_as(Use use);
  std::span<const std::vector<Queue*>> fanout_of(size_t input) const;
  bool is_closed(size_t input) const;
  void check_open(size_t input) const;
  void wait(Lock& lock, Signal& signal, Wait& state, Time until = Time::max());

  bool is_result(Exit& exit, const Tag& tag);
  void deliver_to_fetch(Exit& exit);
  void deliver_to(Pass& pass);
  /// Hands the rows at `exit` to their callers, for as long as `wanted` holds. `self` needs no waking.
  void deliver_while(Exit& exit, const Caller* self, const std::function<bool()>& wanted);
  int64_t count_unanswered() const;
  std::span<Exit> exits_in_use();
  size_t most_kept() const;
  /// Gives false once the flow has got no further for as long as `patience`.
  bool gets_on(Progress& progress, Timeout patience);
  void close_inputs(Lock& lock, size_t input);
  bool drain(Lock& lock, Timeout patience);
  void cancel_with_warning(Lock& lock, std::string_view reason);
  void note_unfetched_failure(const Result& result);

  void feed_pending(Pass& pass);
  void send_flush(Pass& pass);
  bool has_ended(const Pass& pass) const;

  Use use_ = Use::kUndecided;
  std::vector<int64_t> fed_;
  std::vector<bool> is_closed_;
  /// One per output, and last the whole.
  std::vector<Exit> exits_;
  /// The last id that `feed` gave, and the last of those that has been answered.
  int64_t last_fed_ = 0, last_answered_ = 0;
  /// What all the queues hold. `feed` waits while as many results are unfetched.
  size_t capacity_ = 0;
  Rows taken_;
  /// A reader has stopped.
  Signal source_read_;
  /// Those that a tag may still point to.
  std::unordered_map<const Pass*, std::shared_ptr<Pass>> passes_;
  /// The one thread that has called, or fetched, so far, if there is only one.
  std::optional<std::thread::id> only_caller_, only_fetcher_;
  int64_t unfetched_failures_ = 0;
  std::string first_unfetched_failure_;
  bool has_reported_ = false;
  const int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace hr::flow
