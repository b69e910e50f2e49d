// Tensors as JSON, and as a line of text.
#pragma once

#include <string>

#include "formats/json.h"
#include "headrace/tensor.h"

namespace hr::cli {

/// Nested lists. JSON has no numbers for NaN and the infinities, so they become strings.
Json to_json(const Tensor& tensor);
Json to_json(const TensorSpec& spec);
/// A number or nested lists of numbers, as int64, float64 or bool.
Tensor tensor_from_json(const Json& json);
/// The type, the shape and the first few values.
std::string summarise(const Tensor& tensor);
/// A string without its quotes, and any other value as JSON text.
std::string plain_text_of(const Json& value);

}  // namespace hr::cli
