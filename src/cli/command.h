// The entry point of the `headrace` command.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "headrace/flow.h"
#include "headrace/language_model.h"

namespace hr::cli {

/// What the command gets from the Python package, when that starts it. Any part may be absent.
struct Host {
  FlowGraph::PythonLoader load_python;
  /// JSON text for a value that C++ cannot read, or nothing if it is not the host's.
  std::function<std::optional<std::string>(const Message&)> to_json;
  TextTools text_tools;
  /// Gives the path of a model, which it downloads if it is named as on a hub.
  std::function<std::string(const std::string& source)> find_language_model;
};

/// The `headrace` command; gives its exit status. Exported for its two launchers, and not public API.
HR_API int run_command(std::vector<std::string> arguments, const Host& host);

}  // namespace hr::cli
