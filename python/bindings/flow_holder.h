// A flow that Python may drop, or collect, at any moment.
#pragma once

#include "headrace/flow.h"
#include "interpreter.h"

namespace hr::python {

class Flow {
 public:
  explicit Flow(FlowGraph graph) : graph_(std::make_shared<FlowGraph>(std::move(graph))) {}
  Flow(Flow&&) = default;
  ~Flow() { retire(); }
  FlowGraph* operator->() const { return graph_.get(); }
  FlowGraph& operator*() const { return *graph_; }

  /// `anchors` leads to those of all its functions.
  void keep(nb::object anchors) { anchors_ = std::move(anchors); }
  /// For the collector.
  static const PyType_Slot* slots();

 private:
  /// Has a thread wind the flow down, and waits only briefly for that.
  void retire();

  std::shared_ptr<FlowGraph> graph_;
  nb::object anchors_;
  bool is_retired_ = false;
};

/// For a flow that nobody will wait for: finishes it for as long as it gets on, and says whether its threads
/// have ended.
bool wind_down(FlowGraph& graph);
/// Waits until the flows that were dropped are wound down.
void await_dropped_flows();

}  // namespace hr::python
