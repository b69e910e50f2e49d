// Process points, nodes and FlowGraphs.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "flow_graph/flow_graph.h"
#include "functions.h"
#include "headrace/error.h"
#include "module.h"
#include "option_map.h"
#include "parser/onnx_parser.h"
#include "parser/tensorflow_parser.h"
#include "values.h"

namespace hr::python::dataflow {
namespace {

namespace df = ge::dflow;

template <class T>
T to_attribute_item(nb::handle value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return to_bytes(value);
  } else if constexpr (std::is_same_v<T, ge::DataType>) {
    return static_cast<ge::DataType>(nb::cast<int>(value));
  } else {
    return nb::cast<T>(value);
  }
}

template <class T, class Set>
void set_as(bool is_list, nb::handle value, const Set& set) {
  if (!is_list) {
    set(to_attribute_item<T>(value));
    return;
  }
  std::vector<T> items;
  for (const nb::handle item : value) items.push_back(to_attribute_item<T>(item));
  set(items);
}

/// Calls `set` with `value` as the C++ type that Python has named in `kind`, or as a list of that type.
template <class Set>
void set_by_kind(const std::string& kind, bool is_list, nb::handle value, const Set& set) {
  if (kind == "bool") return set_as<bool>(is_list, value, set);
  if (kind == "int") return set_as<int64_t>(is_list, value, set);
  if (kind == "float") return set_as<float>(is_list, value, set);
  if (kind == "str") return set_as<std::string>(is_list, value, set);
  if (kind == "dtype") return set_as<ge::DataType>(is_list, value, set);
  set_as<std::vector<int64_t>>(is_list, value, set);
}

void set_init_param(df::FunctionPp& point, const std::string& name, const std::string& kind, bool is_list,
                    nb::handle value) {
  set_by_kind(kind, is_list, value, [&](const auto& typed) { point.SetInitParam(name, typed); });
}

void set_attribute(df::FlowOperator& target, const std::string& name, const std::string& kind, bool is_list,
                   nb::handle value) {
  set_by_kind(kind, is_list, value, [&](const auto& typed) { target.SetAttr(name, typed); });
}

df::ProcessPoint file_point(const std::string& name, nb::handle config, nb::handle path,
                            const nb::dict& options) {
  // Either parser tells ONNX from TensorFlow by the file's contents.
  const auto parse = [path = to_bytes(path), options = options_from(options)] {
    ge::Graph graph;
    if (ge::aclgrphParseONNX(path.c_str(), options, graph) != ge::SUCCESS)
      throw ModelError(ge::GEGetErrorMsg());
    return graph;
  };
  return df::GraphPp(name, parse).SetCompileConfig(to_bytes(config));
}

df::ProcessPoint flow_point(const std::string& name, nb::handle config, const df::FlowGraph& graph) {
  return df::FlowGraphPp(name, [graph] { return graph; }).SetCompileConfig(to_bytes(config));
}

void init_function_point(df::FunctionPp* self, const std::string& name, nb::handle config) {
  new (self) df::FunctionPp(name);
  self->SetCompileConfig(to_bytes(config));
}

/// `batch` is None, a TimeBatch or a CountBatch.
void map_input(df::FlowNode& node, uint32_t node_input, const df::ProcessPoint& point, uint32_t point_input,
               nb::handle batch) {
  const auto number = [&](const char* name) { return nb::cast<int64_t>(batch.attr(name)); };
  const auto flag = [&](const char* name) { return nb::cast<bool>(batch.attr(name)); };
  if (batch.is_none()) {
    node.MapInput(node_input, point, point_input);
  } else if (nb::hasattr(batch, "time_window")) {
    df::TimeBatch time = {.time_window = number("time_window"),
                          .batch_dim = number("batch_dim"),
                          .drop_remainder = flag("drop_remainder")};
    node.MapInput(node_input, point, point_input, {{df::TIME_BATCH, &time}});
  } else {
    df::CountBatch count = {.batch_size = number("batch_size"),
                            .slide_stride = number("slide_stride"),
                            .timeout = number("timeout"),
                            .padding = flag("padding")};
    node.MapInput(node_input, point, point_input, {{df::COUNT_BATCH, &count}});
  }
}

void init_graph(df::FlowGraph* self, const std::string& name, const std::vector<df::FlowOperator*>& inputs,
                const std::vector<std::pair<df::FlowOperator*, size_t>>& outputs) {
  std::vector<df::FlowOperator> data;
  for (const df::FlowOperator* input : inputs) data.push_back(*input);
  std::vector<std::pair<df::FlowOperator, std::vector<size_t>>> ports;
  for (const auto& [source, port] : outputs) ports.push_back({*source, {port}});
  new (self) df::FlowGraph(name);
  self->SetInputs(data).SetOutputs(ports);
}

}  // namespace

void bind_graphs(nb::module_& module) {
  // The setters return their own object, for chaining.
  constexpr auto kReturnsSelf = nb::rv_policy::none;

  nb::class_<df::ProcessPoint>(module, "ProcessPoint")
      .def_static("from_file", file_point)
      .def_static("from_flow", flow_point);
  nb::class_<df::FunctionPp, df::ProcessPoint>(module, "FunctionPoint")
      .def("__init__", init_function_point)
      .def("set_init_param", set_init_param)
      .def("add_closure", [](df::FunctionPp& self, const std::string& key,
                             const df::ProcessPoint& closure) { self.AddInvokedClosure(key, closure); })
      .def("host_functions", host_python_functions);

  nb::class_<df::FlowOperator>(module, "Operator").def("set_attribute", set_attribute);
  nb::class_<df::FlowData, df::FlowOperator>(module, "Data").def(nb::init<std::string, int64_t>());
  nb::class_<df::FlowNode, df::FlowOperator>(module, "Node")
      .def(nb::init<std::string, uint32_t, uint32_t>())
      .def("set_input", &df::FlowNode::SetInput, kReturnsSelf)
      .def("add_point", &df::FlowNode::AddPp, kReturnsSelf)
      .def("map_input", map_input, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("map_output", &df::FlowNode::MapOutput, kReturnsSelf);

  nb::class_<df::FlowGraph>(module, "Graph")
      .def("__init__", init_graph)
      .def("set_alignment", &df::FlowGraph::SetInputsAlignAttrs, kReturnsSelf)
      .def("set_exception_catch", &df::FlowGraph::SetExceptionCatch, kReturnsSelf);
}

}  // namespace hr::python::dataflow
