#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "headrace/quantize.h"
#include "module.h"
#include "samples.h"

namespace hr::python {
namespace {

QuantizeOptions to_quantize_options(const nb::dict& given) {
  QuantizeOptions options = {.mode = nb::cast<std::optional<std::string>>(given["mode"]),
                             .bits = nb::cast<int>(given["bits"]),
                             .max_drop = nb::cast<std::optional<double>>(given["max_drop"]),
                             .shows_progress = nb::cast<bool>(given["progress"])};
  if (!given["data"].is_none()) options.data = to_samples(given["data"]);
  if (!given["source"].is_none()) options.data_source = to_data_source(given["source"]);
  if (!given["labels"].is_none()) options.labels = to_samples(given["labels"], "the labels");
  return options;
}

template <class Source>
QuantizeReport quantize_source(const Source& source, const std::filesystem::path& output,
                               const nb::dict& given) {
  return released([&, options = to_quantize_options(given)] { return quantize(source, output, options); });
}

nb::list layers_of(const QuantizeReport& report) {
  nb::list layers;
  for (const QuantizedLayer& layer : report.layers) {
    layers.append(nb::make_tuple(to_str(layer.name), to_str(layer.op), layer.weights, layer.form,
                                 layer.kept_in_float, layer.reason, layer.error));
  }
  return layers;
}

}  // namespace

void bind_quantising(nb::module_& module) {
  module.def("quantize_path", quantize_source<std::filesystem::path>);
  module.def("quantize_graph", quantize_source<Graph>);
  nb::class_<QuantizeReport>(module, "QuantizeReport")
      .def_ro("mode", &QuantizeReport::mode)
      .def_ro("size_ratio", &QuantizeReport::size_ratio)
      .def_ro("speedup", &QuantizeReport::speedup)
      .def_ro("error", &QuantizeReport::error)
      .def_ro("agreement", &QuantizeReport::agreement)
      .def_ro("accuracy", &QuantizeReport::accuracy)
      .def_ro("source_accuracy", &QuantizeReport::source_accuracy)
      .def_ro("calibration_samples", &QuantizeReport::calibration_samples)
      .def_ro("measured_samples", &QuantizeReport::measured_samples)
      .def_ro("warnings", &QuantizeReport::warnings)
      .def("layers", layers_of)
      .def("table", &QuantizeReport::table)
      .def("save", [](const QuantizeReport& report, const std::filesystem::path& path) {
        released([&] { report.save(path); });
      });
}

}  // namespace hr::python
