#include "flow_holder.h"

#include <unistd.h>

#include <future>
#include <thread>
#include <vector>

#include "flow/hosted.h"

namespace hr::python {
namespace {

using namespace std::chrono_literals;

struct Dropped {
  std::shared_future<void> wound_down;
  /// A forked child lacks the thread.
  pid_t process;

  bool is_over(std::chrono::milliseconds wait) const {
    return process != getpid() || wound_down.wait_for(wait) == std::future_status::ready;
  }
};

// The GIL guards it.
std::vector<Dropped>& dropped_flows() {
  static auto& flows = *new std::vector<Dropped>;  // Outlives flows at exit.
  return flows;
}

}  // namespace

bool wind_down(FlowGraph& graph) {
  constexpr auto kPatience = 3s;
  const bool is_finished = flow::finish(graph, kPatience);
  flow::report_unfetched(graph);
  return graph.join(is_finished ? kPatience : 0s);
}

void await_dropped_flows() {
  while (!dropped_flows().empty()) {
    const Dropped newest = dropped_flows().back();
    dropped_flows().pop_back();
    released([&] {
      while (!newest.is_over(100ms)) InterruptScope::poll();
    });
  }
}

void Flow::retire() {
  if (!graph_ || std::exchange(is_retired_, true)) return;
  const InterruptScope sleeps_without_gil({}, without_gil);
  try {
    // With no thread left, there is nothing to wait for.
    if (graph_->join(0s) && wind_down(*graph_)) return;
    // While the thread holds the anchors, the collector leaves alone all that the functions use.
    Reference anchors = anchors_ ? hold(anchors_) : nullptr;
    std::promise<void> promise;
    const Dropped dropped = {promise.get_future().share(), getpid()};
    std::thread([graph = graph_, anchors = std::move(anchors), promise = std::move(promise)]() mutable {
      if (wind_down(*graph)) {
        anchors.reset();
        graph.reset();
      }
      promise.set_value();
      if (graph) graph->join();
      anchors.reset();
      graph.reset();
      with_gil(collect);
    }).detach();
    std::erase_if(dropped_flows(), [](const Dropped& earlier) { return earlier.is_over(0ms); });
    dropped_flows().push_back(dropped);
    without_gil([&] { dropped.is_over(1s); });
    collect();
  } catch (const std::exception&) {
    // No thread could start, or the wait was interrupted.
    graph_->cancel();
  }
}

const PyType_Slot* Flow::slots() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Flow>(self)->anchors_.ptr());
    return 0;
  };
  // The collector calls this before it takes a cycle apart.
  const destructor finalize = [](PyObject* self) {
    const nb::error_scope keeps_the_error;
    if (nb::inst_ready(self)) nb::inst_ptr<Flow>(self)->retire();
  };
  static const PyType_Slot kSlots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                       {Py_tp_finalize, reinterpret_cast<void*>(finalize)},
                                       {}};
  return kSlots;
}

}  // namespace hr::python
