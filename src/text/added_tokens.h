// Finds the tokens of one kind that are cut out of a text whole.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "text/vocabulary.h"

namespace hr::text {

class AddedTokens {
 public:
  /// `vocabulary` must outlive it.
  AddedTokens(const Vocabulary& vocabulary, Token::Kind kind) {
    for (TokenId id = 0; id < std::ssize(vocabulary.tokens); ++id) {
      const Token& token = vocabulary.tokens[id];
      if (token.kind != kind || token.text.empty()) continue;
      ids_.emplace(token.text, id);
      sizes_[static_cast<uint8_t>(token.text[0])].insert(token.text.size());
    }
  }

  /// The longest with which `text` starts. `text` must not be empty.
  std::optional<TokenId> at_start_of(std::string_view text) const {
    for (const size_t size : sizes_[static_cast<uint8_t>(text[0])]) {
      const auto found = ids_.find(text.substr(0, size));
      if (found != ids_.end()) return found->second;
    }
    return std::nullopt;
  }

  /// Whether any starts with `text`, which must not be empty.
  bool any_starts_with(std::string_view text) const {
    if (sizes_[static_cast<uint8_t>(text[0])].empty()) return false;
    const auto found = ids_.lower_bound(text);
    return found != ids_.end() && found->first.starts_with(text);
  }

 private:
  std::map<std::string_view, TokenId> ids_;
  /// By their first byte.
  std::array<std::set<size_t, std::greater<>>, 256> sizes_;
};

}  // namespace hr::text
