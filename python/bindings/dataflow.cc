// The Graph Engine's FlowGraph and its session, for headrace.dataflow.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <future>
#include <thread>

#include "compat/hosted.h"
#include "headrace/error.h"
#include "module.h"
#include "parser/onnx_parser.h"
#include "values.h"

namespace hr::python {
namespace {

using compat::Envelopes;
using ge::dflow::DataFlowAttrType, ge::dflow::DFlowSession, ge::dflow::FlowGraphPp, ge::dflow::ProcessPoint;
using Indexes = std::vector<uint32_t>;
/// A status, and its message.
using Outcome = std::pair<ge::Status, nb::str>;

Outcome outcome_of(ge::Status status) {
  return {status, to_str(status == ge::SUCCESS ? "" : ge::GEGetErrorMsg())};
}

compat::OptionMap to_option_texts(const nb::dict& given) {
  compat::OptionMap options;
  for (const auto [key, value] : given) options[to_bytes(key)] = to_bytes(value);
  return options;
}

template <class T>
T converted(nb::handle value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return to_bytes(value);
  } else if constexpr (std::is_same_v<T, ge::DataType>) {
    return static_cast<ge::DataType>(nb::cast<int>(value));
  } else {
    return nb::cast<T>(value);
  }
}

// Python has named the type of the value, or of the list's items.
template <class Set>
void with_attribute(const std::string& kind, bool is_list, nb::handle value, const Set& set) {
  const auto as = [&]<class T>(T) {
    if (!is_list) return void(set(converted<T>(value)));
    std::vector<T> items;
    for (const nb::handle item : value) items.push_back(converted<T>(item));
    set(items);
  };
  kind == "bool"    ? as(bool())
  : kind == "int"   ? as(int64_t())
  : kind == "float" ? as(float())
  : kind == "str"   ? as(std::string())
  : kind == "dtype" ? as(ge::DataType())
                    : as(std::vector<int64_t>());
}

void map_input(ge::dflow::FlowNode& node, uint32_t node_input, const ProcessPoint& point,
               uint32_t point_input, nb::handle batch) {
  const auto number = [&](const char* name) { return nb::cast<int64_t>(batch.attr(name)); };
  if (batch.is_none()) {
    node.MapInput(node_input, point, point_input);
  } else if (nb::hasattr(batch, "time_window")) {
    ge::dflow::TimeBatch time = {.time_window = number("time_window"),
                                 .batch_dim = number("batch_dim"),
                                 .drop_remainder = nb::cast<bool>(batch.attr("drop_remainder"))};
    node.MapInput(node_input, point, point_input, {{DataFlowAttrType::TIME_BATCH, &time}});
  } else {
    ge::dflow::CountBatch count = {number("batch_size"),
                                   number("slide_stride"),
                                   number("timeout"),
                                   0,
                                   0,
                                   nb::cast<bool>(batch.attr("padding"))};
    node.MapInput(node_input, point, point_input, {{DataFlowAttrType::COUNT_BATCH, &count}});
  }
}

ge::dflow::GraphPp onnx_point(const std::string& name, nb::handle path, const nb::dict& options) {
  return {name, [path = to_bytes(path), options = to_option_texts(options)] {
            ge::Graph graph;
            if (ge::aclgrphParseONNX(path.c_str(), options, graph) != ge::SUCCESS)
              throw ModelError(ge::GEGetErrorMsg());
            return graph;
          }};
}

// A session with one graph. Python may drop it at any moment, so its end waits only so long for a busy
// function.
class Session {
 public:
  explicit Session(const nb::dict& options)
      : session_(std::make_shared<DFlowSession>(to_option_texts(options))) {}
  ~Session() { close(1, true); }

  void finish() const {
    released([&] { compat::finish(*session_, 0); });
  }

  Outcome start(const ge::dflow::FlowGraph& graph, const nb::dict& given) {
    const compat::OptionMap options = to_option_texts(given);
    return outcome_of(released([&] {
      const ge::Status added = session_->AddGraph(0, graph, options);
      return added != ge::SUCCESS ? added : session_->CompileGraph(0);
    }));
  }
  Outcome feed(const Indexes& indexes, Envelopes inputs, int32_t timeout) const {
    return outcome_of(
        released([&] { return compat::feed(*session_, 0, indexes, std::move(inputs), timeout); }));
  }
  std::pair<Outcome, Envelopes> fetch(const Indexes& indexes, int32_t timeout) const {
    Envelopes outputs;
    const ge::Status status =
        released([&] { return compat::fetch(*session_, 0, indexes, outputs, timeout); });
    return {outcome_of(status), std::move(outputs)};
  }
  void close(double seconds, bool finishes) {
    if (std::exchange(is_closed_, true)) return;
    std::packaged_task<ge::Status()> removal([session = session_, finishes] {
      if (finishes) compat::finish(*session, 0);
      return session->RemoveGraph(0);
    });
    const std::future<ge::Status> done = removal.get_future();
    std::thread(std::move(removal)).detach();
    without_gil([&] { done.wait_for(std::chrono::duration<double>(seconds)); });
  }

 private:
  std::shared_ptr<DFlowSession> session_;
  bool is_closed_ = false;
};

void bind_points(nb::module_& module) {
  nb::class_<ProcessPoint>(module, "GePoint")
      .def_static("of_onnx",
                  [](const std::string& name, nb::handle config, nb::handle path,
                     const nb::dict& options) -> ProcessPoint {
                    return onnx_point(name, path, options).SetCompileConfig(to_bytes(config));
                  })
      .def_static(
          "of_flow",
          [](const std::string& name, nb::handle config, const ge::dflow::FlowGraph& graph) -> ProcessPoint {
            return FlowGraphPp(name, [graph] { return graph; }).SetCompileConfig(to_bytes(config));
          });
  using Function = ge::dflow::FunctionPp;
  nb::class_<Function, ProcessPoint>(module, "GeFunction")
      .def("__init__",
           [](Function* self, const std::string& name, nb::handle config) {
             (new (self) Function(name))->SetCompileConfig(to_bytes(config));
           })
      .def("set_parameter",
           [](Function& self, const std::string& name, const std::string& kind, bool is_list,
              nb::handle value) {
             with_attribute(kind, is_list, value, [&](const auto& typed) { self.SetInitParam(name, typed); });
           })
      .def("add_closure", [](Function& self, const std::string& key,
                             const ProcessPoint& closure) { self.AddInvokedClosure(key, closure); })
      .def("host", host_python_functions);
}

void bind_graphs(nb::module_& module) {
  using Operator = ge::dflow::FlowOperator;
  using Node = ge::dflow::FlowNode;
  using Graph = ge::dflow::FlowGraph;
  nb::class_<Operator>(module, "GeOperator")
      .def_static(
          "data",
          [](const std::string& name, int64_t index) -> Operator { return ge::dflow::FlowData(name, index); })
      .def("set_attribute", [](Operator& self, const std::string& name, const std::string& kind, bool is_list,
                               nb::handle value) {
        with_attribute(kind, is_list, value, [&](const auto& typed) { self.SetAttr(name, typed); });
      });
  nb::class_<Node, Operator>(module, "GeNode")
      .def(nb::init<std::string, uint32_t, uint32_t>())
      .def("set_input", [](Node& self, uint32_t input, const Operator& source,
                           uint32_t output) { self.SetInput(input, source, output); })
      .def("add_point", [](Node& self, const ProcessPoint& point) { self.AddPp(point); })
      .def("map_input", map_input, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("map_output", [](Node& self, uint32_t own, const ProcessPoint& point, uint32_t theirs) {
        self.MapOutput(own, point, theirs);
      });
  nb::class_<Graph>(module, "GeGraph")
      .def("__init__", [](Graph* self, const std::string& name, const std::vector<Operator*>& inputs,
                          const std::vector<std::pair<Operator*, size_t>>& outputs, uint32_t most_waiting,
                          int32_t timeout, bool drops, bool catches) {
        std::vector<Operator> data;
        std::vector<std::pair<Operator, std::vector<size_t>>> ports;
        for (const Operator* input : inputs) data.push_back(*input);
        for (const auto& [source, port] : outputs) ports.push_back({*source, {port}});
        (new (self) Graph(name))
            ->SetInputs(data)
            .SetOutputs(ports)
            .SetInputsAlignAttrs(most_waiting, timeout, drops)
            .SetExceptionCatch(catches);
      });
}

}  // namespace

void bind_dataflow(nb::module_& module) {
  bind_dataflow_functions(module);
  bind_points(module);
  bind_graphs(module);
  nb::class_<Session>(module, "GeSession", nb::is_weak_referenceable())
      .def(nb::init<const nb::dict&>())
      .def("start", &Session::start)
      .def("feed", &Session::feed)
      .def("fetch", &Session::fetch)
      .def("finish", &Session::finish)
      .def("close", [](Session& session, double seconds) { session.close(seconds, false); });
  module.def("ge_initialize",
             [](const nb::dict& options) { return outcome_of(ge::GEInitialize(to_option_texts(options))); });
  module.def("ge_finalize", [] { return outcome_of(released(ge::GEFinalize)); });
}

}  // namespace hr::python
