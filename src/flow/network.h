// The queues and stages of a flow, and the rules by which messages move between them. It has no
// threads and no lock: the scheduler supplies both.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "flow/processor.h"
#include "flow/queue.h"

namespace hr::flow {

/// The queues that read each output of a stage, or each input of the flow.
using Fanout = std::vector<std::vector<Queue*>>;

struct Stage;

/// Work, from when it is taken until all its rows are sent on.
struct Turn : Work {
  Stage* stage = nullptr;
  size_t replica = 0;
  size_t sent = 0;
  bool finished = false;
  Time started;
  /// Whether its thread is expected back so soon that no other need be woken for what else is ready.
  bool is_quick = false;
  bool has_many_rows = false;
};

struct Stage {
  const StageLayout* layout = nullptr;
  Join join;
  Fanout fanout;
  std::vector<std::unique_ptr<Processor>> replicas;
  std::vector<bool> is_busy;
  /// Oldest first. Only the oldest sends, which keeps the order across replicas.
  std::deque<std::unique_ptr<Turn>> turns;
  std::vector<std::unique_ptr<Turn>> spare_turns;

  /// The batch that is being collected.
  Rows forming;
  int64_t forming_values = 0;
  /// When a part-filled batch or window, or the next step of a process, is due.
  Time due = Time::max();

  /// Of one row, lately. Unknown at first.
  Clock::duration cost = Clock::duration::max();
  FlowStats::Node counts;
  bool is_stale = false, is_listed = false;
  /// Of a process: it is to be called even without input; how many of its calls wait for a queue.
  bool is_nudged = false;
  int waits = 0;
};

class Network {
 public:
  explicit Network(const Layout& layout);

  std::deque<Stage>& stages() { return stages_; }
  std::deque<Queue>& queues() { return queues_; }
  const Fanout& inputs() const { return inputs_; }
  const std::vector<Queue*>& outputs() const { return outputs_; }

  /// Moves rows to every queue that reads them. The caller has checked for room.
  void send(std::span<const std::vector<Queue*>> fanout, std::span<Tag> tags, Message* values, Time now);
  void send(std::span<const std::vector<Queue*>> fanout, Tag tag, std::span<Message> values, Time now) {
    send(fanout, {&tag, 1}, values.data(), now);
  }
  /// Call it before taking rows from `join`.
  void before_reading(const Join& join, Time now);
  void before_reading(Queue& queue, Time now);
  void touch(Stage& stage);

  /// What `settle` found.
  struct Changes {
    std::vector<Stage*> runnable;
    bool has_room = false, has_results = false, has_pressing_results = false, sent_parts = false;
    Time earliest_due = Time::max();
  };
  /// Moves messages until nothing more can move without running a stage.
  Changes& settle(Time now);

  static bool is_runnable(const Stage& stage, Time now);
  Turn& begin_turn(Stage& stage, size_t replica, Time now);
  void end_turn(Turn& turn, Time now);
  bool has_closed() const { return open_stages_ == 0; }

 private:
  void send_finished_rows(Stage& stage, Time now);
  void form_batch(Stage& stage, int64_t most, Time now);

  std::deque<Queue> queues_;
  std::deque<Stage> stages_;
  Fanout inputs_;
  std::vector<Queue*> outputs_;
  std::vector<Stage*> stale_;
  Changes changes_;
  size_t open_stages_;
};

/// How many rows fit in all of these queues.
int64_t room_in(std::span<const std::vector<Queue*>> fanout);

}  // namespace hr::flow
