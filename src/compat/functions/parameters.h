// What SetInitParam gave, as a function sees it.
#pragma once

#include <memory>

#include "compat/common/attributes.h"
#include "flow_func/meta_context.h"

namespace hr::compat {

std::shared_ptr<const FlowFunc::AttrValue> to_function_parameter(Attr value);

}  // namespace hr::compat
