// The queues and stages of a flow, and the rules by which messages move between them. It has no
// threads and no lock: the scheduler supplies both.
#pragma once

#include <deque>
#include <functional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "flow/runtime/lane.h"

namespace hr::flow {

class Network {
 public:
  /// What `settle` found. Whoever acts on a member clears it.
  struct Changes {
    /// The stages that it looked at. They may have become runnable, or have room for a call that waits.
    std::vector<Stage*> stages;
    /// Lanes of requests that have new results, or whose stages have all finished.
    std::vector<Lane*> requests;
    /// In the ordered lane: an input has room again; an output has a row again; an output is full or has
    /// got a flush.
    bool has_room = false;
    bool has_results = false;
    bool has_urgent_results = false;
  };

  explicit Network(const Layout& layout);

  std::span<Stage> stages() { return stages_; }
  std::span<Edge> edges() { return edges_; }
  /// The lane of all that is not a request.
  Lane& ordered_lane() { return lanes_.front(); }
  /// The Stage::concurrency of the widest stage.
  int64_t max_concurrency() const { return max_concurrency_; }
  Changes& changes() { return changes_; }
  /// Whether taking rows has left anything to settle, or made room for a caller.
  bool has_news() const { return !stale_.empty() || changes_.has_room; }

  /// Gives an empty lane to `request`, whose message is its first and last.
  Lane& open_lane(std::shared_ptr<Caller> request);
  /// Once its stages have finished and its outputs are taken.
  void release_lane(Lane& lane);
  /// Whether the ordered lane's close has passed every stage, and no request is left.
  bool has_closed() const { return has_seen_close_ && lanes_.front().open_stages == 0 && open_lanes() == 0; }
  size_t open_lanes() const { return open_lanes_; }
  /// No more requests will come, so batches stop waiting for their timeouts.
  void flush_batches();
  /// Empties all queues, and gives their contents to be freed outside the lock.
  std::vector<std::vector<Queue::Entry>> take_all();

  /// Moves rows to every queue that reads them. The caller has checked for room.
  void send(std::span<const std::vector<Queue*>> fanout, std::span<Tag> tags, Message* values, Time now);
  void send(std::span<const std::vector<Queue*>> fanout, Tag tag, std::span<Message> values, Time now) {
    send(fanout, {&tag, 1}, values.data(), now);
  }
  /// Call one of these before taking rows.
  void before_reading(const Join& join, Time now);
  void before_reading(Queue& queue, Time now);
  /// Has the next `settle` look at it.
  void touch(LaneStage& lane_stage);
  /// Moves messages until nothing more can move without running a stage.
  void settle(Time now);

  Time next_timer() const { return timers_.empty() ? Time::max() : timers_.top().first; }
  void fire_timers(Time now);

  /// Gives an idle replica of a runnable stage its tasks.
  void begin_tasks(Replica& replica, Time now);
  void end_tasks(Replica& replica, Time now);

 private:
  using Timer = std::pair<Time, LaneStage*>;

  Lane& add_lane(int64_t reserved_entries);
  void report(Lane& lane);
  void wake_reader(const Queue& queue);
  void make_room_by_dropping(Queue& queue);
  void set_timer(LaneStage& lane_stage, Time when);

  void update(LaneStage& lane_stage, Time now);
  void send_finished_rows(LaneStage& lane_stage, Time now);
  bool send_rows(Task& task, size_t complete, Time now);
  void retire_oldest_task(LaneStage& lane_stage);
  bool forward_rows_without_calls(LaneStage& lane_stage, Time now);
  void update_readiness(LaneStage& lane_stage, Time now);
  void update_batch(Stage& stage, Time now);
  void collect_batch(Stage& stage, int64_t size, Time now);
  Task& take_rows(Stage& stage, Time now);

  std::vector<Edge> edges_;
  std::vector<Stage> stages_;
  const size_t input_count_;
  int64_t max_concurrency_ = 1;
  /// Lanes are used again and never freed, so a pointer to one stays valid.
  std::deque<Lane> lanes_;
  std::vector<Lane*> spare_lanes_;
  size_t open_lanes_ = 0;

  std::vector<LaneStage*> stale_;
  /// The stale entries that `settle` is working through.
  std::vector<LaneStage*> updating_;
  std::priority_queue<Timer, std::vector<Timer>, std::greater<>> timers_;
  /// The source of Entry::arrival and LaneStage::rank.
  uint64_t sequence_ = 0;
  bool has_seen_close_ = false;
  bool is_flushing_batches_ = false;
  Changes changes_;
};

}  // namespace hr::flow
