// Building a graph by hand, and operators that are written in Python.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <span>

#include "base/dtype_traits.h"
#include "headrace/graph.h"
#include "headrace/operator.h"
#include "module.h"
#include "values.h"

namespace hr::python {
namespace {

Dim to_dim(nb::handle dim) {
  if (dim.is_none()) return {};
  if (PyUnicode_Check(dim.ptr())) return Dim(to_bytes(dim));
  return Dim(nb::cast<int64_t>(dim));
}

Graph load_graph(const std::filesystem::path& path, const std::string& signature) {
  return released([&] { return Graph::load(path, signature); });
}

Graph graph_from_bytes(const nb::bytes& bytes, const std::string& signature) {
  const std::span view(static_cast<const std::byte*>(bytes.data()), bytes.size());
  return released([&] { return Graph::from_bytes(view, signature); });
}

// It keeps the GIL, which guards the graph, until it has to wait for a pipe or for another save.
void save_graph(const Graph& graph, const std::filesystem::path& path, bool external_data) {
  const Blocking blocking;
  graph.save(path, external_data);
}

Value add_input(Graph& graph, const std::string& name, const std::string& dtype, const nb::list& shape) {
  std::vector<Dim> dims;
  for (const nb::handle dim : shape) dims.push_back(to_dim(dim));
  return graph.input(name, dtype_named(dtype), dims);
}

Value add_constant(Graph& graph, nb::handle array, const std::string& name) {
  const Blocking blocking;
  return graph.constant(to_any_tensor(array, "the constant").to("cpu"), name);
}

Value add_variable(Graph& graph, const std::string& name, nb::handle initial) {
  const Blocking blocking;
  return graph.variable(name, to_tensor(initial, "the initial value").to("cpu"));
}

std::vector<Value> add_node(Graph& graph, const std::string& type,
                            const std::vector<std::optional<Value>>& given, size_t outputs,
                            const nb::dict& attributes, const std::string& name,
                            const std::map<std::string, Graph>& subgraphs) {
  std::vector<Value> inputs;
  for (const std::optional<Value>& input : given) inputs.push_back(input.value_or(Value()));
  return graph.multi_op(type, inputs, outputs, to_attributes(attributes), name, subgraphs);
}

// Needs the GIL. `function` takes a list of inputs and a dict of attributes, and gives a list.
std::vector<Datum> call_python_operator(PyObject* function, const std::vector<Datum>& inputs,
                                        const Attributes& attributes) {
  nb::list arrays;
  for (const Datum& input : inputs) arrays.append(from_datum(input, /*writable=*/false));
  const nb::dict named = from_attributes(attributes);
  const nb::object results =
      checked([&] { return PyObject_CallFunctionObjArgs(function, arrays.ptr(), named.ptr(), nullptr); });
  std::vector<Datum> outputs;
  for (const nb::handle result : results) {
    Datum output = to_datum(result, /*is_sequence=*/true, "a result");
    // Copied, because the function may write its next result into the same array.
    if (auto* tensor = std::get_if<Tensor>(&output)) *tensor = tensor->to("cpu").clone();
    outputs.push_back(std::move(output));
  }
  collect();
  return outputs;
}

void register_python_operator(const std::string& domain, const std::string& name, nb::handle function) {
  const auto call = [held = hold(function)](const std::vector<Datum>& inputs, const Attributes& attributes) {
    std::vector<Datum> outputs;
    with_gil([&] { outputs = call_python_operator(held.get(), inputs, attributes); });
    return outputs;
  };
  register_operator(domain, name, call);
}

}  // namespace

void bind_graphs(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def_prop_ro("name", &Value::name)
      .def_prop_ro("dtype", [](const Value& value) { return name_of(value.dtype()); })
      .def("constant_like", &Value::constant_like);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<int>())
      .def_static("load", load_graph)
      .def_static("from_bytes", graph_from_bytes)
      .def("input", add_input)
      .def("constant", add_constant, nb::arg().none(), nb::arg())
      .def("op", add_node)
      .def("variable", add_variable, nb::arg(), nb::arg().none())
      .def("assign", &Graph::assign)
      .def("subgraph", &Graph::subgraph)
      .def("output", &Graph::output)
      .def("save", save_graph);
  module.attr("DEFAULT_OPSET") = Graph::kDefaultOpset;
  module.def("onnx_code", [](const std::string& dtype) { return traits(dtype_named(dtype)).onnx_code; });
  module.def("register_operator", register_python_operator);
}

}  // namespace hr::python
