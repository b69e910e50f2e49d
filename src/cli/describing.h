// Models' inputs and outputs, as the command shows them.
#pragma once

#include <string>

#include "formats/tensor_json.h"
#include "headrace/tensor.h"

namespace hr::cli {

Json spec_json(const TensorSpec& spec);
/// The type, the shape and the first few values.
std::string summarise(const Tensor& tensor);
std::string summarise(const Map& map);
/// A string without its quotes, and any other value as JSON text.
std::string plain_text_of(const Json& value);

}  // namespace hr::cli
