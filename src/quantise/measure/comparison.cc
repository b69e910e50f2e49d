#include "quantise/measure/comparison.h"

#include <algorithm>

#include "base/element.h"

namespace hr::quantise {

static Tensor as_floats(const Tensor& tensor) {
  return tensor.dtype() == DType::kFloat32 ? tensor : convert(tensor, DType::kFloat32);
}

Comparison::Comparison(size_t compared, const Meaning& meaning) : meaning_(meaning), values_(compared) {
  for (int64_t column = 0; column < meaning.target_columns; ++column)
    columns_.emplace_back(column, meaning.target_columns);
}

void Comparison::add(std::span<const Tensor> actual, std::span<const Tensor> expected) {
  for (size_t i = 0; i < values_.size(); ++i) values_[i].add(as_floats(actual[i]), as_floats(expected[i]));
  const Tensor actual_floats = as_floats(actual[meaning_.value]);
  const Tensor expected_floats = as_floats(expected[meaning_.value]);
  for (Distance& column : columns_) column.add(actual_floats, expected_floats);
  if (!meaning_.scoring) return;
  const std::vector<int64_t> right = meaning_.scoring->top_classes(expected_floats);
  const std::vector<int64_t> chosen = meaning_.scoring->top_classes(actual_floats);
  for (size_t i = 0; i < right.size(); ++i) {
    ClassCounts& counts = classes_[right[i]];
    ++counts.chosen;
    counts.kept += chosen.size() == right.size() && chosen[i] == right[i] ? 1 : 0;
  }
}

bool Comparison::has_one_class() const {
  constexpr int64_t kTellingCount = 16;
  return classes_.size() == 1 && classes_.begin()->second.chosen >= kTellingCount;
}

void Comparison::add_classes(Verdict& verdict) const {
  // Among many classes, chance loses some.
  constexpr size_t kFewClasses = 32;
  constexpr int64_t kChosenOften = 5;
  int64_t kept = 0;
  for (const auto& [number, counts] : classes_) {
    verdict.compared_classes += counts.chosen;
    kept += counts.kept;
    const bool is_lost = counts.chosen >= kChosenOften && counts.kept <= counts.chosen / kChosenOften;
    verdict.loses_a_class |= is_lost && classes_.size() <= kFewClasses;
  }
  verdict.agreement = static_cast<double>(kept) / static_cast<double>(verdict.compared_classes);
}

Verdict Comparison::verdict(bool as_targets) const {
  Verdict verdict;
  const auto add_distance = [&](const Distance& distance) {
    const Distance::Summary summary = distance.summary();
    verdict.error = std::max(verdict.error, summary.error);
    verdict.agreement = std::min(verdict.agreement, 1 - summary.squared_error);
    verdict.far_off_batches = std::max(verdict.far_off_batches, summary.far_off_batches);
  };
  std::ranges::for_each(values_, add_distance);
  if (as_targets) std::ranges::for_each(columns_, add_distance);
  if (!as_targets && !classes_.empty()) add_classes(verdict);
  return verdict;
}

}  // namespace hr::quantise
