// The tokenizer.json of Hugging Face's `tokenizers`. A step that Headrace lacks is refused, since leaving it
// out would give other ids.
#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "text/vocabulary.h"

namespace hr::text {
namespace {

bool spells_a_byte(std::string_view text) {
  return text.size() == 6 && text.starts_with("<0x") && text.ends_with(">");
}

// The steps of a normaliser, a pre-tokenizer or a post-processor, which may be a sequence under `key`.
std::vector<Settings> steps_of(const Settings& part, const std::string& key) {
  if (!part) return {};
  return part["type"].text() == "Sequence" ? part[key].items() : std::vector{part};
}

class TokenizerFile {
 public:
  explicit TokenizerFile(const Settings& file) : file_(file) {}

  Vocabulary read() && {
    read_model(file_["model"]);
    for (const Settings& added : file_["added_tokens"].items())
      add_token(added, added["id"].integer(), vocabulary_);
    for (const Settings& step : steps_of(file_["normalizer"], "normalizers")) read_normaliser(step);
    for (const Settings& step : steps_of(file_["pre_tokenizer"], "pretokenizers")) read_word_cutter(step);
    for (const Settings& step : steps_of(file_["post_processor"], "processors")) read_start(step);
    if (vocabulary_.is_byte_level == marks_spaces_)
      fail<ModelError>(
          "tokenizer.json is neither byte-level BPE nor SentencePiece's BPE, which Headrace has");
    if (vocabulary_.is_byte_level) refuse_decomposed_pieces();
    return std::move(vocabulary_);
  }

 private:
  // Bytes are spelt as accented letters, so taking the accents apart leaves most bytes without a token.
  void refuse_decomposed_pieces() const {
    const Settings pieces = file_["model"]["vocab"];
    if (pieces["G\u0307"] && !pieces["\u0120"])
      fail<ModelError>(
          "tokenizer.json has been saved with its accents decomposed (NFD); use the original file");
  }

  void read_model(const Settings& model) {
    if (model["type"].text("BPE") != "BPE") model["type"].refuse("Headrace has only BPE");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model[key].text("").empty()) model[key].refuse("Headrace supports only an empty one");
    }
    if (model["dropout"].number(0) != 0) model["dropout"].refuse("Headrace supports only 0");
    const bool has_bytes = model["byte_fallback"].flag(false);
    const Settings pieces = model["vocab"];
    for (const auto& [text, number] : pieces.object().items()) {
      if (!number.is_number_unsigned() || number >= kMaxTokens) pieces[text].refuse("must be a token's id");
      const size_t id = number;
      if (id >= vocabulary_.tokens.size()) vocabulary_.tokens.resize(id + 1);
      vocabulary_.tokens[id] = {text, has_bytes && spells_a_byte(text) ? Token::kByte : Token::kPiece};
    }
    const Settings merges = model["merges"];
    for (size_t i = 0; i < merges.size(); ++i) vocabulary_.merges.push_back(read_merge(merges.at(i)));
    check_merges();
    if (model["unk_token"])
      vocabulary_.unknown = read_token_id(pieces[std::string(model["unk_token"].text())], vocabulary_);
    vocabulary_.joins_unknowns = model["fuse_unk"].flag(false);
    vocabulary_.takes_whole_words = model["ignore_merges"].flag(false);
  }

  void check_merges() const {
    std::unordered_set<std::string_view> pieces(vocabulary_.tokens.size());
    for (const Token& token : vocabulary_.tokens) pieces.insert(token.text);
    for (const auto& [left, right] : vocabulary_.merges) {
      if (pieces.contains(left) && pieces.contains(right)) continue;
      fail<ModelError>("tokenizer.json merges ", quote(left), " and ", quote(right),
                       ", but its vocab lacks one of them; use the original file");
    }
  }

  void read_normaliser(const Settings& step) {
    const std::string_view type = step["type"].text();
    if (type == "NFC") {
      vocabulary_.composes = true;
    } else if (type == "Prepend" && step["prepend"].text() == kSpaceMark) {
      vocabulary_.prefix = Vocabulary::kAlways;
    } else if (type == "Replace" && step["pattern"]["String"].text("") == " " &&
               step["content"].text() == kSpaceMark) {
      marks_spaces_ = true;
    } else {
      step["type"].refuse("the only normalisers that Headrace has are NFC and those that mark spaces");
    }
  }

  void read_word_cutter(const Settings& step) {
    const std::string_view type = step["type"].text();
    if (vocabulary_.is_byte_level) step["type"].refuse("Headrace supports nothing after ByteLevel");
    if (type == "ByteLevel") {
      read_byte_level(step);
    } else if (type == "Metaspace") {
      read_metaspace(step);
    } else if (type == "Split") {
      read_split(step);
    } else if (type == "Digits") {
      vocabulary_.patterns.emplace_back(step["individual_digits"].flag(false) ? R"(\p{N})" : R"(\p{N}+)");
    } else {
      step["type"].refuse(
          "the only pre-tokenizers that Headrace has are ByteLevel, Metaspace, Split and Digits");
    }
  }

  void read_byte_level(const Settings& step) {
    vocabulary_.is_byte_level = true;
    if (step["add_prefix_space"].flag(true)) {
      if (!vocabulary_.patterns.empty())
        step["add_prefix_space"].refuse("Headrace supports that only in a first step");
      vocabulary_.prefix = Vocabulary::kUnlessThere;
    }
    if (step["use_regex"].flag(true)) vocabulary_.patterns.emplace_back(kGpt2Pattern);
  }

  void read_metaspace(const Settings& step) {
    if (step["replacement"].text() != kSpaceMark) step["replacement"].refuse(join("must be ", kSpaceMark));
    if (!vocabulary_.patterns.empty()) step["type"].refuse("Headrace supports that only as a first step");
    marks_spaces_ = true;
    const std::string_view scheme = step["prepend_scheme"].text("always");
    if (scheme != "never" && step["add_prefix_space"].flag(true) && vocabulary_.prefix == Vocabulary::kNever)
      vocabulary_.prefix = scheme == "first" ? Vocabulary::kFirstUnlessThere : Vocabulary::kUnlessThere;
    if (step["split"].flag(true)) vocabulary_.patterns.push_back(join(kSpaceMark, "[^", kSpaceMark, "]*"));
  }

  void read_split(const Settings& step) {
    // Gemma's file cuts at spaces when there are none left.
    if (marks_spaces_ && step["pattern"]["String"].text("") == " ") return;
    const std::string_view behaviour = step["behavior"].text();
    // The patterns that keep only their matches cover every text.
    const bool keeps_matches = behaviour == "Removed" && step["invert"].flag(false);
    if (behaviour != "Isolated" && !keeps_matches) step["behavior"].refuse("Headrace supports only Isolated");
    vocabulary_.patterns.emplace_back(step["pattern"]["Regex"].text());
  }

  void read_start(const Settings& step) {
    if (step["type"].text() != "TemplateProcessing") return;
    for (const Settings& part : step["single"].items()) {
      if (part["Sequence"]) return;
      const std::string name(part["SpecialToken"]["id"].text());
      for (const Settings& id : step["special_tokens"][name]["ids"].items())
        vocabulary_.start.push_back(read_token_id(id, vocabulary_));
    }
  }

  const Settings& file_;
  Vocabulary vocabulary_;
  bool marks_spaces_ = false;
};

}  // namespace

Vocabulary read_tokenizer_json(const Settings& file) { return TokenizerFile(file).read(); }

}  // namespace hr::text
