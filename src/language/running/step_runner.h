// Runs a decoder's graph on the rows of one step.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "headrace/language_model.h"
#include "language/running/kv_cache.h"

namespace hr::language {

/// The most sequences in a step.
inline constexpr int64_t kMaxSequences = 64;

class StepRunner {
 public:
  /// It compiles a first plan, which packs the weights.
  StepRunner(Model model, const Tensor& cache, int64_t context_pages);

  int64_t vocabulary_size() const { return vocabulary_size_; }
  const Model& model() const { return model_; }

  /// Starts a new step.
  void clear();
  int64_t rows() const { return std::ssize(tokens_); }
  /// Adds `tokens` at the end of `sequence`, which must have pages for them. The logits of the last `wanted`
  /// will be made, and it gives the number of the first of those.
  int64_t add(const Sequence& sequence, std::span<const int32_t> tokens, int64_t wanted);
  void run();
  std::span<float> logits(int64_t number) {
    return std::span(logits_).subspan(number * vocabulary_size_, vocabulary_size_);
  }

 private:
  std::vector<Tensor> padded_inputs();

  Model model_;
  Tensor cache_, page_table_;
  int64_t vocabulary_size_ = 0;
  int32_t sequences_ = 0;
  std::vector<int32_t> tokens_, places_, wanted_, is_long_;
  std::vector<float> logits_;
};

}  // namespace hr::language
