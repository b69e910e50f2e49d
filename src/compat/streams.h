#pragma once

#include "headrace/stream.h"

namespace hr::compat {

/// What aclrtCreateStream gave, or for null the default stream. Throws InputError on anything else.
Stream stream_at(void* handle);

}  // namespace hr::compat
