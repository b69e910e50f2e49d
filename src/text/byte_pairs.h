// Byte-pair encoding of one word: its smallest parts are merged, the best pair first.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/vocabulary.h"

namespace hr::text {

class BytePairs {
 public:
  /// `vocabulary` must outlive it. Throws ModelError.
  explicit BytePairs(const Vocabulary& vocabulary);

  /// `word` is UTF-8, in which spaces are already marked if the vocabulary marks them.
  void encode(std::string_view word, TokenIds& ids) const;
  /// What a token adds to a text. It need not be whole characters.
  const std::string& bytes_of(TokenId id) const { return bytes_[id]; }

 private:
  struct Symbol;
  struct Merge {
    /// The lowest goes first.
    float rank;
    TokenId result;
  };

  std::optional<TokenId> find_piece(std::string_view spelled) const;
  std::optional<Merge> find_merge(std::string_view word, const Symbol& left, const Symbol& right) const;
  std::vector<Symbol> smallest_parts(std::string_view word) const;
  void merge_all(std::string_view word, std::vector<Symbol>& symbols) const;

  const Vocabulary& vocabulary_;
  std::vector<std::string> bytes_;
  /// By their spelling.
  std::unordered_map<std::string_view, TokenId> pieces_;
  /// By the ids of the pair.
  std::unordered_map<uint64_t, Merge> merges_;
  std::array<std::optional<TokenId>, 256> fallback_bytes_;
};

/// `text` with each `from` replaced.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace hr::text
