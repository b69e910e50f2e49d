// Recognising the files that people mistake for a model.
#pragma once

#include <optional>
#include <string_view>

namespace hr {

/// What the file is and what to do about it, if it is one of those.
std::optional<std::string_view> sniff_other_format(std::string_view bytes);

}  // namespace hr
