// Writing into a cache, which is a step of the attention operators.
#pragma once

#include "lower/node_context.h"

namespace hr::lower {

/// Writes `update` into `cache` along `axis`, at `positions` [batch, count].
Value write_at(Builder& b, Value cache, Value update, int64_t axis, Value positions);

}  // namespace hr::lower
