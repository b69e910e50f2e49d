// SentencePiece's own file, which is a protocol buffer.
#include <protozero/pbf_reader.hpp>

#include <cmath>

#include "base/fail.h"
#include "text/vocabulary.h"

namespace hr::text {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

constexpr uint32_t number_field(uint32_t tag) { return protozero::tag_and_type(tag, pbf_wire_type::varint); }
constexpr uint32_t float_field(uint32_t tag) { return protozero::tag_and_type(tag, pbf_wire_type::fixed32); }
constexpr uint32_t bytes_field(uint32_t tag) {
  return protozero::tag_and_type(tag, pbf_wire_type::length_delimited);
}

void read_piece(pbf_reader piece, Vocabulary& vocabulary) {
  constexpr int32_t kUnknownType = 2;
  Token token = {.kind = Token::kPiece};
  float score = 0;
  while (piece.next()) {
    if (piece.tag_and_type() == bytes_field(1)) {
      token.text = piece.get_string();
    } else if (piece.tag_and_type() == float_field(2)) {
      score = piece.get_float();
    } else if (piece.tag_and_type() == number_field(3)) {
      const int32_t type = piece.get_enum();
      token.kind = kind_of_piece_type(type);
      if (type == kUnknownType) vocabulary.unknown = static_cast<TokenId>(vocabulary.tokens.size());
    } else {
      piece.skip();
    }
  }
  if (!std::isfinite(score) || vocabulary.tokens.size() == kMaxTokens)
    fail<ModelError>("tokenizer.model is damaged");
  vocabulary.tokens.push_back(std::move(token));
  vocabulary.scores.push_back(score);
}

bool is_trained_as_bpe(pbf_reader trainer) {
  constexpr int32_t kBpe = 2;
  return trainer.next(3, pbf_wire_type::varint) && trainer.get_enum() == kBpe;
}

// Says whether it leaves the text as it is, apart from marking its spaces.
bool read_normalisation(pbf_reader normaliser, Vocabulary& vocabulary) {
  bool has_rules = false;
  bool removes_spaces = true;
  while (normaliser.next()) {
    if (normaliser.tag_and_type() == bytes_field(2)) {
      has_rules = !normaliser.get_view().empty();
    } else if (normaliser.tag_and_type() == number_field(3)) {
      vocabulary.prefix = normaliser.get_uint64() != 0 ? Vocabulary::kAlways : Vocabulary::kNever;
    } else if (normaliser.tag_and_type() == number_field(4)) {
      removes_spaces = normaliser.get_uint64() != 0;
    } else {
      normaliser.skip();
    }
  }
  return !has_rules && !removes_spaces;
}

}  // namespace

Vocabulary read_sentencepiece(std::string_view bytes) {
  Vocabulary vocabulary = {.prefix = Vocabulary::kAlways};
  bool is_bpe = false;
  bool keeps_text = false;
  try {
    for (pbf_reader model(bytes.data(), bytes.size()); model.next();) {
      switch (model.tag_and_type()) {
        case bytes_field(1): read_piece(model.get_message(), vocabulary); break;
        case bytes_field(2): is_bpe = is_trained_as_bpe(model.get_message()); break;
        case bytes_field(3): keeps_text = read_normalisation(model.get_message(), vocabulary); break;
        default: model.skip();
      }
    }
  } catch (const protozero::exception&) {
    fail<ModelError>("tokenizer.model is damaged, or is not SentencePiece's");
  }
  if (!is_bpe || !keeps_text)
    fail<ModelError>(
        "tokenizer.model is cut off, is not BPE, or normalises its text, which Headrace does not do");
  return vocabulary;
}

}  // namespace hr::text
