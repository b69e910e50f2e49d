// What the command and the server get from the Python package, when that starts them.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>

#include "headrace/flow.h"
#include "headrace/language_model.h"

namespace hr {

/// Any part may be absent.
struct Host {
  FlowGraph::PythonLoader load_python;
  /// JSON text for a value that C++ cannot read, or nothing if it is not the host's.
  std::function<std::optional<std::string>(const Message&)> to_json;
  TextTools text_tools;
  /// Gives the path of a model, which it downloads if it is named as on a hub.
  std::function<std::string(const std::string& source)> find_language_model;
  /// Whether this is the host's counterpart of an InputError.
  std::function<bool(const std::exception_ptr&)> is_input_error;
  /// The file and line at which the host's code raised it, or else nothing.
  std::function<std::string(const std::exception_ptr&)> locate_error;
};

}  // namespace hr
