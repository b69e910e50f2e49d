// One caller's job, from its prompt to what it has been given so far.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/language_model.h"
#include "language/running/sampler.h"
#include "text/text_stream.h"
#include "text/tokenizer.h"

namespace hr::language {

/// What a step has added to a request.
struct Advance {
  TokenIds tokens;
  std::vector<std::string> pieces;
  std::optional<FinishReason> finish;
  std::exception_ptr error;
};

/// Decides an answer's next token, and when it ends.
struct Answerer {
  /// Chooses a token, and adds it to `tokens` unless it ends the answer. It changes `logits`.
  void answer(std::span<float> logits, TokenIds& tokens, Advance& advance);

  Sampler sampler;
  text::TextStream stream;
  /// May be null.
  const text::Tokenizer* tokenizer;
  TokenIds stops;
  int64_t tokens_left;
  TextTools::TokenFilter filter = {};
  std::optional<int32_t> last_token = {};
};

struct Request {
  const int64_t prompt_size;

  // Only the thread that runs a step touches these.

  /// The prompt, and then the answer.
  TokenIds tokens;
  /// Without one, the logits of all the tokens are wanted.
  std::optional<Answerer> answerer;
  Tensor logits = {};

  /// It has finished, failed or been cancelled. It is set under the scheduler's lock, which guards the rest.
  std::atomic<bool> is_over = false;
  TokenIds answer = {};
  std::string text = {};
  std::deque<std::string> unread_pieces = {};
  FinishReason finish = FinishReason::kStop;
  std::exception_ptr error = {};
};

}  // namespace hr::language
