// What one call of `map` shares with its flow and with the thread that reads its source.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "flow/runtime/tag.h"

namespace hr::flow {

/// Where the reader of a quick source leaves items, to take the flow's lock once for many. Any call of the
/// source may block, so it is open only while the map's caller is sure to come for them soon.
class Inbox {
 public:
  /// Moves `item` in, unless it is closed.
  bool try_add(Messages& item) {
    const std::lock_guard lock(mutex_);
    if (is_open_) items_.push_back(std::move(item));
    return is_open_;
  }
  void set_open(bool is_open) {
    const std::lock_guard lock(mutex_);
    is_open_ = is_open;
  }
  void move_to(std::deque<Messages>& pending) {
    const std::lock_guard lock(mutex_);
    for (Messages& item : items_) pending.push_back(std::move(item));
    items_.clear();
  }

 private:
  std::mutex mutex_;
  bool is_open_ = false;
  std::vector<Messages> items_;
};

/// The tags of a map's messages point to this, and a flush follows the last of them. The flow's lock guards
/// it, apart from what only the map's caller uses while the source has no reader.
struct MapState : Caller, std::enable_shared_from_this<MapState> {
  /// Read from the source, and fed at the next chance.
  std::deque<Messages> pending;
  /// What the flow had left after the last feed.
  int64_t room = 0;
  bool is_source_done = false;
  /// Thrown after the results, unless it is an Interruption.
  std::exception_ptr source_error;
  bool is_interrupted = false;

  /// Whoever takes its rows from the outputs puts them here.
  Rows arrived;
  int64_t last_fed = 0;
  int64_t last_answered = 0;
  bool is_flush_sent = false;
  bool is_flush_back = false;
  /// The one that last asked for results.
  std::thread::id thread;

  /// Whether its source is read on a thread of its own, and whether that has been asked for items.
  bool has_reader = false;
  bool is_reading = false;
  std::condition_variable asked;
  /// Until then, the caller leaves the reader to fill the flow and does not yet take results.
  Time read_until;
  /// The reader goes on only while a result is waited for.
  std::atomic<bool> is_awaited = false;
  Inbox inbox;
};

}  // namespace hr::flow
