#include "language/schema_tokens.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"

namespace hr::language {
namespace {

// Spells the bytes that a schema forces. A tokenizer may add a space or compose characters, and then the
// longest tokens that fit are taken instead.
class ExactSpeller {
 public:
  ExactSpeller(const text::Tokenizer& tokenizer, const std::vector<std::string>& usable)
      : tokenizer_(tokenizer) {
    for (int32_t id = 0; id < std::ssize(usable); ++id) {
      if (!usable[id].empty()) ids_[tokenizer.bytes_of(id)] = id;
    }
  }

  TokenIds operator()(std::string_view bytes) const {
    const TokenIds usual = tokenizer_.encode(bytes);
    std::string spelled;
    for (const int32_t id : usual) spelled += tokenizer_.bytes_of(id);
    return spelled == bytes ? usual : longest_tokens(bytes);
  }

 private:
  TokenIds longest_tokens(std::string_view bytes) const {
    TokenIds ids;
    while (!bytes.empty()) {
      std::string_view start = bytes.substr(0, tokenizer_.longest_token());
      while (!start.empty() && !ids_.contains(start)) start.remove_suffix(1);
      if (start.empty()) break;
      ids.push_back(ids_.at(start));
      bytes.remove_prefix(start.size());
    }
    return ids;
  }

  const text::Tokenizer& tokenizer_;
  std::map<std::string_view, int32_t> ids_;
};

}  // namespace

TextTools::Tokens tokens_for_schemas(const text::Tokenizer& tokenizer, int64_t vocabulary_size,
                                     TokenIds stops) {
  std::erase_if(stops, [&](int32_t id) { return id < 0 || id >= vocabulary_size; });
  if (stops.empty()) fail<InputError>("a schema needs a token that ends an answer, and the model names none");
  std::vector<std::string> bytes(vocabulary_size);
  for (int32_t id = 0; id < std::min(tokenizer.size(), vocabulary_size); ++id) {
    const text::Token::Kind kind = tokenizer.vocabulary().tokens[id].kind;
    if (kind != text::Token::kControl && kind != text::Token::kUnused) bytes[id] = tokenizer.bytes_of(id);
  }
  for (const int32_t id : stops) bytes[id].clear();
  ExactSpeller speller(tokenizer, bytes);
  return {.bytes = std::move(bytes), .stops = std::move(stops), .encode = std::move(speller)};
}

}  // namespace hr::language
