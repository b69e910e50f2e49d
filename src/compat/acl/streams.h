#pragma once

#include "headrace/stream.h"

namespace hr::compat {

/// What aclrtCreateStream gave, or for null the default stream. Throws InputError on anything else.
Stream stream_at(void* handle);

/// The bytes from there to the end of the block that aclrtMalloc gave, or SIZE_MAX for any other memory.
size_t room_at(const void* address);

}  // namespace hr::compat
