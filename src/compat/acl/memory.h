// The blocks that aclrtMalloc and aclrtMallocHost give. Their sizes are kept, so that an overrun is an error.
#pragma once

#include <cstddef>

namespace hr::compat {

/// Both are ordinary memory, but a block must be freed as the kind that it is.
enum class BlockKind { kDevice, kHost };

void* allocate_block(size_t size, BlockKind kind);
/// Waits for the work on all streams, which may still use it. Throws InputError on any other address.
void free_block(void* address, BlockKind kind);
/// From `address` to the end of its block, or SIZE_MAX if it is in none.
size_t bytes_left_at(const void* address);

}  // namespace hr::compat
