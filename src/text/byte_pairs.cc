#include "text/byte_pairs.h"

#include <utf8.h>

#include <charconv>
#include <iterator>
#include <queue>
#include <tuple>

#include "base/fail.h"
#include "base/interrupt.h"

namespace hr::text {
namespace {

// A byte-level vocabulary spells a printable byte as itself, and the others from U+0100 on.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char16_t next_spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = is_printable ? static_cast<char16_t>(byte) : next_spare;
      if (!is_printable) ++next_spare;
      bytes[characters[byte]] = static_cast<int16_t>(byte);
    }
  }

  std::array<char16_t, 256> characters = {};
  std::array<int16_t, 512> bytes = {};
};
constexpr ByteAlphabet kAlphabet;

std::string in_alphabet(std::string_view bytes) {
  std::string spelled;
  for (const char byte : bytes)
    utf8::unchecked::append(kAlphabet.characters[static_cast<uint8_t>(byte)], std::back_inserter(spelled));
  return spelled;
}

// A piece with any other character stands for itself.
std::string from_alphabet(std::string_view spelled) {
  if (!is_utf8(spelled)) return std::string(spelled);
  std::string bytes;
  for (auto at = spelled.begin(); at != spelled.end();) {
    const uint32_t character = utf8::unchecked::next(at);
    if (character >= kAlphabet.bytes.size() || kAlphabet.bytes[character] < 0) return std::string(spelled);
    bytes += static_cast<char>(kAlphabet.bytes[character]);
  }
  return bytes;
}

uint8_t byte_spelled_by(std::string_view text) {
  uint8_t byte = 0;
  const bool has_frame = text.size() == 6 && text.starts_with("<0x");
  if (!has_frame || std::from_chars(&text[3], &text[5], byte, 16).ptr != &text[5])
    fail<ModelError>("its tokenizer has ", quote(text), " as the token of a byte");
  return byte;
}

uint64_t key_of_pair(TokenId left, TokenId right) {
  return (static_cast<uint64_t>(left) << 32) | static_cast<uint32_t>(right);
}

}  // namespace

// A part of the word, in a linked list.
struct BytePairs::Symbol {
  static constexpr int32_t kNone = -1;

  // It is kNone once the symbol has joined the one before.
  TokenId id;
  int32_t start, end;
  int32_t previous, next;
};

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result += text.substr(0, at);
    result += to;
    text.remove_prefix(at + from.size());
  }
  result += text;
  return result;
}

BytePairs::BytePairs(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
  pieces_.reserve(vocabulary.tokens.size());
  for (const Token& token : vocabulary.tokens) {
    const auto id = static_cast<TokenId>(bytes_.size());
    if (token.kind == Token::kByte) {
      fallback_bytes_[byte_spelled_by(token.text)] = id;
      bytes_.emplace_back(1, static_cast<char>(byte_spelled_by(token.text)));
    } else if (vocabulary.is_byte_level) {
      bytes_.push_back(token.kind == Token::kPiece ? from_alphabet(token.text) : token.text);
    } else {
      bytes_.push_back(token.kind == Token::kControl ? token.text : replaced(token.text, kSpaceMark, " "));
    }
    // No merge may give a control token, or plain text could spell one.
    if (token.kind == Token::kPiece || token.kind == Token::kAdded) pieces_.emplace(token.text, id);
  }

  merges_.reserve(vocabulary.merges.size());
  for (size_t rank = 0; rank < vocabulary.merges.size(); ++rank) {
    const auto& [left, right] = vocabulary.merges[rank];
    const std::optional<TokenId> ids[] = {find_piece(left), find_piece(right), find_piece(left + right)};
    if (ids[0] && ids[1] && ids[2])
      merges_.insert_or_assign(key_of_pair(*ids[0], *ids[1]), Merge{static_cast<float>(rank), *ids[2]});
  }
}

std::optional<TokenId> BytePairs::find_piece(std::string_view spelled) const {
  const auto found = pieces_.find(spelled);
  return found != pieces_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<BytePairs::Merge> BytePairs::find_merge(std::string_view word, const Symbol& left,
                                                      const Symbol& right) const {
  if (vocabulary_.scores.empty()) {
    const auto found = merges_.find(key_of_pair(left.id, right.id));
    return found != merges_.end() ? std::optional(found->second) : std::nullopt;
  }
  const std::optional<TokenId> piece = find_piece(word.substr(left.start, right.end - left.start));
  if (!piece || *piece >= std::ssize(vocabulary_.scores)) return std::nullopt;
  return Merge{-vocabulary_.scores[*piece], *piece};
}

std::vector<BytePairs::Symbol> BytePairs::smallest_parts(std::string_view word) const {
  std::vector<Symbol> symbols;
  const auto add = [&](TokenId id, int64_t start, int64_t end) {
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, static_cast<int32_t>(start), static_cast<int32_t>(end), index - 1, index + 1});
  };
  const auto fallback_of = [&](char byte) { return fallback_bytes_[static_cast<uint8_t>(byte)]; };
  for (auto at = word.begin(); at != word.end();) {
    const int64_t start = at - word.begin();
    utf8::unchecked::next(at);
    const int64_t end = at - word.begin();
    const std::string_view character = word.substr(start, end - start);
    if (const std::optional<TokenId> piece = find_piece(character)) {
      add(*piece, start, end);
    } else if (std::ranges::all_of(character, [&](char byte) { return fallback_of(byte).has_value(); })) {
      for (int64_t i = start; i < end; ++i) add(*fallback_of(word[i]), i, i + 1);
    } else if (vocabulary_.unknown) {
      const bool follows_unknown = !symbols.empty() && symbols.back().id == *vocabulary_.unknown;
      if (!follows_unknown || !vocabulary_.joins_unknowns) add(*vocabulary_.unknown, start, end);
    }
  }
  if (!symbols.empty()) symbols.back().next = Symbol::kNone;
  return symbols;
}

void BytePairs::merge_all(std::string_view word, std::vector<Symbol>& symbols) const {
  struct Candidate {
    Merge merge;
    int32_t left;
    // Where the pair ended. If either symbol has grown since, it is out of date.
    int32_t end;

    bool operator<(const Candidate& other) const {
      return std::tie(merge.rank, left) > std::tie(other.merge.rank, other.left);
    }
  };
  std::priority_queue<Candidate> candidates;
  const auto consider = [&](int32_t left) {
    if (left == Symbol::kNone || symbols[left].next == Symbol::kNone) return;
    const Symbol& right = symbols[symbols[left].next];
    if (const std::optional<Merge> merge = find_merge(word, symbols[left], right))
      candidates.push({*merge, left, right.end});
  };
  for (int32_t left = 0; left < std::ssize(symbols); ++left) consider(left);

  for (int64_t round = 0; !candidates.empty(); ++round) {
    poll_at(round);
    const Candidate best = candidates.top();
    candidates.pop();
    Symbol& left = symbols[best.left];
    if (left.id == Symbol::kNone || left.next == Symbol::kNone || symbols[left.next].end != best.end)
      continue;
    Symbol& right = symbols[left.next];
    left.id = best.merge.result;
    left.end = right.end;
    left.next = right.next;
    right.id = Symbol::kNone;
    if (left.next != Symbol::kNone) symbols[left.next].previous = best.left;
    consider(left.previous);
    consider(best.left);
  }
}

void BytePairs::encode(std::string_view word, TokenIds& ids) const {
  poll_after(16 * std::ssize(word));
  const std::string spelled = vocabulary_.is_byte_level ? in_alphabet(word) : std::string(word);
  const std::optional<TokenId> whole = vocabulary_.takes_whole_words ? find_piece(spelled) : std::nullopt;
  if (whole) return ids.push_back(*whole);
  std::vector<Symbol> symbols = smallest_parts(spelled);
  merge_all(spelled, symbols);
  for (const Symbol& symbol : symbols) {
    if (symbol.id != Symbol::kNone) ids.push_back(symbol.id);
  }
}

}  // namespace hr::text
