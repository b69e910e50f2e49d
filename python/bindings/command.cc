#include "command.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "cli/command.h"
#include "headrace/error.h"
#include "module.h"
#include "text_tools.h"
#include "values.h"

namespace hr::python {

static std::optional<std::string> value_to_json(const Message& message) {
  const nb::handle object = object_in(message);
  if (!object) return std::nullopt;
  std::string text;
  with_gil([&] {
    text = to_bytes(from_package("_command", "to_json")(object));
    collect();
  });
  return text;
}

static std::string find_language_model(const std::string& source) {
  std::string path;
  with_gil([&] { path = to_bytes(from_package("_language.hub", "find_model")(to_str(source))); });
  return path;
}

// Calls `action` with the GIL, if the error is one of Python's.
static void with_python_error(const std::exception_ptr& error,
                              const std::function<void(nb::handle)>& action) {
  try {
    std::rethrow_exception(error);
  } catch (const PythonError& raised) {
    with_gil([&] { action(raised.value()); });
  } catch (...) {
    // A C++ function may throw anything.
    return;
  }
}

static bool is_value_error(const std::exception_ptr& error) {
  bool matches = false;
  with_python_error(error, [&](nb::handle raised) {
    matches = PyErr_GivenExceptionMatches(raised.ptr(), PyExc_ValueError) != 0;
  });
  return matches;
}

static std::string locate_error(const std::exception_ptr& error) {
  std::string place;
  with_python_error(
      error, [&](nb::handle raised) { place = to_bytes(from_package("_command", "locate_error")(raised)); });
  return place;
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
    const std::string place = locate_error(std::current_exception());
    throw ModelError("cannot load \"" + name + "\": " + error.what() +
                     (place.empty() ? "" : " (at " + place + ")"));
  }
  return *function;
}

Host python_host() {
  return {load_python_function, value_to_json,  python_text_tools(),
          find_language_model,  is_value_error, locate_error};
}

static int run_command(const nb::list& given) {
  std::vector<std::string> arguments;
  for (const nb::handle argument : given) arguments.push_back(to_bytes(argument));
  int status = 0;
  without_gil([&] { status = cli::run_command(std::move(arguments), python_host()); });
  collect();
  return status;
}

void bind_command(nb::module_& module) { module.def("run_command", run_command); }

}  // namespace hr::python
