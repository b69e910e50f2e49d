// Nodes, queues and messages.
#include "profile/analysis.h"

namespace hr::profile {
namespace {

bool is_about_flow(Kind kind) { return kind >= Kind::kNodeCall && kind <= Kind::kSource; }

class FlowReader {
 public:
  explicit FlowReader(Analysis& analysis) : analysis_(analysis) {}

  void read() {
    for (const trace::Lane& lane : analysis_.recording.lanes) read_lane(lane);
    for (auto& [subject, flow] : analysis_.flows) sum_up(flow);
  }

 private:
  struct Caller {
    const Event* last = nullptr;
    Time making_inputs = 0, reading = 0;
  };

  Flow& flow_of(const Event& event) {
    Flow& flow = analysis_.flows[event.subject];
    if (flow.info == nullptr) {
      flow.subject = event.subject, flow.info = &analysis_.recording.about<trace::FlowInfo>(event.subject);
      flow.nodes.resize(flow.info->nodes.size()), flow.queues.resize(flow.info->queues.size());
    }
    // A fetch may wait long before the first message, or after the last.
    if (event.kind != Kind::kFetch) flow.start = std::min(flow.start, event.start);
    if (event.kind != Kind::kFetch || event.a != 0) flow.end = std::max(flow.end, event.end);
    return flow;
  }

  // Time between two feeds goes to making inputs, and any other between a caller's calls to the results.
  void read_call(const Event& event, Flow& flow, Caller& caller) {
    if (event.kind == Kind::kSource) return void(caller.making_inputs += event.duration());
    if (event.a != 0) {
      Flow::Message& message = flow.messages[event.a];
      event.kind == Kind::kFeed ? message.fed = std::min(message.fed.value_or(event.start), event.start)
                                : message.answered = std::max(message.answered.value_or(0), event.end);
    }
    if (caller.last != nullptr && event.start < caller.last->end) return;
    if (caller.last != nullptr && (caller.last->a != 0 || caller.last->kind == Kind::kFeed))
      (caller.last->kind == Kind::kFeed && event.kind == Kind::kFeed ? caller.making_inputs
                                                                     : caller.reading) +=
          event.start - caller.last->end;
    caller.last = &event;
  }

  void read_lane(const trace::Lane& lane) {
    NodeCall* call = nullptr;
    for (const Event& event : lane.events) {
      const bool compiles = event.kind == Kind::kCompile || event.kind == Kind::kCacheLookup;
      if ((compiles || event.kind == Kind::kBlocked) && call != nullptr && event.end <= call->event->end) {
        call->busy -= event.duration();
        if (compiles) flow_of(*call->event).nodes[call->event->index].compiling += event.duration();
      }
      if (!is_about_flow(event.kind)) continue;
      Flow& flow = flow_of(event);
      if (event.kind == Kind::kNodeCall) {
        call = &flow.nodes[event.index].calls.emplace_back(NodeCall{&event, lane.thread, event.duration()});
      } else if (event.kind == Kind::kQueueWait) {
        Flow::Queue& queue = flow.queues[event.index];
        queue.waits.add(event.duration());
        queue.high_water = std::max(queue.high_water, event.b);
        arrivals_[{event.subject, flow.info->queues[event.index].reader, event.a, event.end}] = event.start;
      } else if (event.kind >= Kind::kFeed) {
        read_call(event, flow, callers_[event.subject][lane.thread]);
      }
    }
  }

  void sum_up(Flow& flow) {
    flow.start = std::min(flow.start, flow.end);
    const Time span = flow.end - flow.start;
    for (int index = 0; index < std::ssize(flow.nodes); ++index) {
      Flow::Node& node = flow.nodes[index];
      std::ranges::sort(node.calls, {}, [](const NodeCall& call) { return call.event->start; });
      for (NodeCall& call : node.calls) {
        node.busy.add(call.busy);
        node.messages += call.event->b;
        const auto after = arrivals_.upper_bound({flow.subject, index, call.event->a, call.event->start});
        if (after != arrivals_.lower_bound({flow.subject, index, call.event->a, 0}))
          call.ready = std::prev(after)->second;
      }
      node.load = std::min(share(node.busy.total(), span * flow.info->nodes[index].replicas), 1.0);
    }
    for (const auto& [thread, caller] : callers_[flow.subject]) {
      flow.source_load = std::clamp(share(caller.making_inputs, span), flow.source_load, 1.0);
      flow.reader_load = std::clamp(share(caller.reading, span), flow.reader_load, 1.0);
    }
    for (const auto& [id, message] : flow.messages) {
      if (message.fed && message.answered) flow.latencies.add(*message.answered - *message.fed);
    }
  }

  Analysis& analysis_;
  /// By flow and thread.
  std::map<trace::Subject, std::map<int, Caller>> callers_;
  /// When a message came into a queue, by the flow, the reader, the id and when it left.
  std::map<std::tuple<trace::Subject, int, int64_t, Time>, Time> arrivals_;
};

}  // namespace

void analyse_flows(Analysis& analysis) { FlowReader(analysis).read(); }

}  // namespace hr::profile
