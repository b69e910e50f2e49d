// The callers' side of a flow: feeding, fetching, closing and cancelling.
#pragma once

#include <thread>

#include "flow/scheduler.h"

namespace hr::flow {

class Ports final : public Scheduler {
 public:
  /// All inputs, or all outputs, at once.
  static constexpr size_t kWhole = SIZE_MAX;

  explicit Ports(Layout layout);

  int64_t feed(size_t input, std::span<Message> values, const FeedOptions& options);
  std::optional<Result> fetch(size_t output, Timeout timeout);
  void close(size_t input);
  /// Cancels, and gives the number of ids left unanswered.
  int64_t abandon();
  /// Throws InputError unless there is one value per input.
  void check_count(std::span<const Message> values) const;

  /// One caller's pass over a source. Messages cross in groups, to pay once for the lock.
  struct Pass {
    /// Fed at the next chance.
    std::deque<Messages> pending;
    /// What was left after the last feed.
    int64_t room = 0;
    Rows results;
    int64_t first_id = 0, last_id = 0;
    /// The number of the flush that ends it, once that is sent.
    int64_t flush = 0;
    bool has_ended = false;
  };
  /// Feeds what it can and takes what is there. It waits until there are results, the pass has ended,
  /// or the source is needed again.
  void exchange(Pass& pass);
  static Result to_result(Rows& rows, size_t row);
  /// With `discard`, nobody will get the results of the pass.
  void end_pass(Pass& pass, bool discard);

 private:
  enum class Use { kUndecided, kWhole, kPorts };
  struct Wait;

  void use_as(Use use);
  std::span<const std::vector<Queue*>> fanout_of(size_t input) const;
  void check_open(size_t input) const;
  void feed_pending(Pass& pass);
  bool is_result(size_t output, const Tag& tag);
  template <class Condition>
  void take_while(size_t output, Rows& rows, Condition wanted);
  void drop_discarded();
  void wait(Lock& lock, Signal& signal, Wait& state);

  Use use_ = Use::kUndecided;
  std::vector<int64_t> fed_, answered_;
  std::vector<bool> is_closed_, is_drained_;
  /// One per output, and last the whole.
  std::vector<Join> joins_;
  int64_t flushes_sent_ = 0, flushes_seen_ = 0;
  /// Ranges of ids, in order.
  std::deque<std::pair<int64_t, int64_t>> discarded_;
  /// The one thread that has called so far, if there is only one.
  std::optional<std::thread::id> only_caller_;
};

}  // namespace hr::flow
