#pragma once

#include <functional>
#include <string>
#include <vector>

#include "headrace/export.h"
#include "headrace/graph.h"

namespace hr {

/// Gets a node's inputs, which are read-only, and its attributes. Gives a value for each of its outputs,
/// of any shape. Several threads may call it at once. What it throws fails the run, naming the node.
using OperatorFunction =
    std::function<std::vector<Datum>(const std::vector<Datum>& inputs, const Attributes& attributes)>;

/// Lets models that are opened from now on use the operator `name` of `domain`. Registering it again
/// replaces it for later models. Throws InputError if it is one of Headrace's own.
HR_API void register_operator(const std::string& domain, const std::string& name, OperatorFunction function);

}  // namespace hr
