#include "serve/models/text_proto.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "base/fail.h"
#include "serve/exchange/limits.h"

namespace hr::serve {
namespace {

class TextProtoParser {
 public:
  explicit TextProtoParser(std::string_view text) : text_(text) {}

  Json read_file() {
    Json message = read_fields(/*depth=*/0);
    if (at_ < text_.size()) fail_to_find("a field's name");
    return message;
  }

 private:
  static bool is_in_word(char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_.+-").find(letter) != std::string_view::npos;
  }

  [[noreturn]] void fail_to_find(std::string_view expected) const {
    const auto line = std::ranges::count(text_.substr(0, at_), '\n') + 1;
    const std::string found = at_ < text_.size() ? quote(text_.substr(at_, 1)) : "the end";
    fail<InputError>("line ", line, ": expected ", expected, ", but found ", found);
  }

  // The next character that is neither space nor comment, or 0 at the end.
  char peek() {
    while (true) {
      at_ = std::min(text_.find_first_not_of(" \t\r\n\f\v", at_), text_.size());
      if (at_ == text_.size()) return 0;
      if (text_[at_] != '#') return text_[at_];
      at_ = std::min(text_.find_first_of("\r\n", at_), text_.size());
    }
  }

  bool take(char sign) {
    const bool is_there = peek() == sign;
    if (is_there) ++at_;
    return is_there;
  }

  std::string read_word(std::string_view role) {
    if (!is_in_word(peek())) fail_to_find(role);
    const size_t start = at_;
    while (at_ < text_.size() && is_in_word(text_[at_])) ++at_;
    return std::string(text_.substr(start, at_ - start));
  }

  // Only names are used, so an escape stands for the character that follows it.
  std::string read_quotation() {
    const char mark = text_[at_++];
    std::string value;
    while (at_ < text_.size() && text_[at_] != mark && text_[at_] != '\n') {
      if (text_[at_] == '\\' && at_ + 1 < text_.size()) ++at_;
      value += text_[at_++];
    }
    if (at_ == text_.size() || text_[at_] != mark) fail_to_find("a closing quote");
    ++at_;
    return value;
  }

  Json read_value(int depth) {
    for (const std::string_view brackets : {"{}", "<>"}) {
      if (!take(brackets[0])) continue;
      Json message = read_fields(depth + 1);
      if (!take(brackets[1])) fail_to_find(quote(brackets.substr(1)));
      return message;
    }
    if (peek() != '"' && peek() != '\'') return read_word("a value");
    std::string value;
    while (peek() == '"' || peek() == '\'') value += read_quotation();
    return value;
  }

  void read_values(Json& values, int depth) {
    if (!take('[')) return values.push_back(read_value(depth));
    while (!take(']')) {
      values.push_back(read_value(depth));
      if (!take(',') && peek() != ']') fail_to_find(R"("," or "]")");
    }
  }

  Json read_fields(int depth) {
    if (depth > kMaxJsonDepth) fail<InputError>("it is nested more than ", kMaxJsonDepth, " deep");
    Json message = Json::object();
    while (is_in_word(peek())) {
      Json& values = message.emplace(read_word("a field's name"), Json::array()).first.value();
      if (message.size() > kMaxKeys) fail<InputError>("a message has more than ", kMaxKeys, " fields");
      take(':');
      read_values(values, depth);
      if (!take(',')) take(';');
    }
    return message;
  }

  const std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

Json parse_text_proto(std::string_view text) { return TextProtoParser(text).read_file(); }

}  // namespace hr::serve
