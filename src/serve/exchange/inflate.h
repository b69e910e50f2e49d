// Compressed requests.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace hr::serve {

/// `encoding` is "gzip", "deflate" or "identity". `on_growth` is told of each piece before it is kept, and
/// may throw. Throws a Refusal.
std::string inflate_body(std::string_view body, std::string_view encoding,
                         const std::function<void(size_t total, size_t more)>& on_growth);

}  // namespace hr::serve
