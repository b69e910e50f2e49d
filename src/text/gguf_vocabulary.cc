// A GGUF file lists its tokens, but only names the way in which it cuts words.
#include <algorithm>

#include "base/fail.h"
#include "text/vocabulary.h"

namespace hr::text {
namespace {

constexpr std::string_view kContractions = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";

// Llama 3's pattern and its kin differ in their runs of digits.
std::string pattern_with_digits(std::string_view digits) {
  return join(kContractions, R"(|[^\r\n\p{L}\p{N}]?\p{L}+|)", digits,
              R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

// These also start a word at a capital.
std::string pattern_with_cases(std::string_view word_ending, std::string_view digits) {
  constexpr std::string_view kStart = R"([^\r\n\p{L}\p{N}]?)";
  constexpr std::string_view kUpper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  constexpr std::string_view kLower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  return join(kStart, kUpper, "*", kLower, "+", word_ending, "|", kStart, kUpper, "+", kLower, "*",
              word_ending, "|", digits, R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

// Says whether such a vocabulary usually starts a prompt with a token.
bool set_word_cutting(const Settings& given, std::string_view fallback, Vocabulary& vocabulary) {
  const std::string_view name = given.text(fallback);
  if (name == "gpt-2") {
    vocabulary.patterns = {std::string(kGpt2Pattern)};
  } else if (name == "smollm") {
    vocabulary.patterns = {R"(\p{N})", std::string(kGpt2Pattern)};
  } else if (name == "qwen2" || name == "deepseek-r1-qwen") {
    vocabulary.patterns = {pattern_with_digits(R"(\p{N})")};
    vocabulary.composes = true;
  } else if (name == "dbrx") {
    vocabulary.patterns = {pattern_with_digits(R"(\p{N}{1,3})")};
  } else if (name == "gpt-4o") {
    vocabulary.patterns = {pattern_with_cases(join(kContractions, "?"), R"(\p{N}{1,3})")};
  } else if (name == "llama-bpe" || name == "llama3" || name == "llama-v3") {
    vocabulary.patterns = {pattern_with_digits(R"(\p{N}{1,3})")};
    vocabulary.takes_whole_words = true;
  } else if (name == "tekken") {
    vocabulary.patterns = {pattern_with_cases("", R"(\p{N})")};
    vocabulary.takes_whole_words = true;
  } else {
    given.refuse("Headrace knows gpt-2, smollm, qwen2, deepseek-r1-qwen, dbrx, gpt-4o, llama-bpe and tekken");
  }
  return vocabulary.takes_whole_words;
}

std::vector<Token> read_gguf_tokens(const Settings& metadata) {
  const Settings texts = metadata["tokenizer.ggml.tokens"];
  const Settings types = metadata["tokenizer.ggml.token_type"];
  if (texts.size() == 0 || texts.size() > kMaxTokens)
    texts.refuse(join("must have 1 to ", kMaxTokens, " tokens"));
  std::vector<Token> tokens(texts.size());
  for (size_t id = 0; id < tokens.size(); ++id) {
    Token& token = tokens[id];
    token.text = texts.at(id).text();
    token.kind = types ? kind_of_piece_type(types.at(id).integer()) : Token::kPiece;
    if (marks_a_turn(token)) token.kind = Token::kControl;
  }
  return tokens;
}

// The file has no place to say so.
void strip_as_phi3(std::vector<Token>& tokens) {
  for (Token& token : tokens) {
    const bool is_exception = token.text == "<unk>" || token.text == "<s>" || token.text == "<|endoftext|>";
    token.strips_right = token.kind == Token::kControl && !is_exception;
  }
}

}  // namespace

std::optional<Vocabulary> read_gguf_vocabulary(const Settings& metadata) {
  const auto setting = [&](std::string_view name) { return metadata[join("tokenizer.ggml.", name)]; };
  const std::string_view model = setting("model").text("none");
  if (model == "none" || model == "no_vocab") return std::nullopt;
  if (model != "gpt2" && model != "llama")
    setting("model").refuse("Headrace has byte-level BPE (gpt2) and SentencePiece (llama)");

  const std::string_view architecture = metadata["general.architecture"].text();
  Vocabulary vocabulary = {.tokens = read_gguf_tokens(metadata), .is_byte_level = model == "gpt2"};
  bool usually_starts = true;
  if (vocabulary.is_byte_level) {
    usually_starts = set_word_cutting(setting("pre"), architecture == "gpt2" ? "gpt-2" : "", vocabulary);
    const Settings merges = setting("merges");
    if (!merges) merges.refuse("must be a list");
    for (size_t i = 0; i < merges.size(); ++i) vocabulary.merges.push_back(read_merge(merges.at(i)));
  } else {
    const Settings scores = setting("scores");
    for (size_t id = 0; id < vocabulary.tokens.size(); ++id)
      vocabulary.scores.push_back(static_cast<float>(scores.at(id).number()));
    if (setting("add_space_prefix").flag(true)) vocabulary.prefix = Vocabulary::kAlways;
    if (setting("unknown_token_id"))
      vocabulary.unknown = read_token_id(setting("unknown_token_id"), vocabulary);
    if (architecture == "phi3") strip_as_phi3(vocabulary.tokens);
  }
  if (setting("add_bos_token").flag(usually_starts) && setting("bos_token_id"))
    vocabulary.start = {read_token_id(setting("bos_token_id"), vocabulary)};
  return vocabulary;
}

}  // namespace hr::text
