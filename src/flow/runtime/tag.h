// A tag says which message a value belongs to. Every message leaves a tag on every edge below it, even if it
// is skipped or fails. So queues can be read in lock step, and every id is answered.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "headrace/error.h"
#include "headrace/message.h"
#include "headrace/stream.h"

namespace hr::flow {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// `span` after `start`. A span of years counts as for ever.
inline Time after(Time start, std::chrono::duration<double> span) {
  constexpr std::chrono::hours kForEver(100000);
  return span > kForEver ? Time::max() : start + std::chrono::ceil<Clock::duration>(span);
}

inline Time deadline_of(Time start, Timeout timeout) {
  return timeout ? after(start, *timeout) : Time::max();
}

inline bool all_empty(std::span<const Message> messages) {
  return std::ranges::all_of(messages, &Message::empty);
}

/// One call of `map` or of `submit`, which gets the results of its own messages and no others.
struct Caller {
  /// Nobody wants its results any more, so the work that has not begun is skipped.
  std::atomic<bool> has_left = false;
  /// It is a `submit`, which has one message and a lane of its own.
  bool is_request = false;
};

/// The parts of a tag that most messages do without.
struct Details {
  /// See Result::path.
  std::vector<int64_t> path;
  /// The ids of the fed messages that windows have joined into this one.
  std::vector<int64_t> members;
  /// How many messages the last window joined, each of which may have had members of its own.
  int64_t window_size = 0;
  Header header;
  std::optional<NodeError> error;
  /// A flush is its caller's last tag on every edge, so it keeps that caller alive for the earlier ones.
  std::shared_ptr<const Caller> flushed_caller;
};

struct Tag {
  /// A flush empties batches and its caller's windows on its way. A close empties all, and is the last tag.
  enum Kind : uint8_t { kValue, kSkipped, kFailed, kFlush, kClose };

  int64_t id = 0;
  Kind kind = kValue;
  /// The length of its path. A tag that is shallower than its edge carries no value: it follows the
  /// last part of the message that it names.
  uint8_t depth = 0;
  bool had_parts = false;
  /// It went around a window instead of into one.
  bool bypassed = false;
  /// Further skipped ids that follow this one. Only in a queue that drops.
  uint32_t repeats = 0;
  /// Null for what `feed` took, whose results go to `fetch`.
  Caller* caller = nullptr;
  std::shared_ptr<const Details> shared;

  bool is_control() const { return kind == kFlush || kind == kClose; }
  /// With or without a value. It is neither a control nor what follows a message's parts.
  bool is_message_at(int edge_depth) const { return !is_control() && depth == edge_depth; }
  bool has_value_at(int edge_depth) const { return kind == kValue && depth == edge_depth; }
  bool is_unwanted() const { return caller != nullptr && caller->has_left.load(std::memory_order_relaxed); }
  void skip_if_unwanted(int edge_depth) {
    if (is_unwanted() && has_value_at(edge_depth)) kind = kSkipped;
  }

  const Details& details() const {
    static const auto& none = *new Details;  // Outlives threads at exit.
    return shared ? *shared : none;
  }
  /// Gives this tag its own copy of the details, to change.
  Details& edit() {
    auto copy = std::make_shared<Details>(details());
    shared = copy;
    return *copy;
  }
  void set_error(NodeError error) {
    kind = kFailed;
    edit().error = std::move(error);
  }
};

/// A table with a tag and `width` messages in each row.
struct Rows {
  size_t width = 0;
  std::vector<Tag> tags;
  Messages values;

  size_t size() const { return tags.size(); }
  std::span<Message> at(size_t row) { return {values.data() + row * width, width}; }
  /// Gives the row's messages, which are empty.
  std::span<Message> add(Tag&& tag) {
    tags.push_back(std::move(tag));
    for (size_t i = 0; i < width; ++i) values.emplace_back();
    return {values.data() + values.size() - width, width};
  }
  void remove_last() {
    tags.pop_back();
    values.resize(values.size() - width);
  }
  void remove_first(size_t rows) {
    tags.erase(tags.begin(), tags.begin() + static_cast<ptrdiff_t>(rows));
    values.erase(values.begin(), values.begin() + static_cast<ptrdiff_t>(rows * width));
  }
  void clear() {
    tags.clear();
    values.clear();
  }
};

}  // namespace hr::flow
