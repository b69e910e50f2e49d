#include "flow_holder.h"

#include <unistd.h>

#include <future>
#include <thread>
#include <unordered_set>
#include <vector>

#include "values.h"

namespace hr::python {
namespace {

using namespace std::chrono_literals;

// How long a flow that nobody waits for may go without a call ending.
constexpr auto kStallTimeout = 3s;

struct DroppedFlow {
  std::shared_future<void> wound_down;
  /// A forked child lacks the thread.
  pid_t process;

  bool is_over(std::chrono::milliseconds wait) const {
    return process != getpid() || wound_down.wait_for(wait) == std::future_status::ready;
  }
};

// The GIL guards it.
std::vector<DroppedFlow>& dropped_flows() {
  static auto& flows = *new std::vector<DroppedFlow>;  // Outlives flows at exit.
  return flows;
}

nb::handle exception_in(const std::exception_ptr& cause) {
  try {
    if (cause) std::rethrow_exception(cause);
  } catch (const PythonError& error) {
    return error.value();
  } catch (...) {
    return {};
  }
  return {};
}

// Its results may refer to its owner, and nobody is left to fetch them.
bool wind_down_and_empty(FlowGraph& graph) {
  const bool has_ended = wind_down(graph);
  graph.cancel();
  return has_ended;
}

}  // namespace

bool wind_down(FlowGraph& graph) {
  const bool is_finished = flow::finish(graph, kStallTimeout);
  flow::report_unfetched(graph);
  return graph.join(is_finished ? kStallTimeout : 0s);
}

void await_answers(FlowGraph& graph) { flow::await_answers(graph, kStallTimeout); }

void await_dropped_flows() {
  while (!dropped_flows().empty()) {
    const DroppedFlow newest = dropped_flows().back();
    dropped_flows().pop_back();
    released([&] {
      while (!newest.is_over(100ms)) InterruptScope::poll();
    });
  }
}

void Flow::show_results() {
  hide_results();
  if (is_retired_) return;
  shown_ = flow::peek_unfetched(*graph_);
  // Copies of a message, or of an error, share one reference.
  std::unordered_set<const void*> owners;
  const auto show = [&](nb::handle object, const void* owner) {
    if (!object || PyType_IS_GC(Py_TYPE(object.ptr())) == 0 || owners.contains(owner)) return;
    owners.insert(owner);
    shown_objects_.push_back(object);
  };
  for (const Message& value : shown_.values) show(object_in(value), value.payload());
  for (const std::exception_ptr& cause : shown_.causes) {
    const nb::handle exception = exception_in(cause);
    show(exception, exception.ptr());
  }
}

void Flow::hide_results() {
  shown_objects_.clear();
  shown_ = {};
}

void Flow::retire() {
  if (!graph_ || is_retired_) return;
  is_retired_ = true;
  // From now on the collector takes the results to be in use, so they must be let go at the end.
  hide_results();
  const InterruptScope sleeps_without_gil({}, without_gil);
  try {
    // With no thread left, there is nothing to wait for.
    if (graph_->join(0s) && wind_down_and_empty(*graph_)) return;
    // While the thread holds the anchors, the collector leaves alone all that the functions use.
    Reference anchors = anchors_ ? hold(anchors_) : nullptr;
    std::promise<void> promise;
    const DroppedFlow dropped = {promise.get_future().share(), getpid()};
    std::thread([graph = graph_, anchors = std::move(anchors), promise = std::move(promise)]() mutable {
      if (wind_down_and_empty(*graph)) {
        anchors.reset();
        graph.reset();
      }
      promise.set_value();
      if (graph) graph->join();
      anchors.reset();
      graph.reset();
      with_gil(collect);
    }).detach();
    std::erase_if(dropped_flows(), [](const DroppedFlow& earlier) { return earlier.is_over(0ms); });
    dropped_flows().push_back(dropped);
    // The flow cannot end while one of its own threads waits here.
    if (!flow::is_own_thread(*graph_)) without_gil([&] { dropped.is_over(1s); });
    collect();
  } catch (const std::exception&) {
    // No thread could start, or the wait was interrupted.
    graph_->cancel();
  }
}

const PyType_Slot* Flow::slots() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const Flow& flow = *nb::inst_ptr<Flow>(self);
    Py_VISIT(flow.anchors_.ptr());
    for (const nb::handle object : flow.shown_objects_) Py_VISIT(object.ptr());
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
