// Recognising the files that people mistake for a model.
#pragma once

#include <optional>
#include <string_view>

namespace hr {

inline constexpr std::string_view kSavedModelAdvice =
    "it is a TensorFlow SavedModel; freeze it with convert_variables_to_constants_v2, and save the graph";

/// What the file is and what to do about it, if it is one of those.
std::optional<std::string_view> sniff_other_format(std::string_view bytes);

}  // namespace hr
