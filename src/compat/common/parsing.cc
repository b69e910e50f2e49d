#include "compat/common/parsing.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "base/numbers.h"

namespace hr::compat {
namespace {

std::string_view without_spaces(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(' ') + 1 - first);
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!without_spaces(text).empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    parts.emplace_back(without_spaces(part));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
  return parts;
}

int64_t parse_integer(std::string_view text, int64_t minimum) {
  const std::optional<int64_t> number = parse_number<int64_t>(text);
  if (!number || *number < minimum)
    fail<InputError>(quote(text), " is not a whole number from ", minimum, " up");
  return *number;
}

std::vector<std::pair<std::string, Shape>> parse_shapes(std::string_view text) {
  std::vector<std::pair<std::string, Shape>> shapes;
  for (const std::string& entry : split(text, ';')) {
    const size_t colon = entry.rfind(':');
    if (colon == std::string::npos) fail<InputError>(quote(entry), " must be like name:1,-1,8");
    Shape shape;
    for (const std::string& size : split(entry.substr(colon + 1), ','))
      shape.push_back(parse_integer(size, -1));
    shapes.emplace_back(entry.substr(0, colon), std::move(shape));
  }
  return shapes;
}

}  // namespace hr::compat
