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
/// For a model's input. A map goes as its JSON text, which the model's node reads.
Message input_message(Tensor tensor, const TensorSpec& spec);

/// Numbers become a tensor, and texts BYTES. Any other value of the host's becomes its JSON text.
Array array_of_value(const Message& value, const Host& host);

/// Such as "FP32 [2, 3]".
std::string describe_array(const Array& array);
/// Converts a mix of Python's kinds of number to the widest. Gives the first that still differs from the
/// others.
std::optional<size_t> make_alike(std::vector<Array>& arrays);
/// One array with the axes `leading` in front. They must be alike.
Array stack(std::vector<Array>& arrays, Shape leading);

}  // namespace hr::serve
