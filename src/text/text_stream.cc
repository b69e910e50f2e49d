#include "text/text_stream.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "text/tokenizer.h"

namespace hr::text {

// The bytes at the end that more could make into a character.
static size_t unfinished_size(std::string_view bytes) {
  for (size_t size = 1; size <= std::min<size_t>(bytes.size(), 3); ++size) {
    // A first byte starts with as many ones as its character has bytes, and a later one with one.
    const size_t ones = std::countl_one(static_cast<uint8_t>(bytes[bytes.size() - size]));
    if (ones != 1) return ones > size && ones <= 4 ? size : 0;
  }
  return 0;
}

std::string TextStream::add(std::string_view bytes) {
  if (!bytes.empty() && std::exchange(drops_space_, false) && bytes.starts_with(' ')) bytes.remove_prefix(1);
  const std::string all = join(unfinished_character_, bytes);
  const size_t whole = all.size() - unfinished_size(all);
  unfinished_character_ = all.substr(whole);
  held_ += valid_text(std::string_view(all).substr(0, whole));
  return release(/*is_last=*/false);
}

std::string TextStream::finish() {
  if (has_stopped_) return "";
  held_ += valid_text(std::exchange(unfinished_character_, ""));
  return release(/*is_last=*/true);
}

std::string TextStream::release(bool is_last) {
  size_t end = held_.size();
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  has_stopped_ = end < held_.size();
  for (size_t start = 0; start < end && !has_stopped_ && !is_last; ++start) {
    const std::string_view rest = std::string_view(held_).substr(start);
    if (std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(rest); }))
      end = start;
  }
  std::string certain = held_.substr(0, end);
  held_.erase(0, end);
  return certain;
}

}  // namespace hr::text
