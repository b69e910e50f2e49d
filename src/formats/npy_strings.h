// NumPy's strings of one width, which are filled up with zeros: "<U5" in UTF-32, and "|S5" as bytes.
#pragma once

#include <string_view>

#include "headrace/tensor.h"

namespace hr {

bool is_npy_string_type(std::string_view type);
/// Throws InputError.
Tensor decode_npy_strings(std::string_view type, const Shape& shape, std::string_view elements);
/// uint32 [strings, width]. Throws InputError for a string that this form would change.
Tensor code_points_of(const Tensor& strings);

}  // namespace hr
