// Requests: the messages that `submit` takes, each with a lane and a future of its own.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "flow/runtime/network.h"
#include "headrace/flow.h"

namespace hr::flow {

class Frontend;

struct Request : Caller {
  /// It waits for a lane, is in one, or is settled in one of the last five ways.
  enum class State { kWaiting, kAdmitted, kAnswered, kTimedOut, kTooLong, kCancelled, kFlowCancelled };

  Request() { is_request = true; }
  bool is_settled() const { return state != State::kWaiting && state != State::kAdmitted; }

  /// Set before anybody else sees the request.
  std::weak_ptr<Frontend> flow;
  int64_t id = 0;
  Timeout timeout;
  Time deadline = Time::max();
  size_t max_results = SIZE_MAX;

  /// The flow's lock guards these. The message is kept here until it is admitted.
  Tag tag;
  Messages values;
  std::function<void(ResultFuture)> on_done;
  /// In place of `on_done`. It is called under the flow's lock.
  std::function<void(ResultFuture)> signal;
  /// Its last row has been taken from its lane.
  bool is_drained = false;

  /// A future waits on this lock and not on the flow's, so that each caller is woken alone. `state` changes
  /// under both. Once it is settled, this one alone guards the results.
  std::mutex mutex;
  std::condition_variable changed;
  State state = State::kWaiting;
  std::vector<Result> results;
  bool are_results_taken = false;
  /// With kFlowCancelled: why, if a node could not be set up.
  std::optional<NodeError> setup_error;
};

/// A flow's requests. The flow's lock guards it.
class Requests {
 public:
  Requests(const Layout& layout, Network& network);

  /// How many may be in the flow at once.
  size_t limit() const { return limit_; }
  size_t unsettled() const { return unsettled_.size(); }
  /// Whether one with this id or a lower one is unsettled, or has a callback to come.
  bool has_pending_up_to(int64_t id) const;
  bool has_answered() const { return has_answered_; }
  /// Whether no request waits, has a lane or has a callback to come.
  bool is_idle() const { return unsettled_.empty() && network_.open_lanes() == 0 && callbacks_.empty(); }
  Time next_deadline() const { return deadlines_.empty() ? Time::max() : deadlines_.begin()->first; }
  /// How many parts have reached the outputs so far.
  int64_t parts() const { return parts_; }

  void add(std::shared_ptr<Request> request);
  /// Expires, answers and admits requests, and settles the network, until none of that is left to do.
  void serve(Time now);
  /// Settles it without results, and drops its work that has not begun. Gives false if it was already
  /// settled.
  bool abort(Request& request, Request::State reason);
  /// For a flow that was cancelled, or whose start failed.
  void abort_all(const std::optional<NodeError>& setup_error);
  /// No more will come, so slow callbacks need not hold any back.
  void close() { is_closed_ = true; }

  /// The settled request whose callback is next, or null. It counts against the limit until
  /// `finish_callback`.
  std::shared_ptr<Request> next_callback() const { return callbacks_.empty() ? nullptr : callbacks_.front(); }
  void finish_callback() {
    callbacks_.pop_front();
    ++finished_callbacks_;
  }
  int64_t finished_callbacks() const { return finished_callbacks_; }
  size_t pending_callbacks() const { return callbacks_.size(); }
  bool has_callbacks() const { return !callbacks_.empty(); }

 private:
  struct Entry {
    std::shared_ptr<Request> request;
    /// Null while it waits for one.
    Lane* lane = nullptr;
  };

  void expire(Time now);
  void take_results(Lane& lane, Time now);
  bool admit(Time now);
  void settle(Request& request, Request::State outcome);

  const Layout& layout_;
  Network& network_;
  const size_t limit_;
  /// By id.
  std::map<int64_t, Entry> unsettled_;
  /// The ids of those that wait for a lane.
  std::set<int64_t> waiting_;
  std::set<std::pair<Time, int64_t>> deadlines_;
  std::deque<std::shared_ptr<Request>> callbacks_;
  Rows taken_;
  int64_t parts_ = 0;
  int64_t finished_callbacks_ = 0;
  bool has_answered_ = false;
  bool is_closed_ = false;
};

}  // namespace hr::flow
