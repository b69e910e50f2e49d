#include "module.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include "cli/command.h"
#include "headrace/headrace.h"
#include "values.h"

namespace hr::python {

static nb::object make_error(const char* name, const std::exception& error) {
  return from_package("errors", name)(to_str(error.what()));
}

nb::object to_exception(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const PythonError& known) {
    return nb::borrow(known.value());
  } catch (const NodeError& known) {
    return from_package("errors", "NodeError")(to_str(known.what()), to_str(known.node()), known.id(),
                                               to_exception(known.cause()));
  } catch (const FileError& known) {
    return from_package("errors", "file_error")(known.code().value(), to_str(known.what()));
  } catch (const ModelError& known) {
    return make_error("ModelError", known);
  } catch (const InputError& known) {
    return make_error("InputError", known);
  } catch (const TimeoutError& known) {
    return make_error("WaitTimeoutError", known);
  } catch (const std::exception& known) {
    return make_error("Error", known);
  } catch (...) {
    return make_error("Error", Error("a C++ function threw something that is not a std::exception"));
  }
}

static void translate(const std::exception_ptr& error, void*) {
  try {
    std::rethrow_exception(error);
  } catch (const std::runtime_error& known) {
    if (dynamic_cast<const Error*>(&known) == nullptr && dynamic_cast<const PythonError*>(&known) == nullptr)
      throw;
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

FunctionPp load_python_function(const std::string& name, const std::filesystem::path& folder,
                                const std::string& json_parameters) {
  std::optional<FunctionPp> function;
  try {
    with_gil([&] {
      function.emplace(nb::cast<FunctionPp>(
          from_package("_command", "load_function")(to_str(name), folder, json_parameters)));
    });
  } catch (const PythonError& error) {
    throw ModelError("cannot load \"" + name + "\": " + error.what());
  }
  return *function;
}

static std::optional<std::string> value_to_json(const Message& message) {
  const nb::handle object = object_in(message);
  std::optional<std::string> text;
  if (object) with_gil([&] { text = to_bytes(from_package("_command", "to_json")(object)), collect(); });
  return text;
}

static int run_command(const nb::list& given) {
  std::vector<std::string> arguments;
  for (const nb::handle argument : given) arguments.push_back(to_bytes(argument));
  int status = 0;
  without_gil([&] {
    status = cli::run_command(std::move(arguments), {load_python_function, value_to_json});
  });
  collect();
  return status;
}

}  // namespace hr::python

NB_MODULE(_core, module) {
  using namespace hr::python;
  // A flow whose function never returns is left behind on purpose.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  bind_devices(module);
  bind_models(module);
  bind_functions(module);
  bind_flows(module);
  bind_workers(module);
  bind_trainers(module);
  bind_profiles(module);
  bind_dataflow(module);
  module.def("run_command", run_command);
  module.def("collect", collect);
}
