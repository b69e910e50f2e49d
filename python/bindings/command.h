// What the `headrace` command, pipeline files and the server need from Python.
#pragma once

#include <filesystem>
#include <string>

#include "headrace/function.h"
#include "serve/host.h"

namespace hr::python {

/// Loads a function that a pipeline file names, through the Python package.
FunctionPp load_python_function(const std::string& name, const std::filesystem::path& folder,
                                const std::string& json_parameters);

Host python_host();

}  // namespace hr::python
