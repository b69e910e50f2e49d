// Protobuf's text format, in which Triton's configurations are written. libprotobuf would read it, but may
// clash with Python's copy.
#pragma once

#include <string_view>

#include "formats/json.h"

namespace hr::serve {

/// Without a schema, any field may be repeated, so each becomes a list. A message becomes an object, and any
/// other value its text. Throws InputError, which names the line.
Json parse_text_proto(std::string_view text);

}  // namespace hr::serve
