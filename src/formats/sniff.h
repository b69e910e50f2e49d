#pragma once

#include <optional>
#include <string_view>

namespace hr {

/// If `bytes` are one of the things that people mistake for a model: what they are, and what to do.
std::optional<std::string_view> sniff_other_format(std::string_view bytes);

}  // namespace hr
