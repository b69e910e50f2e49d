#pragma once

#include <exception>

#include "headrace/flow_node.h"
#include "headrace/model.h"
#include "interpreter.h"

namespace ge::dflow {
class FunctionPp;
}

namespace hr::python {

void bind_devices(nb::module_& module);
void bind_models(nb::module_& module);
void bind_runs(nb::module_& module, nb::class_<Model>& model_class);
void bind_profiles(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_flows(nb::module_& module);
void bind_workers(nb::module_& module);
void bind_trainers(nb::module_& module);
void bind_dataflow(nb::module_& module);
void bind_dataflow_functions(nb::module_& module);

/// `ports` has a name, inputs, outputs and whether it streams, for each function. `make` gets the device, the
/// instance and their count, and gives a callable, which gets a function's number, a context and the inputs,
/// and gives a code.
void host_python_functions(ge::dflow::FunctionPp& point, const nb::list& ports, nb::handle make);

/// A node's options as the dict that `FlowNode` makes.
NodeOptions to_node_options(const nb::dict& given);
nb::dict from_node_options(const NodeOptions& options);

nb::list from_specs(const std::vector<TensorSpec>& specs);
nb::tuple from_summary(const ModelSummary& summary);
nb::object from_stats(const ModelStats& stats);

inline Timeout to_timeout(std::optional<double> seconds) {
  return seconds ? Timeout(*seconds) : std::nullopt;
}

/// The Python exception that stands for a C++ one.
nb::object to_exception(const std::exception_ptr& error);

/// The fields of a `headrace.Header`, in order.
nb::tuple from_header(const Header& header);
Header to_header(const nb::tuple& fields);

/// Loads what a pipeline file names, through the Python package.
FunctionPp load_python_function(const std::string& name, const std::filesystem::path& folder,
                                const std::string& json_parameters);

}  // namespace hr::python
