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
  int64_t cancel();
  /// Throws InputError unless there is one value per input.
  void check_count(std::span<const Message> values) const;

  /// One caller's pass over a source.
  struct Pass {
    /// Fed at the next chance.
    std::optional<Messages> pending;
    int64_t first_id = 0, last_id = 0;
    /// The number of the flush that ends it, once that is sent.
    int64_t flush = 0;
    bool has_ended = false;
  };
  /// Gives a result if one is there. Otherwise it feeds `pass.pending`, or after the flush waits for
  /// the end; while neither can happen, it waits.
  std::optional<Result> exchange(Pass& pass);
  /// With `discard`, nobody will get the results of the pass.
  void end_pass(Pass& pass, bool discard);

 private:
  enum class Use { kUndecided, kWhole, kPorts };
  struct Wait;

  void use_as(Use use);
  std::span<const std::vector<Queue*>> fanout_of(size_t input) const;
  void check_open(size_t input) const;
  int64_t accept(size_t input, std::span<Message> values, const std::optional<Header>& header);
  std::optional<Result> take(size_t output, int64_t last_flush = INT64_MAX);
  std::optional<Result> take_row(size_t output);
  std::optional<Result> to_result(size_t output);
  void drop_discarded();
  void wait(Lock& lock, Signal& signal, Wait& state);
  std::string describe_jam();

  Use use_ = Use::kUndecided;
  std::vector<int64_t> fed_, answered_;
  std::vector<bool> is_closed_, is_drained_;
  /// One per output, and last the whole.
  std::vector<Join> joins_;
  Rows row_;
  int64_t flushes_sent_ = 0, flushes_seen_ = 0;
  /// Ranges of ids, in order.
  std::deque<std::pair<int64_t, int64_t>> discarded_;
  /// The one thread that has called so far, if there is only one.
  std::optional<std::thread::id> only_caller_;
};

}  // namespace hr::flow
