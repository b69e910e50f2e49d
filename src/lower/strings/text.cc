#include "lower/strings/text.h"

#include <re2/re2.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/interrupt.h"

namespace hr::lower {

static re2::StringPiece piece_of(std::string_view text) { return {text.data(), text.size()}; }

Regex::Regex(std::string_view pattern) {
  constexpr size_t kMaxShown = 200;
  RE2::Options options;
  options.set_longest_match(true);
  options.set_log_errors(false);
  compiled_ = std::make_shared<const RE2>(piece_of(pattern), options);
  if (!compiled_->ok()) {
    fail<ModelError>("its pattern ", quote(pattern.substr(0, kMaxShown)),
                     " is not one of RE2's: ", printable(compiled_->error().substr(0, kMaxShown)));
  }
}

bool Regex::matches_all_of(std::string_view text) const {
  poll_after(64 + std::ssize(text));
  return RE2::FullMatch(piece_of(text), *compiled_);
}

std::optional<std::string_view> Regex::find(std::string_view text, size_t from) const {
  poll_after(256);
  re2::StringPiece match;
  if (!compiled_->Match(piece_of(text), from, text.size(), RE2::UNANCHORED, &match, 1)) return std::nullopt;
  return std::string_view(match.data(), match.size());
}

std::string_view utf8_element(std::span<const int64_t> ids, int64_t index, const StringTable& strings) {
  const std::string_view text = strings[ids[index]];
  poll_after(std::ssize(text));
  if (!is_utf8(text))
    fail<InputError>("string ", index, " is not UTF-8; decode it with its own encoding first");
  return text;
}

std::vector<int64_t> TokenRows::lengths() const {
  std::vector<int64_t> lengths(ends_.size());
  std::adjacent_difference(ends_.begin(), ends_.end(), lengths.begin());
  return lengths;
}

Tensor TokenRows::padded(Shape shape, int64_t padding) const {
  const std::vector<int64_t> counts = lengths();
  const int64_t width = counts.empty() ? 0 : std::ranges::max(counts);
  shape.push_back(width);
  Tensor tensor = Tensor::empty(DType::kStringId, std::move(shape));
  auto* target = static_cast<int64_t*>(tensor.mutable_data());
  for (size_t row = 0; row < counts.size(); ++row) {
    poll_after(width);
    target = std::copy_n(ids_.begin() + (ends_[row] - counts[row]), counts[row], target);
    target = std::fill_n(target, width - counts[row], padding);
  }
  return tensor;
}

}  // namespace hr::lower
