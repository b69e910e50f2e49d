#include "train/tally.h"

#include <algorithm>

namespace hr::train {

Tally Tally::of(const Dataset& data, const std::vector<Target>& targets, size_t output_count) {
  Tally tally;
  tally.samples = data.targets[0].shape()[0];
  tally.outputs.resize(output_count);
  for (size_t i = 0; i < targets.size(); ++i) {
    const bool has_labels = targets[i].kind == Target::kLabels;
    const int64_t terms = has_labels ? data.targets[i].size() : tally.samples;
    const int64_t ignored =
        has_labels ? std::ranges::count(data.targets[i].values<int64_t>(), kIgnoredLabel) : 0;
    tally.outputs[targets[i].output] = {terms, terms - ignored, targets[i].kind == Target::kBinary};
  }
  return tally;
}

void Tally::add(const Tally& other) {
  samples += other.samples;
  outputs.resize(std::max(outputs.size(), other.outputs.size()));
  for (size_t i = 0; i < other.outputs.size(); ++i) {
    outputs[i].terms += other.outputs[i].terms;
    outputs[i].counted += other.outputs[i].counted;
    outputs[i].is_binary = outputs[i].is_binary && other.outputs[i].is_binary;
  }
}

double Tally::terms() const {
  int64_t sum = 0;
  for (const Output& output : outputs) sum += output.terms;
  return static_cast<double>(sum);
}

double Tally::counted() const {
  int64_t sum = 0;
  for (const Output& output : outputs) sum += output.counted;
  return static_cast<double>(sum);
}

std::vector<double> Tally::shares_of(const Tally& whole, const std::vector<Target>& targets) const {
  std::vector<double> shares;
  for (const Target& target : targets) {
    const int64_t all = std::max<int64_t>(whole.outputs[target.output].counted, 1);
    shares.push_back(static_cast<double>(outputs[target.output].counted) / static_cast<double>(all));
  }
  return shares;
}

}  // namespace hr::train
