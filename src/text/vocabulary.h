// What a tokenizer's files say, whichever their format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/settings.h"

namespace hr::text {

using TokenId = int32_t;
using TokenIds = std::vector<TokenId>;

struct Token {
  enum Kind : uint8_t {
    /// It is made by merging.
    kPiece,
    /// It is cut out of the text before any merging.
    kAdded,
    /// The same, but only where the caller allows it. It marks the structure of a chat.
    kControl,
    /// It is spelled <0xNN>, and stands for a byte of a character that no piece has.
    kByte,
    /// No text gives it.
    kUnused,
  };

  /// As the file spells it.
  std::string text;
  Kind kind = kUnused;
  /// It swallows the white space on that side.
  bool strips_left = false;
  bool strips_right = false;
};

struct Vocabulary {
  /// Which runs of text between added tokens get a space in front.
  enum Prefix : uint8_t { kNever, kAlways, kUnlessThere, kFirstUnlessThere };

  std::vector<Token> tokens;
  /// The best first. SentencePiece has `scores` instead, and merges into the piece with the highest.
  std::vector<std::pair<std::string, std::string>> merges;
  std::vector<float> scores;

  /// Pieces are bytes, each spelled by a printable character. Otherwise they are characters, with ▁ for a
  /// space.
  bool is_byte_level = false;
  bool composes = false;
  Prefix prefix = kNever;
  /// Regular expressions that cut the text into words, one after the other. No piece crosses words.
  std::vector<std::string> patterns;
  /// A word that is a piece is not merged.
  bool takes_whole_words = false;
  /// Without it, what no token spells is left out.
  std::optional<TokenId> unknown;
  bool joins_unknowns = true;
  /// What stands before a text that is a prompt.
  TokenIds start;
};

/// How byte-level vocabularies cut words, unless they say otherwise.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";
inline constexpr int64_t kMaxTokens = 1 << 22;

/// Reads "left right", or a list of the two.
std::pair<std::string, std::string> read_merge(const Settings& merge);
/// Throws ModelError unless the vocabulary has that token.
TokenId read_token_id(const Settings& id, const Vocabulary& vocabulary);
/// Whether it is a control token by its looks. Files often give those the kind of an ordinary one.
bool marks_a_turn(const Token& token);
/// From the numbers that SentencePiece and GGUF share.
Token::Kind kind_of_piece_type(int64_t type);

// These throw ModelError.

/// Nothing if the file has no tokenizer.
std::optional<Vocabulary> read_gguf_vocabulary(const Settings& metadata);
Vocabulary read_tokenizer_json(const Settings& file);
/// From a tokenizer.model.
Vocabulary read_sentencepiece(std::string_view bytes);
/// Adds tokens, in the form that both tokenizer.json and tokenizer_config.json have.
void add_token(const Settings& added, int64_t id, Vocabulary& vocabulary);

}  // namespace hr::text
