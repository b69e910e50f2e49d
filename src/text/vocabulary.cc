#include "text/vocabulary.h"

#include "base/fail.h"

namespace hr::text {

std::pair<std::string, std::string> read_merge(const Settings& merge) {
  if (merge.is_list()) return {std::string(merge.at(0).text()), std::string(merge.at(1).text())};
  const std::string_view both = merge.text();
  const size_t space = both.find(' ', 1);
  if (space == std::string_view::npos) merge.refuse("a merge must be two pieces");
  return {std::string(both.substr(0, space)), std::string(both.substr(space + 1))};
}

TokenId read_token_id(const Settings& id, const Vocabulary& vocabulary) {
  if (id.integer() < 0 || id.integer() >= std::ssize(vocabulary.tokens))
    id.refuse(join("there are ", count_of(vocabulary.tokens.size(), "token")));
  return static_cast<TokenId>(id.integer());
}

bool marks_a_turn(const Token& token) {
  const std::string& text = token.text;
  if (text == "<start_of_turn>" || text == "<end_of_turn>") return true;
  const auto is_between = [&](std::string_view left, std::string_view right) {
    return text.starts_with(left) && text.ends_with(right);
  };
  return token.kind == Token::kAdded && (is_between("<|", "|>") || is_between("<\uFF5C", "\uFF5C>"));
}

Token::Kind kind_of_piece_type(int64_t type) {
  enum Type : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
  switch (type) {
    case kNormal: return Token::kPiece;
    case kUnknown:
    case kControl: return Token::kControl;
    case kUserDefined: return Token::kAdded;
    case kByte: return Token::kByte;
    default: return Token::kUnused;
  }
}

void add_token(const Settings& added, int64_t id, Vocabulary& vocabulary) {
  if (id < 0 || id >= kMaxTokens) fail<ModelError>("its tokenizer adds a token with the id ", id);
  if (added["single_word"].flag(false)) added["single_word"].refuse("Headrace supports only false");
  if (id >= std::ssize(vocabulary.tokens)) vocabulary.tokens.resize(id + 1);
  vocabulary.tokens[id] = {.text = std::string(added["content"].text()),
                           .kind = added["special"].flag(false) ? Token::kControl : Token::kAdded,
                           .strips_left = added["lstrip"].flag(false),
                           .strips_right = added["rstrip"].flag(false)};
  if (marks_a_turn(vocabulary.tokens[id])) vocabulary.tokens[id].kind = Token::kControl;
}

}  // namespace hr::text
