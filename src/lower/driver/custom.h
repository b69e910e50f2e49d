// Operators that users register.
#pragma once

#include <memory>

#include "headrace/operator.h"
#include "lower/lowering.h"

namespace hr::lower {

/// The function that is registered for the node's operator, or null.
std::shared_ptr<const OperatorFunction> find_custom(const NodeDef& node);
/// The one row that serves all registered operators.
const Lowering& custom_lowering();

}  // namespace hr::lower
