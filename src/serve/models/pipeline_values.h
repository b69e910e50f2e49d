// Between the protocol's arrays and whatever a pipeline's functions take and give.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/message.h"
#include "serve/host.h"
#include "serve/models/arrays.h"

namespace hr::serve {

/// A string. In Python it is a `str` if it is UTF-8, and otherwise `bytes`.
Message message_of_bytes(std::string bytes);

/// Numbers become a tensor, and texts BYTES. Any other value of the host's becomes its JSON text.
Array array_of_value(const Message& value, const Host& host);

/// One array with the axes `leading` in front, or nothing unless all have one type and shape.
std::optional<Array> stack(std::vector<Array>& arrays, Shape leading);

}  // namespace hr::serve
