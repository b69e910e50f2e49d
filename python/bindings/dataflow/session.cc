// Starting the engine, and feeding and fetching a FlowGraph.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <future>
#include <thread>

#include "compat/sessions/feeding.h"
#include "flow_graph/flow_graph.h"
#include "module.h"
#include "option_map.h"

namespace hr::python::dataflow {
namespace {

using Indexes = std::vector<uint32_t>;
/// A status, and its message.
using Outcome = std::pair<ge::Status, nb::str>;

constexpr uint32_t kGraphId = 0;
constexpr double kSecondsToWaitWhenDropped = 1;

Outcome outcome_of(ge::Status status) {
  return {status, to_str(status == ge::SUCCESS ? "" : ge::GEGetErrorMsg())};
}

/// A session with one graph.
class GraphSession {
 public:
  explicit GraphSession(const nb::dict& options)
      : session_(std::make_shared<ge::dflow::DFlowSession>(options_from(options))) {}
  ~GraphSession() { remove_graph(kSecondsToWaitWhenDropped, /*finishes_first=*/true); }

  Outcome start(const ge::dflow::FlowGraph& graph, const nb::dict& given) {
    const compat::OptionMap options = options_from(given);
    return outcome_of(released([&] {
      const ge::Status added = session_->AddGraph(kGraphId, graph, options);
      return added != ge::SUCCESS ? added : session_->CompileGraph(kGraphId);
    }));
  }

  Outcome feed(const Indexes& indexes, compat::Envelopes inputs, int32_t timeout) const {
    return outcome_of(
        released([&] { return compat::feed(*session_, kGraphId, indexes, std::move(inputs), timeout); }));
  }

  std::pair<Outcome, compat::Envelopes> fetch(const Indexes& indexes, int32_t timeout) const {
    compat::Envelopes outputs;
    const ge::Status status =
        released([&] { return compat::fetch(*session_, kGraphId, indexes, outputs, timeout); });
    return {outcome_of(status), std::move(outputs)};
  }

  void finish() const {
    released([&] { compat::finish(*session_, kGraphId); });
  }

  void close(double seconds) { remove_graph(seconds, /*finishes_first=*/false); }

 private:
  // Python may drop a session at any moment, so another thread ends it, and a busy function holds up the
  // caller for `seconds` at most.
  void remove_graph(double seconds, bool finishes_first) {
    if (is_closed_) return;
    is_closed_ = true;
    std::packaged_task<ge::Status()> removal([session = session_, finishes_first] {
      if (finishes_first) compat::finish(*session, kGraphId);
      return session->RemoveGraph(kGraphId);
    });
    const std::future<ge::Status> done = removal.get_future();
    std::thread(std::move(removal)).detach();
    without_gil([&] { done.wait_for(std::chrono::duration<double>(seconds)); });
  }

  std::shared_ptr<ge::dflow::DFlowSession> session_;
  bool is_closed_ = false;
};

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<GraphSession>(module, "Session", nb::is_weak_referenceable())
      .def(nb::init<const nb::dict&>())
      .def("start", &GraphSession::start)
      .def("feed", &GraphSession::feed)
      .def("fetch", &GraphSession::fetch)
      .def("finish", &GraphSession::finish)
      .def("close", &GraphSession::close);
  module.def("initialize",
             [](const nb::dict& options) { return outcome_of(ge::GEInitialize(options_from(options))); });
  module.def("finalize", [] { return outcome_of(released(ge::GEFinalize)); });
}

}  // namespace hr::python::dataflow
