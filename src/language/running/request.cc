#include "language/running/request.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/shape.h"

namespace hr::language {

static void apply_filter(const TextTools::TokenFilter& filter, std::optional<int32_t> last,
                         std::span<float> logits) {
  std::vector<uint32_t> allowed(ceil_div(std::ssize(logits), 32));
  filter(last, allowed);
  if (std::ranges::all_of(allowed, [](uint32_t word) { return word == 0; }))
    fail<InputError>("no token of the model's can go on with the schema");
  for (size_t token = 0; token < logits.size(); ++token) {
    if ((allowed[token / 32] >> (token % 32) & 1) == 0) logits[token] = -INFINITY;
  }
}

void Answerer::answer(std::span<float> logits, TokenIds& tokens, Advance& advance) {
  const auto add_piece = [&](std::string piece) {
    if (!piece.empty()) advance.pieces.push_back(std::move(piece));
  };
  if (filter) apply_filter(filter, last_token, logits);
  const int32_t token = sampler.choose(logits, tokens);
  const bool ends = std::ranges::count(stops, token) > 0;
  if (!ends) {
    last_token = token;
    tokens.push_back(token);
    advance.tokens.push_back(token);
    --tokens_left;
    if (tokenizer != nullptr) add_piece(stream.add(tokenizer->bytes_of(token)));
  }
  if (!ends && !stream.has_stopped() && tokens_left > 0) return;
  add_piece(stream.finish());
  advance.finish = ends || stream.has_stopped() ? FinishReason::kStop : FinishReason::kLength;
}

}  // namespace hr::language
