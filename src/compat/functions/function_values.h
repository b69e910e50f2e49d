// Messages, tensors and parameters as a function sees them. `wrapped` and `unwrapped` are in hosted.h.
#pragma once

#include "compat/common/hosted.h"

namespace hr::compat {

std::shared_ptr<const FlowFunc::AttrValue> parameter_of(Attr value);

}  // namespace hr::compat
