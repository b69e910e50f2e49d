#include "language/running/sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <string_view>

#include "base/fail.h"

namespace hr::language {

static double within(std::string_view name, double value, bool is_valid, std::string_view range) {
  if (!is_valid || !std::isfinite(value)) fail<InputError>(name, " is ", value, ", but must be ", range);
  return value;
}

Sampler::Sampler(const GenerateOptions& given, const GenerateOptions& defaults)
    : random_(given.seed ? *given.seed : std::random_device()()) {
  // A model with no settings is greedy, unless the caller gives one that only sampling can use.
  const auto asks_for_chance = [](const GenerateOptions& options) {
    return options.seed || options.top_k || options.top_p || options.min_p;
  };
  const double usual_temperature = asks_for_chance(given) || asks_for_chance(defaults) ? 1 : 0;
  const double temperature = given.temperature.value_or(defaults.temperature.value_or(usual_temperature));
  const double top_p = given.top_p.value_or(defaults.top_p.value_or(1));
  const double min_p = given.min_p.value_or(defaults.min_p.value_or(0));
  const double penalty = given.repeat_penalty.value_or(defaults.repeat_penalty.value_or(1));
  temperature_ = within("temperature", temperature, temperature >= 0, "0 or more");
  top_p_ = within("top_p", top_p, top_p > 0 && top_p <= 1, "above 0, and at most 1");
  min_p_ = within("min_p", min_p, min_p >= 0 && min_p <= 1, "from 0 to 1");
  penalty_ = within("repeat_penalty", penalty, penalty >= 1e-3 && penalty <= 1e3, "from 0.001 to 1000");
  top_k_ = given.top_k.value_or(defaults.top_k.value_or(0));
  if (top_k_ < 0) fail<InputError>("top_k is ", top_k_, ", but must be 0 or more");
}

void Sampler::penalise(std::span<float> logits, std::span<const int32_t> history) {
  seen_.insert(history.begin() + static_cast<int64_t>(history_size_), history.end());
  history_size_ = history.size();
  const auto penalty = static_cast<float>(penalty_);
  for (const int32_t token : seen_)
    logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
}

static constexpr auto is_likelier = [](const auto& a, const auto& b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
};

// Those that top-k leaves, with weights of which the largest is 1.
std::vector<Sampler::Candidate> Sampler::best_of(std::span<const float> logits, float largest) const {
  // No vocabulary is large enough for such weights to add up to anything.
  constexpr double kNegligible = 36;
  std::vector<Candidate> candidates;
  const auto keep_top_k = [&] {
    std::ranges::nth_element(candidates, candidates.begin() + top_k_ - 1, is_likelier);
    candidates.resize(top_k_);
  };
  auto least = static_cast<float>(std::max<double>(largest - kNegligible * temperature_, -FLT_MAX));
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < least) continue;
    candidates.push_back({logits[token], token});
    if (top_k_ == 0 || std::ssize(candidates) / 2 < top_k_) continue;
    keep_top_k();
    least = candidates.back().weight;
  }
  if (top_k_ > 0 && std::ssize(candidates) > top_k_) keep_top_k();
  if (top_k_ > 0) std::ranges::sort(candidates, is_likelier);
  for (Candidate& candidate : candidates)
    candidate.weight = std::exp(static_cast<float>((candidate.weight - largest) / temperature_));
  return candidates;
}

static double total_weight(const auto& candidates) {
  double total = 0;
  for (const auto& candidate : candidates) total += candidate.weight;
  return total;
}

void Sampler::keep_top_p(std::vector<Candidate>& candidates) const {
  const double total = total_weight(candidates);
  // Those below this are together less than what is cut off, so they need no sorting.
  const double least = total * (1 - top_p_) / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](Candidate candidate) { return candidate.weight < least; });
  std::ranges::sort(candidates, is_likelier);
  size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && sum < top_p_ * total; ++kept)
    sum += candidates[kept].weight;
  candidates.resize(kept);
}

int32_t Sampler::choose(std::span<float> logits, std::span<const int32_t> history) {
  if (penalty_ != 1) penalise(logits, history);
  int32_t best = 0;
  float largest = -INFINITY;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= largest) [[likely]]
      continue;
    best = token;
    largest = logits[token];
    if (!std::isfinite(largest)) break;
  }
  if (!std::isfinite(largest))
    fail<ModelError>("the model's logits are not finite, so its weights are damaged");
  if (temperature_ == 0) return best;

  std::vector<Candidate> candidates = best_of(logits, largest);
  if (top_p_ < 1) keep_top_p(candidates);
  std::erase_if(candidates, [&](Candidate candidate) { return candidate.weight < min_p_; });
  // The standard's distributions differ between libraries.
  double remaining = std::ldexp(static_cast<double>(random_() >> 11), -53) * total_weight(candidates);
  for (const Candidate candidate : candidates) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return best;
}

}  // namespace hr::language
