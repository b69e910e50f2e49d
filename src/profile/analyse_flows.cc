// Where a flow's time went: its nodes' calls, its queues' waits, and each message's way through it.
#include <algorithm>
#include <iterator>
#include <map>
#include <tuple>

#include "profile/analysis.h"

namespace hr::profile {
namespace {

class FlowAnalyser {
 public:
  explicit FlowAnalyser(Analysis& analysis) : analysis_(analysis) {}

  void analyse() {
    for (const trace::Lane& lane : analysis_.recording.lanes) read_lane(lane);
    for (auto& [subject, flow] : analysis_.flows) sum_up(flow);
  }

 private:
  /// A thread of the user's that feeds a flow or fetches from it.
  struct CallerThread {
    const Event* last_call = nullptr;
    Time making_inputs = 0;
    Time handling_results = 0;
  };

  // Also widens the flow's time to hold the event.
  FlowProfile& flow_of(const Event& event) {
    FlowProfile& flow = analysis_.flows[event.subject];
    if (flow.info == nullptr) {
      flow.subject = event.subject;
      flow.info = &analysis_.flow_info(event);
      flow.nodes.resize(flow.info->nodes.size());
      flow.queues.resize(flow.info->queues.size());
    }
    // A fetch may wait long before the first message, or after the last.
    if (event.kind != Kind::kFetch) flow.start = std::min(flow.start, event.start);
    if (event.kind != Kind::kFetch || message_of(event) != 0) flow.end = std::max(flow.end, event.end);
    return flow;
  }

  void read_lane(const trace::Lane& lane) {
    NodeCall* last_call = nullptr;
    for (const Event& event : lane.events) {
      if (last_call != nullptr && event.end <= last_call->event->end) read_event_inside(*last_call, event);
      switch (event.kind) {
        case Kind::kNodeCall: {
          std::vector<NodeCall>& calls = flow_of(event).nodes[event.index].calls;
          calls.push_back({.event = &event, .lane = lane.thread, .busy = event.duration()});
          last_call = &calls.back();
          break;
        }
        case Kind::kQueueWait: read_queue_wait(event); break;
        case Kind::kFeed:
        case Kind::kFetch: read_feed_or_fetch(event, callers_[event.subject][lane.thread]); break;
        case Kind::kSource:
          flow_of(event);
          callers_[event.subject][lane.thread].making_inputs += event.duration();
          break;
        case Kind::kMember:
        case Kind::kBlocked: flow_of(event); break;
        default: break;
      }
    }
  }

  // Compiling and waiting for room do not count as a node's work.
  void read_event_inside(NodeCall& call, const Event& event) {
    if (is_compile_or_lookup(event) || event.kind == Kind::kBlocked) call.busy -= event.duration();
    if (is_compile_or_lookup(event))
      flow_of(*call.event).nodes[call.event->index].compiling += event.duration();
  }

  void read_queue_wait(const Event& event) {
    FlowProfile& flow = flow_of(event);
    FlowProfile::Queue& queue = flow.queues[event.index];
    queue.waits.add(event.duration());
    queue.high_water = std::max(queue.high_water, depth_on_arrival(event));
    const int reader = flow.info->queues[event.index].reader;
    arrivals_[{event.subject, reader, message_of(event), event.end}] = event.start;
  }

  void read_feed_or_fetch(const Event& event, CallerThread& caller) {
    FlowProfile& flow = flow_of(event);
    const bool is_feed = event.kind == Kind::kFeed;
    if (message_of(event) != 0) {
      FlowProfile::Message& message = flow.messages[message_of(event)];
      if (is_feed) {
        message.fed = std::min(message.fed.value_or(event.start), event.start);
      } else {
        message.answered = std::max(message.answered.value_or(0), event.end);
      }
    }
    if (!is_feed && is_answer_to_request(event)) return;
    if (is_feed && is_from_event_loop(event)) {
      flow.has_clients = true;
      return;
    }
    if (const Event* last = caller.last_call) {
      const bool is_nested = event.start < last->end;
      if (is_nested) return;
      // The time between two feeds goes to making inputs, and any other to the results. A fetch that gave
      // nothing leaves nothing to handle.
      const Time gap = event.start - last->end;
      if (last->kind == Kind::kFeed && is_feed) {
        caller.making_inputs += gap;
      } else if (last->kind == Kind::kFeed || message_of(*last) != 0) {
        caller.handling_results += gap;
      }
    }
    caller.last_call = &event;
  }

  // When the call's message came into the last of the node's queues that it left before the call.
  std::optional<Time> arrival_before(const Event& call) const {
    const auto first = arrivals_.lower_bound({call.subject, call.index, message_of(call), 0});
    const auto end = arrivals_.upper_bound({call.subject, call.index, message_of(call), call.start});
    if (first == end) return std::nullopt;
    return std::prev(end)->second;
  }

  void sum_up(FlowProfile& flow) {
    flow.start = std::min(flow.start, flow.end);
    const Time span = flow.end - flow.start;
    for (size_t index = 0; index < flow.nodes.size(); ++index) {
      FlowProfile::Node& node = flow.nodes[index];
      std::ranges::sort(node.calls, {}, [](const NodeCall& call) { return call.event->start; });
      for (NodeCall& call : node.calls) {
        node.busy.add(call.busy);
        node.messages += batch_size(*call.event);
        call.ready = arrival_before(*call.event);
      }
      node.load = std::min(share(node.busy.total(), span * flow.info->nodes[index].replicas), 1.0);
    }
    // The busiest thread counts.
    for (const auto& [thread, caller] : callers_[flow.subject]) {
      flow.source_load = std::clamp(share(caller.making_inputs, span), flow.source_load, 1.0);
      flow.reader_load = std::clamp(share(caller.handling_results, span), flow.reader_load, 1.0);
    }
    for (const auto& [id, message] : flow.messages) {
      if (const std::optional<Time> latency = message.latency()) flow.latencies.add(*latency);
    }
  }

  Analysis& analysis_;
  /// By flow and thread.
  std::map<trace::Subject, std::map<int, CallerThread>> callers_;
  /// When a message came into a queue, by the flow, the reader, the message's id and when it left.
  std::map<std::tuple<trace::Subject, int, int64_t, Time>, Time> arrivals_;
};

}  // namespace

void analyse_flows(Analysis& analysis) { FlowAnalyser(analysis).analyse(); }

}  // namespace hr::profile
