#include "language/running/batch.h"

#include <algorithm>

#include "base/fail.h"
#include "headrace/interrupt.h"

namespace hr::language {

// Products reach their full speed well before this many rows, and answers under way wait for each step.
static constexpr int64_t kMaxStepRows = 256;
// A row of logits can take a megabyte.
static constexpr int64_t kMaxScoredRows = 64;
// Up to here a step is bound by reading the weights, so more rows cost little.
static constexpr int64_t kCheapRows = 8;

Batch::Batch(Model model, KvCache cache, int64_t context_pages, int64_t short_length)
    : cache_(std::move(cache)),
      runner_(std::move(model), cache_.tensor(), context_pages),
      short_length_(short_length) {}

LanguageModelStats Batch::stats() const {
  LanguageModelStats stats = counts_;
  static_cast<ModelStats&>(stats) = runner_.model().stats();
  stats.cache_bytes = cache_.taken_bytes();
  stats.max_cache_bytes = cache_.tensor().byte_size();
  return stats;
}

void Batch::remove_finished() {
  const auto removed = members_.remove_if([&](Member& member) {
    if (!member.request->is_over) return false;
    cache_.retire(member.sequence);
    return true;
  });
  if (removed == 0) return;
  for (Member& member : members_) member.is_suspended = false;
}

// Also starts it again if it has just become long, since all its keys then change.
void Batch::start_sequence(Member& member) {
  const Request& request = *member.request;
  const bool is_long = short_length_ > 0 && std::ssize(request.tokens) > short_length_;
  if (member.sequence.is_long != is_long) cache_.retire(member.sequence);
  member.sequence.is_long = is_long;
  if (!member.sequence.tokens.empty() || !request.answerer) return;
  std::vector<const Sequence*> running;
  for (const Member& other : members_) running.push_back(&other.sequence);
  // The last token is run again for its logits.
  cache_.adopt_start(member.sequence, std::span(request.tokens).first(request.tokens.size() - 1), running);
  counts_.reused_tokens += std::ssize(member.sequence.tokens);
}

// Prompt lookup: if the last few tokens came before, what followed them then may follow again.
TokenIds Batch::guess(const Member& member, int64_t most) const {
  constexpr int64_t kMatchedTokens = 3;
  const TokenIds& tokens = member.request->tokens;
  const int64_t size = std::ssize(tokens);
  most = std::min(
      {most, member.was_guessed_right ? kCheapRows - 1 : 3, member.request->answerer->tokens_left - 1});
  if (short_length_ >= size) most = std::min(most, short_length_ - size);
  if (most <= 0 || size <= kMatchedTokens) return {};
  const auto found =
      std::search(tokens.rbegin() + 1, tokens.rend(), tokens.rbegin(), tokens.rbegin() + kMatchedTokens);
  if (found == tokens.rend()) return {};
  const int64_t period = found - tokens.rbegin();
  TokenIds guesses;
  for (int64_t i = 0; i < most; ++i) guesses.push_back(tokens[size - period + i % period]);
  return guesses;
}

// If the cache is full, the youngest requests give up their pages. They lose only time.
bool Batch::find_pages(Members::iterator member, int64_t length) {
  for (auto youngest = std::prev(members_.end()); !cache_.extend(member->sequence, length); --youngest) {
    if (youngest == member) return false;
    youngest->is_suspended |= !youngest->sequence.pages.empty();
    cache_.retire(youngest->sequence);
  }
  return true;
}

std::vector<Batch::Share> Batch::plan() {
  const auto is_answering = [](const Member& member) { return member.pending() == 1; };
  const int64_t answering = std::min<int64_t>(std::ranges::count_if(members_, is_answering), kMaxSequences);
  int64_t prompt_rows = kMaxStepRows - answering;
  int64_t guessed_rows = answering == std::ssize(members_) ? kCheapRows - answering : 0;
  std::vector<Share> shares;
  runner_.clear();
  for (auto member = members_.begin(); member != members_.end() && std::ssize(shares) < kMaxSequences;
       ++member) {
    if (member->is_suspended) break;
    if (prompt_rows <= 0 && !is_answering(*member)) continue;
    start_sequence(*member);
    const Request& request = *member->request;
    const int64_t most_rows = request.answerer ? prompt_rows : std::min(prompt_rows, kMaxScoredRows);
    const int64_t count = std::min(member->pending(), std::max<int64_t>(most_rows, 1));
    const auto first = request.tokens.end() - member->pending();
    const bool is_at_end = count == member->pending();
    const TokenIds guesses = request.answerer && is_at_end ? guess(*member, guessed_rows) : TokenIds();
    Share share = {
        .member = &*member, .tokens = TokenIds(first, first + count), .guesses = std::ssize(guesses)};
    share.tokens.insert(share.tokens.end(), guesses.begin(), guesses.end());
    if (!find_pages(member, std::ssize(member->sequence.tokens) + std::ssize(share.tokens))) break;

    int64_t wanted = is_at_end ? 1 + share.guesses : 0;
    if (!request.answerer) wanted = count;
    share.first_logits = runner_.add(member->sequence, share.tokens, wanted);
    if (!is_answering(*member)) prompt_rows -= count;
    guessed_rows -= share.guesses;
    shares.push_back(std::move(share));
  }
  return shares;
}

void Batch::keep_logits(const Share& share, Advance& advance) {
  Member& member = *share.member;
  const std::span<float> all = member.request->logits.mutable_values<float>();
  for (int64_t i = 0; i < std::ssize(share.tokens); ++i) {
    const int64_t position = std::ssize(member.sequence.tokens);
    std::ranges::copy(runner_.logits(share.first_logits + i), all.begin() + position * vocabulary_size());
    member.sequence.tokens.push_back(share.tokens[i]);
  }
  if (member.pending() == 0) advance.finish = FinishReason::kStop;
}

// Each token is chosen as it would be alone. A guess only decides whether the next row's logits are of use.
void Batch::answer(const Share& share, Advance& advance) {
  Member& member = *share.member;
  Request& request = *member.request;
  const auto guesses = share.tokens.end() - share.guesses;
  member.sequence.tokens.insert(member.sequence.tokens.end(), share.tokens.begin(), guesses);
  if (member.pending() > 0) return;
  for (int64_t i = 0;; ++i) {
    request.answerer->answer(runner_.logits(share.first_logits + i), request.tokens, advance);
    member.was_guessed_right = i > 0 && i == share.guesses;
    if (advance.finish || i == share.guesses || request.tokens.back() != guesses[i]) return;
    member.sequence.tokens.push_back(guesses[i]);
    ++counts_.guessed_tokens;
  }
}

StepOutcome Batch::step() {
  remove_finished();
  if (members_.empty()) return {};
  const std::vector<Share> shares = plan();
  HR_ASSERT(!shares.empty());
  runner_.run();
  ++counts_.steps;

  StepOutcome outcome;
  for (const Share& share : shares) {
    Advance advance;
    try {
      if (share.member->request->answerer) {
        answer(share, advance);
      } else {
        keep_logits(share, advance);
      }
    } catch (const Interruption&) {
      outcome.interruption = std::current_exception();
      advance.error =
          std::make_exception_ptr(Error("the answer was interrupted while its schema was checked"));
    } catch (const std::exception&) {
      advance.error = std::current_exception();
    }
    counts_.generated_tokens += std::ssize(advance.tokens);
    outcome.advances.emplace_back(share.member->request, std::move(advance));
  }
  return outcome;
}

}  // namespace hr::language
