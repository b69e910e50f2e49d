// A model's tokens, as the library that follows a schema needs them.
#pragma once

#include <cstdint>

#include "headrace/language_model.h"
#include "text/tokenizer.h"

namespace hr::language {

/// `tokenizer` must outlive the result. Throws InputError if no token can end an answer.
TextTools::Tokens tokens_for_schemas(const text::Tokenizer& tokenizer, int64_t vocabulary_size,
                                     TokenIds stops);

}  // namespace hr::language
