// What each of the Graph Engine's operators is in ONNX's.
#pragma once

#include "compat/graphs/rule_context.h"

namespace hr::compat {

/// For any operator but data, constants, variables and assignments. Throws ModelError.
Value apply_rule(RuleContext& context);

}  // namespace hr::compat
