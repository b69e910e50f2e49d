// Chooses a token from its logits.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <unordered_set>
#include <vector>

#include "headrace/language_model.h"

namespace hr::language {

/// As in Transformers: the penalty, the temperature, top-k, top-p and then min-p.
class Sampler {
 public:
  /// What `given` leaves out comes from `defaults`. Throws InputError if a setting is out of range.
  Sampler(const GenerateOptions& given, const GenerateOptions& defaults);

  /// `history` is the prompt and the answer so far. It changes `logits`. Throws ModelError if they hold NaN.
  int32_t choose(std::span<float> logits, std::span<const int32_t> history);

 private:
  struct Candidate {
    /// At first it is the logit.
    float weight;
    int32_t token;
  };

  void penalise(std::span<float> logits, std::span<const int32_t> history);
  std::vector<Candidate> best_of(std::span<const float> logits, float largest) const;
  void keep_top_p(std::vector<Candidate>& candidates) const;

  double temperature_, top_p_, min_p_, penalty_;
  int64_t top_k_;
  std::mt19937_64 random_;
  /// The tokens among so many of the history.
  std::unordered_set<int32_t> seen_;
  size_t history_size_ = 0;
};

}  // namespace hr::language
