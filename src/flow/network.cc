#include "flow/network.h"

#include <algorithm>
#include <utility>

#include "base/shape.h"

namespace hr::flow {
namespace {

using namespace std::chrono_literals;

// Cheap calls are taken many at a time, to pay once for the lock. A turn aims to last this long.
constexpr Clock::duration kTurnTime = 100us;
constexpr int64_t kMostRowsPerTurn = 64;
// About the cost of waking another thread.
constexpr Clock::duration kQuickTime = 40us;
// With padding, a batch looks this many batches ahead for members of similar size, or half of its queue.
constexpr int64_t kLookAhead = 8;

// A round trip takes about 0.1 ms to a process and 1 ms to Ray, so a turn that goes there lasts longer.
int64_t rows_for_a_worker(const Stage& stage) {
  const Placed& placed = *stage.layout->placed;
  const Clock::duration turn = placed.placement.node.options.place == Where::kRay ? 40ms : 5ms;
  // Busy replicas get their share too, in case these messages are slower than the last.
  const int64_t share =
      ceil_div(std::ranges::max(stage.join.queues(), {}, &Queue::size)->size(), std::ssize(stage.replicas));
  const int64_t rows = std::min<int64_t>(turn / std::max(stage.cost, Clock::duration(1)), share);
  return std::min(std::max(rows, placed.least_rows), placed.placement.queue_depth);
}

bool can_begin(const Stage& stage) {
  // Replicas may run ahead of a slow one, but only so far.
  const size_t most = stage.replicas.size() == 1 ? 1 : 2 * stage.replicas.size();
  return stage.turns.size() < most &&
         std::find(stage.is_busy.begin(), stage.is_busy.end(), false) != stage.is_busy.end();
}

bool is_formed(const Stage& stage, int64_t most) {
  const size_t rows = stage.forming.size();
  return stage.forming_values >= most || rows >= 4 * static_cast<size_t>(most) ||
         (rows > 0 && stage.forming.tags.back().is_control());
}

}  // namespace

int64_t room_in(std::span<const std::vector<Queue*>> fanout) {
  int64_t room = INT64_MAX;
  for (const std::vector<Queue*>& readers : fanout) {
    for (const Queue* queue : readers) room = std::min(room, queue->room());
  }
  return room;
}

Network::Network(const Layout& layout) : inputs_(layout.inputs.size()), open_stages_(layout.stages.size()) {
  const auto connect = [&](const Inlet& inlet, int reader) -> Queue& {
    Fanout& fanout = inlet.source.stage == Outlet::kFlowInput ? inputs_ : stages_[inlet.source.stage].fanout;
    return *fanout[inlet.source.port].emplace_back(&queues_.emplace_back(inlet, reader));
  };
  for (const StageLayout& each : layout.stages) {
    Stage& stage = stages_.emplace_back();
    stage.layout = &each;
    stage.fanout.resize(each.outputs);
    stage.replicas.resize(each.replicas);
    stage.is_busy.resize(each.replicas);
    stage.forming.width = each.inlets.size();
    if (each.pairs_by_order) stage.join.pair_by_order();
  }
  for (int reader = 0; reader < std::ssize(stages_); ++reader) {
    for (const Inlet& inlet : layout.stages[reader].inlets) stages_[reader].join.add(connect(inlet, reader));
  }
  for (const Inlet& inlet : layout.outputs) outputs_.push_back(&connect(inlet, -1));
}

void Network::touch(Stage& stage) {
  if (!std::exchange(stage.is_stale, true)) stale_.push_back(&stage);
}

void Network::send(std::span<const std::vector<Queue*>> fanout, std::span<Tag> tags, Message* values,
                   Time now) {
  const size_t width = fanout.size();
  const bool has_control = tags.back().is_control();
  for (size_t port = 0; port < width; ++port) {
    for (Queue* queue : fanout[port]) {
      // Only a queue that was empty can have kept its reader waiting.
      if (queue->empty())
        queue->reader() < 0 ? void(changes_.has_results = true) : touch(stages_[queue->reader()]);
      queue->tick(now);
      const bool takes_values = queue == fanout[port].back(), takes_tags = takes_values && port + 1 == width;
      for (size_t row = 0; row < tags.size(); ++row) {
        Message& value = values[row * width + port];
        if (takes_tags) {
          queue->push(std::move(tags[row]), std::move(value));
        } else {
          queue->push(Tag(tags[row]), takes_values ? std::move(value) : Message(value));
        }
      }
      changes_.has_pressing_results |= queue->reader() < 0 && (has_control || queue->room() <= 0);
    }
  }
}

void Network::before_reading(Queue& queue, Time now) {
  queue.tick(now);
  if (queue.room() > 0) return;
  const int writer = queue.inlet().source.stage;
  writer == Outlet::kFlowInput ? void(changes_.has_room = true) : touch(stages_[writer]);
}

void Network::before_reading(const Join& join, Time now) {
  for (Queue* queue : join.queues()) before_reading(*queue, now);
}

void Network::send_finished_rows(Stage& stage, Time now) {
  while (!stage.turns.empty()) {
    Turn& turn = *stage.turns.front();
    const size_t complete = turn.complete.load(std::memory_order_acquire);
    if (turn.sent < complete) {
      const int64_t room = room_in(stage.fanout);
      // Through data(), since the thread that fills the rows may be changing their count.
      std::span<Tag> tags(turn.out.tags.data() + turn.sent, complete - turn.sent);
      // A close needs no room, so that the threads can end while results still wait.
      const bool closes =
          tags.back().kind == Tag::kClose && std::max<int64_t>(room, 0) + 1 >= std::ssize(tags);
      if (!closes) tags = tags.first(std::clamp<int64_t>(room, 0, std::ssize(tags)));
      if (tags.empty()) return;
      send(stage.fanout, tags, turn.out.at(turn.sent).data(), now);
      turn.sent += tags.size();
      open_stages_ -= closes ? 1 : 0;
      changes_.sent_parts |= !turn.finished;
    }
    if (!turn.finished || turn.sent < complete) return;
    turn.out.clear();
    stage.spare_turns.push_back(std::move(stage.turns.front()));
    stage.turns.pop_front();
  }
}

void Network::form_batch(Stage& stage, int64_t most, Time now) {
  if (!stage.join.ready()) return;
  before_reading(stage.join, now);
  const int depth = stage.layout->input_depth();
  while (!is_formed(stage, most) && stage.join.ready()) {
    stage.join.take(stage.forming);
    if (stage.forming.tags.back().has_value_at(depth) && stage.forming_values++ == 0) {
      stage.due = after(now, std::chrono::duration<double, std::milli>(stage.layout->batch->timeout_ms));
    }
  }
}

bool Network::is_runnable(const Stage& stage, Time now) {
  if (!can_begin(stage)) return false;
  if (now >= stage.due) return true;
  if (!stage.layout->batch) return stage.layout->process() == nullptr && stage.join.ready();
  return stage.forming.size() > 0 &&
         (stage.forming_values == 0 || is_formed(stage, stage.layout->batch->max_size));
}

Network::Changes& Network::settle(Time now) {
  while (!stale_.empty()) {
    Stage& stage = *stale_.back();
    stale_.pop_back();
    stage.is_stale = false;
    send_finished_rows(stage, now);
    if (stage.layout->batch && can_begin(stage)) form_batch(stage, stage.layout->batch->max_size, now);
    if (const Process* process = stage.layout->process()) {
      stage.due = stage.is_nudged ? Time::min() : time_of_next_set(stage.join.queues(), process->pairing);
      changes_.sent_parts |= stage.waits > 0;
    }
    if (is_runnable(stage, now)) changes_.runnable.push_back(&stage);
    if (stage.due > now) changes_.earliest_due = std::min(changes_.earliest_due, stage.due);
  }
  return changes_;
}

Turn& Network::begin_turn(Stage& stage, size_t replica, Time now) {
  if (stage.spare_turns.empty()) stage.spare_turns.push_back(std::make_unique<Turn>());
  Turn& turn = *stage.turns.emplace_back(std::move(stage.spare_turns.back()));
  stage.spare_turns.pop_back();
  const StageLayout& layout = *stage.layout;
  turn.stage = &stage, turn.replica = replica, turn.started = now;
  turn.sent = 0, turn.finished = false, turn.counts = {};
  turn.complete.store(0, std::memory_order_relaxed);
  turn.in.width = layout.inlets.size(), turn.out.width = layout.outputs;
  stage.is_busy[replica] = true;

  if (layout.process() != nullptr) {
    stage.is_nudged = false;
  } else if (layout.batch) {
    const int64_t size = layout.batch->max_size;
    const bool looks_ahead = layout.batch->pad && layout.replicas == 1;
    form_batch(stage, looks_ahead ? std::max(size * kLookAhead, layout.inlets[0].capacity / 2) : size, now);
    std::swap(turn.in, stage.forming);
    stage.forming_values = 0;
  } else {
    // A queue that drops should hold what waits, so that the newest messages are the ones served.
    const bool one_at_a_time = layout.generates() || layout.inlets[0].overflow == Overflow::kDropOldest;
    const int64_t most = one_at_a_time ? 1
                         : layout.placed
                             ? rows_for_a_worker(stage)
                             : std::clamp<int64_t>(kTurnTime / std::max(stage.cost, Clock::duration(1)), 1,
                                                   std::min(kMostRowsPerTurn, layout.inlets[0].capacity));
    before_reading(stage.join, now);
    stage.join.take_up_to(most, turn.in);
  }
  stage.due = Time::max();
  turn.out.tags.reserve(turn.in.size());
  turn.out.values.reserve(turn.in.size() * turn.out.width);
  turn.is_quick = !layout.generates() && layout.process() == nullptr &&
                  stage.cost < kQuickTime / std::max<int64_t>(std::ssize(turn.in.tags), 1);
  touch(stage);
  return turn;
}

void Network::end_turn(Turn& turn, Time now) {
  Stage& stage = *turn.stage;
  turn.finished = true;
  turn.complete.store(turn.out.size(), std::memory_order_relaxed);
  stage.is_busy[turn.replica] = false;
  if (!stage.layout->batch) stage.due = stage.replicas[turn.replica]->deadline();

  const Clock::duration took = now - turn.started;
  stage.counts.processed += turn.counts.processed;
  stage.counts.failed += turn.counts.failed;
  stage.counts.skipped += turn.counts.skipped;
  stage.counts.busy_s += std::chrono::duration<double>(took).count();
  // Quick to rise and slower to fall, because taking a slow stage for a quick one costs more.
  const int64_t rows =
      stage.layout->is_users() ? turn.counts.processed + turn.counts.failed : std::ssize(turn.out.tags);
  const Clock::duration each = took / std::max<int64_t>(rows, 1);
  if (rows > 0 || !stage.layout->is_users())
    stage.cost = stage.cost == Clock::duration::max() ? each : std::max(each, (stage.cost + each) / 2);
  touch(stage);
}

}  // namespace hr::flow
