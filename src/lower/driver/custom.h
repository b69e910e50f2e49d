// Operators that users register.
#pragma once

#include <memory>

#include "headrace/operator.h"
#include "lower/lowering.h"

namespace hr::lower {

/// Null if there is none.
std::shared_ptr<const OperatorFunction> find_custom(const NodeDef& node);
/// The one row that serves them all.
const Lowering& custom_lowering();

}  // namespace hr::lower
