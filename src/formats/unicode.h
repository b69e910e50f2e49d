// Turning a file's bytes into text.
#pragma once

#include <string>
#include <string_view>

namespace hr {

/// The text as UTF-8, without a byte-order mark. The bytes must be UTF-8, or UTF-16 that declares itself by
/// its mark. No other encoding is guessed: it gives an InputError that names the line.
std::string decode_text(std::string_view bytes);

/// Unicode's NFC, in which an accented letter has one spelling. Throws InputError unless it is UTF-8.
std::string composed(std::string_view text);

}  // namespace hr
