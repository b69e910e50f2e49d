#include "text/tokenizer.h"

#include <utf8.h>
#include <utf8proc.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "formats/unicode.h"

namespace hr::text {
namespace {

void check_text(std::string_view text) {
  // Positions in a word are 32 bits, and spelling it can triple its size.
  constexpr size_t kMaxTextBytes = size_t{256} << 20;
  if (text.size() > kMaxTextBytes)
    fail<InputError>("the text has ", text.size(), " bytes, but the most is ", kMaxTextBytes,
                     "; cut it into parts");
  if (!is_utf8(text)) fail<InputError>("the text is not valid UTF-8");
}

bool is_white_space(uint32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP || (character >= '\t' && character <= '\r') || character == 0x85;
}

// Python's `strip` also takes the four separators of ASCII.
bool can_be_stripped(uint32_t character) {
  return is_white_space(character) || (character >= 0x1C && character <= 0x1F);
}

std::string_view without_leading_space(std::string_view text) {
  for (auto at = text.begin(); at != text.end() && is_white_space(utf8::unchecked::next(at));
       at = text.begin())
    text.remove_prefix(at - text.begin());
  return text;
}

std::string_view without_trailing(std::string_view text, bool (*is_dropped)(uint32_t)) {
  for (auto at = text.end(); at != text.begin() && is_dropped(utf8::unchecked::prior(at));)
    text.remove_suffix(text.end() - at);
  return text;
}

size_t first_character_size(std::string_view text) {
  auto at = text.begin();
  utf8::unchecked::next(at);
  return at - text.begin();
}

Vocabulary checked(Vocabulary vocabulary) {
  constexpr size_t kMaxAddedBytes = 1024;
  constexpr size_t kMaxPatterns = 16;
  if (vocabulary.patterns.size() > kMaxPatterns)
    fail<ModelError>("its tokenizer has over ", kMaxPatterns, " patterns");
  for (const Token& token : vocabulary.tokens) {
    const bool is_cut_out = token.kind == Token::kAdded || token.kind == Token::kControl;
    if (is_cut_out && (!is_utf8(token.text) || token.text.size() > kMaxAddedBytes))
      fail<ModelError>("its tokenizer adds a token that is not UTF-8, or is over ", kMaxAddedBytes, " bytes");
  }
  return vocabulary;
}

}  // namespace

std::string valid_text(std::string_view bytes) {
  std::string text;
  utf8::replace_invalid(bytes.begin(), bytes.end(), std::back_inserter(text));
  return text;
}

Tokenizer::Tokenizer(Vocabulary vocabulary)
    : vocabulary_(checked(std::move(vocabulary))),
      pairs_(vocabulary_),
      added_(vocabulary_, Token::kAdded),
      controls_(vocabulary_, Token::kControl) {
  for (const std::string& pattern : vocabulary_.patterns) patterns_.emplace_back(pattern);
  for (const Token& token : vocabulary_.tokens)
    longest_token_ = std::max(longest_token_, std::ssize(token.text));
}

// Adds the ids of `tokens` to `ids`, and calls `visit_rest` for the runs of text around them.
template <class Visit>
void Tokenizer::cut_out(const AddedTokens& tokens, std::string_view text, std::string_view mark,
                        TokenIds& ids, const Visit& visit_rest) const {
  for (size_t at = 0; at < text.size();) {
    const std::optional<TokenId> id = tokens.at_start_of(text.substr(at));
    const Token* const token = id ? &vocabulary_.tokens[*id] : nullptr;
    // A token of one character has its mark after it.
    if (token == nullptr || (!mark.empty() && text.substr(at + token->text.size()).starts_with(mark))) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(0, at);
    visit_rest(token->strips_left ? without_trailing(before, is_white_space) : before);
    ids.push_back(*id);
    text.remove_prefix(at + token->text.size());
    if (token->strips_right) text = without_leading_space(text);
    at = 0;
  }
  visit_rest(text);
}

void Tokenizer::encode_words(std::string_view text, size_t pattern, TokenIds& ids) const {
  if (pattern == patterns_.size()) return pairs_.encode(text, ids);
  patterns_[pattern].cut(text, [&](std::string_view word) { encode_words(word, pattern + 1, ids); });
}

void Tokenizer::encode_run(std::string_view text, TokenIds& ids) const {
  if (text.empty()) return;
  std::string normal = vocabulary_.composes ? composed(text) : std::string(text);
  const std::string_view space = vocabulary_.is_byte_level ? " " : kSpaceMark;
  if (!vocabulary_.is_byte_level) normal = replaced(normal, " ", space);
  const Vocabulary::Prefix prefix = vocabulary_.prefix;
  const bool needs_one =
      prefix == Vocabulary::kUnlessThere || (prefix == Vocabulary::kFirstUnlessThere && ids.empty());
  if (prefix == Vocabulary::kAlways || (needs_one && !normal.starts_with(space))) normal.insert(0, space);
  encode_words(normal, /*pattern=*/0, ids);
}

void Tokenizer::encode_without_controls(std::string_view text, TokenIds& ids) const {
  cut_out(added_, text, /*mark=*/"", ids, [&](std::string_view run) { encode_run(run, ids); });
}

TokenIds Tokenizer::encode(std::string_view text) const {
  check_text(text);
  TokenIds ids;
  encode_without_controls(text, ids);
  return ids;
}

TokenIds Tokenizer::encode_with_controls(std::string_view text, std::string_view mark) const {
  check_text(text);
  TokenIds ids;
  cut_out(controls_, text, mark, ids, [&](std::string_view run) {
    encode_without_controls(mark.empty() ? std::string(run) : replaced(run, mark, ""), ids);
  });
  return ids;
}

std::string Tokenizer::protect(std::string_view text, std::string_view mark) const {
  check_text(text);
  // A template may trim the text before it adds more.
  const size_t trailing_space = text.size() - without_trailing(text, can_be_stripped).size();
  std::string result;
  while (!text.empty()) {
    const bool is_unfinished = controls_.any_starts_with(text) ||
                               (text.size() > trailing_space &&
                                controls_.any_starts_with(text.substr(0, text.size() - trailing_space)));
    const size_t size = first_character_size(text);
    result += text.substr(0, size);
    if (is_unfinished || controls_.at_start_of(text)) result += mark;
    text.remove_prefix(size);
  }
  return result;
}

std::string Tokenizer::protect_strictly(std::string_view text, std::string_view mark) const {
  check_text(text);
  std::string result;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, first_character_size(text));
    result += character;
    if (controls_.any_starts_with(character)) result += mark;
    text.remove_prefix(character.size());
  }
  return result;
}

std::string_view Tokenizer::bytes_of(TokenId id) const {
  return id < size() ? std::string_view(pairs_.bytes_of(id)) : std::string_view();
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  std::string bytes;
  for (const TokenId id : ids) bytes += bytes_of(id);
  const bool drops_space = adds_space() && bytes.starts_with(' ');
  return valid_text(std::string_view(bytes).substr(drops_space ? 1 : 0));
}

}  // namespace hr::text
