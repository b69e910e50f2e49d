// Opening, compiling and loading a model.
#include "models.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "engine/embedding.h"
#include "module.h"
#include "runs.h"
#include "values.h"

namespace hr::python {
namespace {

nb::object from_dim(const Dim& dim) {
  if (dim.size) return nb::int_(*dim.size);
  if (dim.name.empty()) return nb::none();
  return to_str(dim.name);
}

nb::object from_declared_shape(const std::optional<std::vector<Dim>>& shape) {
  if (!shape) return nb::none();
  nb::list dims;
  for (const Dim& dim : *shape) dims.append(from_dim(dim));
  return dims;
}

void construct_variable(Variable* self, nb::handle value) {
  const Blocking blocking;
  new (self) Variable(to_tensor(value, "the value"));
}

nb::object get_variable(const Variable& variable) {
  return to_array(released([&] { return variable.get(); }), /*writable=*/true);
}

void set_variable(const Variable& variable, nb::handle value) {
  released([&variable, tensor = to_tensor(value, "the value")] { variable.set(tensor); });
}

Model model_from_path(const std::filesystem::path& path, const ModelOptions& options) {
  return released([&] { return Model(path, options); });
}

Model model_from_bytes(const nb::bytes& bytes, const ModelOptions& options) {
  const std::string_view view(bytes.c_str(), bytes.size());
  return released([&] { return open_model_bytes(view, options); });
}

nb::dict from_metadata(const Model& model) {
  nb::dict metadata;
  for (const auto& [key, value] : model.metadata()) metadata[to_str(key)] = to_str(value);
  return metadata;
}

nb::tuple from_details(const Model& model) {
  const ModelDetails details = details_of(model);
  return nb::make_tuple(to_str(details.producer), to_str(details.graph_name),
                        to_str(details.graph_description), to_str(details.domain),
                        to_str(details.description), details.version, details.ir_version,
                        from_specs(details.overridable));
}

nb::tuple compile_model(const Model& model, const NamedShapes& shapes) {
  return from_summary(released([&] { return model.compile(shapes); }));
}

void load_model(const Model& model, std::optional<Stream> stream, const nb::dict& frozen_inputs,
                std::vector<std::string> host_inputs, nb::handle arena) {
  LoadOptions options = {.stream = std::move(stream), .host_inputs = std::move(host_inputs)};
  for (const auto [name, buffer] : frozen_inputs)
    options.frozen_inputs[to_bytes(name)] = to_tensor(buffer, "a frozen input");
  if (!arena.is_none()) options.arena = to_writable_tensor(arena);
  released([&] { model.load(options); });
}

void bind_model_options(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("f32", Precision::kFloat32)
      .value("bf16", Precision::kBFloat16);
  // In the order of the struct's fields.
  nb::class_<ModelOptions>(module, "ModelOptions")
      .def(nb::init<int, std::filesystem::path, std::optional<std::string>, NamedVariables, Precision,
                    std::string, std::map<std::string, std::string>, std::string, int, std::filesystem::path,
                    std::string, bool, bool, std::vector<std::string>>(),
           nb::arg("threads"), nb::arg("cache_dir"), nb::arg("key").none(), nb::arg("variables"),
           nb::arg("precision"), nb::arg("device"), nb::arg("placement"), nb::arg("signature"),
           nb::arg("dump_level"), nb::arg("dump_dir"), nb::arg("executor"), nb::arg("scheduler"),
           nb::arg("profiling_mode"), nb::arg("outputs"));
}

}  // namespace

nb::list from_specs(const std::vector<TensorSpec>& specs) {
  nb::list list;
  for (const TensorSpec& spec : specs) {
    const Quantisation quantisation = spec.quantisation.value_or(Quantisation());
    list.append(nb::make_tuple(to_str(spec.name), name_of(spec.dtype), from_declared_shape(spec.shape),
                               spec.is_sequence, spec.is_optional, quantisation.scales,
                               quantisation.zero_points, quantisation.axis,
                               spec.key_dtype ? name_of(*spec.key_dtype) : ""));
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
  nb::class_<Variable>(module, "Variable")
      .def("__init__", construct_variable, nb::arg().none())
      .def("get", get_variable)
      .def("set", set_variable, nb::arg().none());
  bind_model_options(module);

  nb::class_<Model> model_class(module, "Model");
  model_class.def_static("from_path", model_from_path)
      .def_static("from_bytes", model_from_bytes)
      .def_static("from_graph",
                  [](const Graph& graph, const ModelOptions& options) { return Model(graph, options); })
      .def("inputs", [](const Model& model) { return from_specs(model.inputs()); })
      .def("outputs", [](const Model& model) { return from_specs(model.outputs()); })
      .def("metadata", from_metadata)
      .def("details", from_details)
      .def("variables", &Model::variables)
      .def("compile", compile_model)
      .def("load", load_model, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none())
      .def("unload", [](const Model& model) { released([&] { model.unload(); }); })
      .def("stats", [](const Model& model) { return from_stats(model.stats()); });
  bind_runs(module, model_class);
}

}  // namespace hr::python
