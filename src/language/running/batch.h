// Continuous batching: each step takes a token of every answer under way, and a share of the waiting prompts.
#pragma once

#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "language/running/kv_cache.h"
#include "language/running/request.h"
#include "language/running/step_runner.h"

namespace hr::language {

struct StepOutcome {
  std::vector<std::pair<std::shared_ptr<Request>, Advance>> advances;
  /// An Interruption that came after the model had run. It is thrown once the advances are delivered.
  std::exception_ptr interruption;
};

/// One thread at a time may use it.
class Batch {
 public:
  /// A sequence of more than `short_length` tokens is long, unless that is 0.
  Batch(Model model, KvCache cache, int64_t context_pages, int64_t short_length);

  int64_t vocabulary_size() const { return runner_.vocabulary_size(); }
  LanguageModelStats stats() const;

  void add(std::shared_ptr<Request> request) { members_.push_back({.request = std::move(request)}); }
  /// If it throws, no request has lost anything, and it can be called again.
  StepOutcome step();

 private:
  struct Member {
    std::shared_ptr<Request> request;
    Sequence sequence = {};
    /// It lost its pages to an older request, and waits until one has ended.
    bool is_suspended = false;
    bool was_guessed_right = false;

    int64_t pending() const { return std::ssize(request->tokens) - std::ssize(sequence.tokens); }
  };
  using Members = std::list<Member>;

  /// A member's rows in a step.
  struct Share {
    Member* member;
    TokenIds tokens;
    /// How many of those are guesses.
    int64_t guesses, first_logits;
  };

  void remove_finished();
  void start_sequence(Member& member);
  TokenIds guess(const Member& member, int64_t most) const;
  bool find_pages(Members::iterator member, int64_t length);
  std::vector<Share> plan();
  void keep_logits(const Share& share, Advance& advance);
  void answer(const Share& share, Advance& advance);

  KvCache cache_;
  StepRunner runner_;
  int64_t short_length_;
  /// The oldest first.
  Members members_;
  LanguageModelStats counts_;
};

}  // namespace hr::language
