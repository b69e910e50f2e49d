// From what a caller gives to the ids that a model reads.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "headrace/language_model.h"
#include "language/models/model_files.h"
#include "text/tokenizer.h"

namespace hr::language {

/// All of it throws InputError if what it is given is wrong, or needs a part that the model lacks.
struct Prompts {
  const text::Tokenizer& needed_tokenizer() const;
  void check_ids(std::span<const int32_t> ids) const;
  /// They leave room for at least one more token.
  TokenIds ids_of(const Prompt& prompt) const;

  /// May be null.
  std::unique_ptr<const text::Tokenizer> tokenizer;
  ChatTemplate chat;
  decltype(TextTools::render_template) render_template;
  int64_t context, vocabulary_size;

 private:
  [[noreturn]] void refuse_length(const std::string& tokens) const;
  void check_bytes(size_t bytes) const;
  TokenIds ids_of_text(const std::string& text) const;
  TokenIds ids_of_chat(const std::vector<ChatMessage>& messages) const;
};

}  // namespace hr::language
