#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace hr {

/// A cache line, and the widest vector.
inline constexpr int64_t kAlignment = 64;
/// Of all memory on a device. cuBLAS wants this much.
inline constexpr int64_t kDeviceAlignment = 256;

/// Uninitialised memory at `kAlignment`. Throws Error if the machine cannot supply it.
std::shared_ptr<std::byte> allocate(size_t bytes);

/// The same, for large blocks that are kept and read at every run: on huge pages where possible, and
/// given back to the system when freed.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

}  // namespace hr
