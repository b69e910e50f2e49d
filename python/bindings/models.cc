#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "headrace/model.h"
#include "headrace/operator.h"
#include "models.h"
#include "module.h"
#include "runs.h"
#include "values.h"

namespace hr::python {
namespace {

std::vector<Dim> to_dims(const nb::list& shape) {
  std::vector<Dim> dims;
  for (const nb::handle dim : shape)
    dims.push_back(dim.is_none()                ? Dim()
                   : PyUnicode_Check(dim.ptr()) ? Dim(to_bytes(dim))
                                                : Dim(nb::cast<int64_t>(dim)));
  return dims;
}

// `function` takes a list of inputs and a dict of attributes, and gives a list.
void register_python_operator(const std::string& domain, const std::string& name, nb::handle function) {
  register_operator(
      domain, name, [held = hold(function)](const std::vector<Datum>& inputs, const Attributes& attributes) {
        std::vector<Datum> outputs;
        with_gil([&] {
          nb::list arrays;
          for (const Datum& input : inputs) arrays.append(from_datum(input, false));
          const nb::dict named = from_attributes(attributes);
          const nb::object results = checked(
              [&] { return PyObject_CallFunctionObjArgs(held.get(), arrays.ptr(), named.ptr(), nullptr); });
          for (const nb::handle result : results) {
            // Copied, because the function may write its next result into the same array.
            Datum& output = outputs.emplace_back(to_datum(result, true, "a result"));
            if (auto* tensor = std::get_if<Tensor>(&output)) *tensor = tensor->to("cpu").clone();
          }
          collect();
        });
        return outputs;
      });
}

void load(const Model& model, std::optional<Stream> stream, const nb::dict& frozen,
          std::vector<std::string> host, nb::handle arena) {
  LoadOptions options = {std::move(stream), {}, std::move(host)};
  for (const auto [name, buffer] : frozen)
    options.frozen_inputs[to_bytes(name)] = to_tensor(buffer, "a frozen input");
  if (!arena.is_none()) options.arena = to_writable_tensor(arena);
  released([&] { model.load(options); });
}

void bind_graph(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def_prop_ro("name", &Value::name)
      .def_prop_ro("dtype", [](const Value& value) { return name_of(value.dtype()); })
      .def("constant_like", &Value::constant_like);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<int>())
      .def_static("load",
                  [](const std::filesystem::path& path, const std::string& signature) {
                    return released([&] { return Graph::load(path, signature); });
                  })
      .def_static("from_bytes",
                  [](const nb::bytes& bytes, const std::string& signature) {
                    const std::span view(static_cast<const std::byte*>(bytes.data()), bytes.size());
                    return released([&] { return Graph::from_bytes(view, signature); });
                  })
      .def("input",
           [](Graph& graph, const std::string& name, const std::string& dtype, const nb::list& shape) {
             return graph.input(name, dtype_named(dtype), to_dims(shape));
           })
      .def(
          "constant",
          [](Graph& graph, nb::handle array, const std::string& name) {
            const Blocking collecting;
            return graph.constant(to_tensor(array, "the constant").to("cpu"), name);
          },
          nb::arg().none(), nb::arg())
      .def("op",
           [](Graph& graph, const std::string& type, const std::vector<std::optional<Value>>& given,
              size_t outputs, const nb::dict& attributes, const std::string& name,
              const std::map<std::string, Graph>& subgraphs) {
             std::vector<Value> inputs;
             for (const std::optional<Value>& input : given) inputs.push_back(input.value_or(Value()));
             return graph.multi_op(type, inputs, outputs, to_attributes(attributes), name, subgraphs);
           })
      .def(
          "variable",
          [](Graph& graph, const std::string& name, nb::handle initial) {
            return Blocking(), graph.variable(name, to_tensor(initial, "the initial value").to("cpu"));
          },
          nb::arg(), nb::arg().none())
      .def("assign", &Graph::assign)
      .def("subgraph", &Graph::subgraph)
      .def("output", &Graph::output)
      .def("save", [](const Graph& graph, const std::filesystem::path& path, bool external_data) {
        // It keeps the GIL, which guards the graph, until it has to wait for a pipe or another save.
        const Blocking blocking;
        graph.save(path, external_data);
      });
  module.attr("DEFAULT_OPSET") = Graph::kDefaultOpset;
}

}  // namespace

nb::list from_specs(const std::vector<TensorSpec>& specs) {
  nb::list list;
  for (const TensorSpec& spec : specs) {
    nb::list shape;
    for (const Dim& dim : spec.shape.value_or(std::vector<Dim>())) {
      shape.append(dim.size           ? nb::object(nb::int_(*dim.size))
                   : dim.name.empty() ? nb::none()
                                      : nb::object(to_str(dim.name)));
    }
    const Quantisation grid = spec.quantisation.value_or(Quantisation());
    list.append(nb::make_tuple(to_str(spec.name), name_of(spec.dtype),
                               spec.shape ? nb::object(shape) : nb::none(), spec.is_sequence,
                               spec.is_optional, grid.scales, grid.zero_points, grid.axis));
  }
  return list;
}

nb::tuple from_summary(const ModelSummary& summary) {
  return nb::make_tuple(summary.is_static, summary.arena_bytes, summary.weight_bytes,
                        from_specs(summary.outputs));
}

nb::object from_stats(const ModelStats& stats) {
  return nb::cast(std::map<std::string, size_t>{{"compiles", stats.compiles},
                                                {"cache_hits", stats.cache_hits},
                                                {"arena_bytes", stats.arena_bytes},
                                                {"weight_bytes", stats.weight_bytes}});
}

void bind_models(nb::module_& module) {
  bind_graph(module);
  nb::class_<Variable>(module, "Variable")
      .def(
          "__init__",
          [](Variable* self, nb::handle value) {
            Blocking(), new (self) Variable(to_tensor(value, "the value"));
          },
          nb::arg().none())
      .def("get",
           [](const Variable& variable) { return to_array(released([&] { return variable.get(); }), true); })
      .def(
          "set",
          [](const Variable& variable, nb::handle value) {
            released([&, tensor = to_tensor(value, "the value")] { variable.set(tensor); });
          },
          nb::arg().none());

  nb::enum_<Precision>(module, "Precision")
      .value("f32", Precision::kFloat32)
      .value("bf16", Precision::kBFloat16);
  nb::class_<ModelOptions>(module, "ModelOptions")
      .def(nb::init<int, std::filesystem::path, std::optional<std::string>, NamedVariables, Precision,
                    std::string, std::map<std::string, std::string>, std::string, int, std::filesystem::path,
                    std::string, bool, bool>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());

  nb::class_<Model> model_class(module, "Model");
  model_class
      .def_static("from_path",
                  [](const std::filesystem::path& path, const ModelOptions& options) {
                    return released([&] { return Model(path, options); });
                  })
      .def_static("from_graph",
                  [](const Graph& graph, const ModelOptions& options) { return Model(graph, options); })
      .def("inputs", [](const Model& model) { return from_specs(model.inputs()); })
      .def("outputs", [](const Model& model) { return from_specs(model.outputs()); })
      .def("variables", &Model::variables)
      .def("compile",
           [](const Model& model, const NamedShapes& shapes) {
             return from_summary(released([&] { return model.compile(shapes); }));
           })
      .def("load", load, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none())
      .def("unload", [](const Model& model) { released([&] { model.unload(); }); })
      .def("stats", [](const Model& model) { return from_stats(model.stats()); });
  bind_runs(module, model_class);

  module.def("register_operator", register_python_operator);
}

}  // namespace hr::python
