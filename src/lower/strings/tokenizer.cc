// ONNX Runtime's Tokenizer, which skl2onnx writes for scikit-learn's text vectorisers.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/fail.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"
#include "lower/strings/text.h"

namespace hr::lower {
namespace {

using Pieces = std::vector<std::string_view>;

bool starts_a_character(char byte) { return (byte & 0xC0) != 0x80; }

// Where the character after the one at `position` starts. It is past the end if `position` is the end.
size_t after_character(std::string_view text, size_t position) {
  ++position;
  while (position < text.size() && !starts_a_character(text[position])) ++position;
  return position;
}

class TextCutter {
 public:
  explicit TextCutter(const NodeView& node)
      : marks_ends(node.flag("mark")),
        padding(node.text("pad_value")),
        min_characters_(node.count("mincharnum")) {
    const std::span<const std::string> separators = node.items<std::string>("separators");
    const std::string pattern = node.text("tokenexp", "");
    if (separators.empty() && pattern.empty()) fail<ModelError>("it needs separators or a tokenexp");
    const bool cuts_characters =
        separators.empty() ? pattern == "." : separators.size() == 1 && separators[0].empty();
    if (cuts_characters) {
      if (min_characters_ > 1) fail<ModelError>("its tokens are single characters, so mincharnum must be 1");
    } else if (separators.empty()) {
      token_.emplace(pattern);
    } else {
      for (const std::string& separator : separators) separators_.emplace_back(separator);
    }
  }

  // `text` must be UTF-8.
  Pieces cut(std::string_view text) const {
    if (token_) return matches_in(text);
    if (separators_.empty()) return characters_of(text);
    Pieces pieces = {text};
    for (const Regex& separator : separators_) {
      for (const std::string_view piece : std::exchange(pieces, {}))
        add_parts_between(separator, piece, pieces);
    }
    return pieces;
  }

  const bool marks_ends;
  const std::string padding;

 private:
  bool is_long_enough(std::string_view token) const {
    return std::ranges::count_if(token, starts_a_character) >= min_characters_;
  }

  static Pieces characters_of(std::string_view text) {
    Pieces characters;
    for (size_t at = 0; at < text.size(); at += characters.back().size())
      characters.push_back(text.substr(at, after_character(text, at) - at));
    return characters;
  }

  Pieces matches_in(std::string_view text) const {
    Pieces tokens;
    for (size_t from = 0; from < text.size();) {
      const std::optional<std::string_view> match = token_->find(text, from);
      if (!match) break;
      const auto start = static_cast<size_t>(match->data() - text.data());
      const bool is_token = is_long_enough(*match);
      if (is_token) tokens.push_back(*match);
      from = is_token ? start + match->size() : after_character(text, start);
    }
    return tokens;
  }

  void add_parts_between(const Regex& separator, std::string_view text, Pieces& parts) const {
    for (size_t from = 0; from < text.size();) {
      const std::string_view match = separator.find(text, from).value_or(text.substr(text.size()));
      const auto start = static_cast<size_t>(match.data() - text.data());
      if (const std::string_view part = text.substr(from, start - from); is_long_enough(part))
        parts.push_back(part);
      from = match.empty() ? after_character(text, start) : start + match.size();
    }
  }

  int64_t min_characters_;
  std::optional<Regex> token_;
  std::vector<Regex> separators_;
};

Data tokenize(HostCall& call) {
  const auto& cutter = call.prepared<TextCutter>();
  const Tensor& x = call.tensor(0);
  const std::span<const int64_t> ids = string_ids_in(x);
  TokenRows rows;
  bool has_tokens = false;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (cutter.marks_ends) rows.add(call.strings.add("\x02"));
    for (const std::string_view token : cutter.cut(utf8_element(ids, i, call.strings))) {
      rows.add(call.strings.add(token));
      has_tokens = true;
    }
    if (cutter.marks_ends) rows.add(call.strings.add("\x03"));
    rows.end_row();
  }
  // Without any token there are no marks either.
  if (!has_tokens) rows = {};
  return {rows.padded(x.shape(), call.strings.add(cutter.padding))};
}

}  // namespace

std::span<const Lowering> tokenizer_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Tokenizer",
       .since = 1,
       .code = tokenize,
       .attributes = "mark:int mincharnum:int pad_value:string separators:strings tokenexp:string",
       .domain = kMicrosoft,
       .prepare = prepare_as<TextCutter>},
  };
  return kTable;
}

}  // namespace hr::lower
