// From text to token ids, and back.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/added_tokens.h"
#include "text/byte_pairs.h"
#include "text/vocabulary.h"
#include "text/word_pattern.h"

namespace hr::text {

/// Any number of threads may use it at once.
class Tokenizer {
 public:
  /// Throws ModelError.
  explicit Tokenizer(Vocabulary vocabulary);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  int64_t size() const { return std::ssize(vocabulary_.tokens); }
  /// In bytes.
  int64_t longest_token() const { return longest_token_; }

  // These throw InputError unless the text is UTF-8.

  /// Text that spells a control token stays text.
  TokenIds encode(std::string_view text) const;
  /// Here it becomes that token, unless `protect` has put `mark` into it. Every mark is removed.
  TokenIds encode_with_controls(std::string_view text, std::string_view mark = "") const;
  /// Puts `mark`, a character that is in no text, into whatever spells a control token, or could with more
  /// text after it.
  std::string protect(std::string_view text, std::string_view mark) const;
  /// Puts it after every character with which a control token starts. No cutting of the text can then make
  /// one.
  std::string protect_strictly(std::string_view text, std::string_view mark) const;
  bool is_control(TokenId id) const { return vocabulary_.tokens[id].kind == Token::kControl; }

  /// What a token adds to a text. It need not be whole characters, and is empty for an id past the last.
  std::string_view bytes_of(TokenId id) const;
  /// Whether a first space is one that encoding has added.
  bool adds_space() const { return !vocabulary_.is_byte_level && vocabulary_.prefix != Vocabulary::kNever; }
  /// Bytes that are no character become U+FFFD.
  std::string decode(std::span<const TokenId> ids) const;

 private:
  template <class Visit>
  void cut_out(const AddedTokens& tokens, std::string_view text, std::string_view mark, TokenIds& ids,
               const Visit& visit_rest) const;
  void encode_without_controls(std::string_view text, TokenIds& ids) const;
  void encode_run(std::string_view text, TokenIds& ids) const;
  void encode_words(std::string_view text, size_t pattern, TokenIds& ids) const;

  const Vocabulary vocabulary_;
  const BytePairs pairs_;
  const AddedTokens added_, controls_;
  std::vector<WordPattern> patterns_;
  int64_t longest_token_ = 1;
};

/// `bytes`, in which what is no character has become U+FFFD.
std::string valid_text(std::string_view bytes);

}  // namespace hr::text
