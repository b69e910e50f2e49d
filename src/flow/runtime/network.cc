// Lanes, and the movement of rows along their queues. network_tasks.cc has what happens at the stages.
#include "flow/runtime/network.h"

#include <algorithm>
#include <utility>

namespace hr::flow {

Network::Network(const Layout& layout) : stages_(layout.stages.size()), input_count_(layout.inputs.size()) {
  for (int index = 0; index < std::ssize(stages_); ++index) {
    Stage& stage = stages_[index];
    stage.index = index;
    stage.layout = &layout.stages[index];
    stage.policy = make_policy(*stage.layout);
    stage.input_depth = stage.layout->input_depth();
    stage.replicas.resize(stage.layout->replicas);
    for (Replica& replica : stage.replicas) {
      replica.stage = &stage;
      stage.idle_replicas.push_back(&replica);
    }
    max_concurrency_ = std::max(max_concurrency_, stage.concurrency());
    // They are taken from the back, and the first replica should be the first to run.
    std::ranges::reverse(stage.idle_replicas);
    for (const Inlet& inlet : stage.layout->inlets) edges_.emplace_back(inlet, index);
  }
  for (const Inlet& inlet : layout.outputs) edges_.emplace_back(inlet, Edge::kFlowOutput);
  add_lane(/*reserved_entries=*/INT32_MAX).open_stages = stages_.size();
}

Lane& Network::add_lane(int64_t reserved_entries) {
  Lane& lane = lanes_.emplace_back();
  lane.inputs.resize(input_count_);
  lane.stages.resize(stages_.size());
  for (Stage& stage : stages_) {
    LaneStage& lane_stage = lane.stages[stage.index];
    lane_stage.lane = &lane;
    lane_stage.stage = &stage;
    lane_stage.fanout.resize(stage.layout->outputs);
    if (stage.layout->pairs_by_order) lane_stage.inputs.pair_by_order();
  }
  lane.queues.reserve(edges_.size());
  for (Edge& edge : edges_) {
    Queue& queue = lane.queues.emplace_back(edge, lane, reserved_entries);
    const Outlet& source = edge.inlet.source;
    Fanout& writer = source.stage == Outlet::kFlowInput ? lane.inputs : lane.stages[source.stage].fanout;
    writer[source.port].push_back(&queue);
    Join& reader = edge.reader == Edge::kFlowOutput ? lane.outputs : lane.stages[edge.reader].inputs;
    reader.add(queue);
  }
  return lane;
}

Lane& Network::open_lane(std::shared_ptr<Caller> request) {
  // Requests share each edge's capacity, or the parts in flight could number its square. But each is sure of
  // enough room to keep every replica busy.
  if (spare_lanes_.empty()) spare_lanes_.push_back(&add_lane(max_concurrency_));
  Lane& lane = *spare_lanes_.back();
  spare_lanes_.pop_back();
  ++open_lanes_;
  lane.request = std::move(request);
  lane.open_stages = stages_.size();
  return lane;
}

void Network::release_lane(Lane& lane) {
  lane.request = nullptr;
  spare_lanes_.push_back(&lane);
  --open_lanes_;
}

void Network::flush_batches() {
  is_flushing_batches_ = true;
  for (LaneStage& lane_stage : ordered_lane().stages) touch(lane_stage);
}

std::vector<std::vector<Queue::Entry>> Network::take_all() {
  std::vector<std::vector<Queue::Entry>> contents;
  for (Lane& lane : lanes_) {
    for (Queue& queue : lane.queues) {
      if (!queue.empty()) contents.push_back(queue.take_all());
    }
  }
  return contents;
}

void Network::touch(LaneStage& lane_stage) {
  if (lane_stage.is_stale) return;
  lane_stage.is_stale = true;
  stale_.push_back(&lane_stage);
}

void Network::report(Lane& lane) {
  if (lane.is_reported) return;
  lane.is_reported = true;
  changes_.requests.push_back(&lane);
}

void Network::wake_reader(const Queue& queue) {
  Lane& lane = queue.lane();
  if (queue.reader() != Edge::kFlowOutput) {
    touch(lane.stages[queue.reader()]);
  } else if (lane.request) {
    report(lane);
  } else {
    changes_.has_results = true;
  }
}

// For a value that is about to be pushed. The one that is dropped may be another lane's.
void Network::make_room_by_dropping(Queue& queue) {
  Edge& edge = queue.edge();
  if (edge.values >= edge.inlet.capacity) wake_reader(edge.drop_oldest());
  queue.become_drop_candidate();
}

void Network::send(std::span<const std::vector<Queue*>> fanout, std::span<Tag> tags, Message* values,
                   Time now) {
  const size_t width = fanout.size();
  const bool has_control = tags.back().is_control();
  if (tags.back().kind == Tag::kClose) has_seen_close_ = true;
  ++sequence_;
  for (size_t port = 0; port < width; ++port) {
    for (Queue* queue : fanout[port]) {
      // Only a queue that was empty can have kept its reader waiting.
      if (queue->empty()) wake_reader(*queue);
      queue->edge().tick(now);
      // The last reader takes what the others have copied.
      const bool takes_values = queue == fanout[port].back();
      const bool takes_tags = takes_values && port + 1 == width;
      const bool drops = queue->edge().drops;
      for (size_t row = 0; row < tags.size(); ++row) {
        Message& value = values[row * width + port];
        if (drops && !value.empty()) make_room_by_dropping(*queue);
        if (takes_tags) {
          queue->push(std::move(tags[row]), std::move(value), sequence_);
        } else {
          queue->push(Tag(tags[row]), takes_values ? std::move(value) : Message(value), sequence_);
        }
      }
      if (queue->reader() == Edge::kFlowOutput && (has_control || queue->room() <= 0))
        changes_.has_urgent_results = true;
    }
  }
}

void Network::before_reading(Queue& queue, Time now) {
  queue.edge().tick(now);
  Lane& lane = queue.lane();
  const int writer = queue.inlet().source.stage;
  if (lane.request) {
    // Other lanes change a request's room without telling its writer, which may thus wait though there is
    // some.
    if (writer != Outlet::kFlowInput && !lane.stages[writer].tasks.empty()) touch(lane.stages[writer]);
    return;
  }
  if (queue.room() > 0) return;
  if (writer == Outlet::kFlowInput) {
    changes_.has_room = true;
  } else {
    touch(lane.stages[writer]);
  }
}

void Network::before_reading(const Join& join, Time now) {
  for (Queue* queue : join.queues()) before_reading(*queue, now);
}

// Oldest first, so that the members of a batch go on in the order in which they came.
void Network::settle(Time now) {
  while (!stale_.empty()) {
    std::swap(stale_, updating_);
    for (LaneStage* lane_stage : updating_) {
      lane_stage->is_stale = false;
      update(*lane_stage, now);
    }
    updating_.clear();
  }
}

// An earlier timer is left to fire, and the update that it causes sets the later one. So timers do not pile
// up.
void Network::set_timer(LaneStage& lane_stage, Time when) {
  if (when >= lane_stage.timer) return;
  lane_stage.timer = when;
  timers_.emplace(when, &lane_stage);
}

void Network::fire_timers(Time now) {
  while (next_timer() <= now) {
    const auto [when, lane_stage] = timers_.top();
    timers_.pop();
    if (when != lane_stage->timer) continue;
    lane_stage->timer = Time::max();
    touch(*lane_stage);
  }
}

}  // namespace hr::flow
