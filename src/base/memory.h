#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace hr {

/// A cache line, and the widest vector.
inline constexpr int64_t kAlignment = 64;
/// Of all memory on a device. cuBLAS wants this much.
inline constexpr int64_t kDeviceAlignment = 256;

/// No larger piece is granted. The fuzzers lower it, to meet a refusal instead of filling the machine.
inline size_t largest_piece = SIZE_MAX;

/// The least of what the system, the container and `ulimit -v` leave.
size_t free_memory();

/// Throws Error unless the machine has this much free. Ask before filling a container whose size a file or a
/// shape sets: the kernel may grant more than it has, and kill the process on first use.
void expect_room(size_t bytes);

/// Uninitialised memory at `kAlignment`. Throws Error if the machine cannot supply it.
std::shared_ptr<std::byte> allocate(size_t bytes);

/// The same, for large blocks that are kept and read at every run: on huge pages where possible, and
/// given back to the system when freed.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

/// The same, for a block of which little may be used. It reads as zeros, and the machine need not have it
/// free.
std::shared_ptr<std::byte> reserve_pages(size_t bytes);

}  // namespace hr
