#include "train/loss_counts.h"

#include <algorithm>

#include "train/step/losses.h"

namespace hr::train {

LossCounts LossCounts::of(const Dataset& data, const std::vector<Target>& targets, size_t output_count) {
  LossCounts counts;
  counts.samples = data.targets[0].shape()[0];
  counts.outputs.resize(output_count);
  for (size_t i = 0; i < targets.size(); ++i) {
    const bool has_labels = targets[i].kind == Target::kLabels;
    const int64_t terms = has_labels ? data.targets[i].size() : counts.samples;
    const int64_t ignored =
        has_labels ? std::ranges::count(data.targets[i].values<int64_t>(), kIgnoredLabel) : 0;
    counts.outputs[targets[i].output] = {terms, terms - ignored, targets[i].kind == Target::kBinary};
  }
  return counts;
}

void LossCounts::add(const LossCounts& other) {
  samples += other.samples;
  outputs.resize(std::max(outputs.size(), other.outputs.size()));
  for (size_t i = 0; i < other.outputs.size(); ++i) {
    outputs[i].terms += other.outputs[i].terms;
    outputs[i].valid_terms += other.outputs[i].valid_terms;
    outputs[i].is_binary = outputs[i].is_binary && other.outputs[i].is_binary;
  }
}

double LossCounts::terms() const {
  int64_t sum = 0;
  for (const Output& output : outputs) sum += output.terms;
  return static_cast<double>(sum);
}

double LossCounts::valid_terms() const {
  int64_t sum = 0;
  for (const Output& output : outputs) sum += output.valid_terms;
  return static_cast<double>(sum);
}

std::vector<double> LossCounts::shares_of(const LossCounts& whole, const std::vector<Target>& targets) const {
  std::vector<double> shares;
  for (const Target& target : targets) {
    const int64_t all = std::max<int64_t>(whole.outputs[target.output].valid_terms, 1);
    shares.push_back(static_cast<double>(outputs[target.output].valid_terms) / static_cast<double>(all));
  }
  return shares;
}

}  // namespace hr::train
