// A flow that Python may drop, or collect, at any moment.
#pragma once

#include <memory>
#include <vector>

#include "flow/embedding.h"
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
  /// Lets the collector see what the unfetched results refer to. It must find the same references throughout
  /// a collection, while threads move results, so they are held from its start until `hide_results`.
  void show_results();
  void hide_results();
  /// For the collector.
  static const PyType_Slot* slots();

 private:
  /// Has a thread wind the flow down, and waits only briefly for that.
  void retire();

  std::shared_ptr<FlowGraph> graph_;
  nb::object anchors_;
  flow::Unfetched shown_;
  /// One for each reference that `shown_` owns.
  std::vector<nb::handle> shown_objects_;
  bool is_retired_ = false;
};

/// For a flow that nobody will wait for: finishes it for as long as it makes progress, and says whether its
/// threads have ended.
bool wind_down(FlowGraph& graph);
/// The same, but the flow stays open.
void await_answers(FlowGraph& graph);
/// Waits until the flows that were dropped are wound down.
void await_dropped_flows();

}  // namespace hr::python
