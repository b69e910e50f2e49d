// The lists, numbers and shapes inside options' values.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/tensor.h"

namespace hr::compat {

/// Without the spaces around each part. Empty text has no parts.
std::vector<std::string> split(std::string_view text, char separator);
/// Throws InputError unless all of `text` is an integer of at least `minimum`.
int64_t parse_integer(std::string_view text, int64_t minimum);
/// From "a:-1,8;b:", where `b` is a scalar.
std::vector<std::pair<std::string, Shape>> parse_shapes(std::string_view text);

}  // namespace hr::compat
