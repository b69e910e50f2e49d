#include "quantise/measure/distance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/shape.h"

namespace hr::quantise {

double mean_of(const std::vector<double>& values) {
  return values.empty() ? 0 : std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

std::vector<double> relative_squares(std::vector<double> errors, const std::vector<double>& sizes) {
  std::vector<double> finite_sizes = {0};
  std::ranges::copy_if(sizes, std::back_inserter(finite_sizes),
                       [](double size) { return std::isfinite(size); });
  const auto median = finite_sizes.begin() + std::ssize(finite_sizes) / 2;
  std::ranges::nth_element(finite_sizes, median);
  for (size_t i = 0; i < errors.size(); ++i) {
    if (errors[i] == 0) continue;
    const double relative = errors[i] / std::max(sizes[i], *median);
    errors[i] = relative < 1 ? relative : 1;
  }
  return errors;
}

void Distance::add(const Tensor& actual, const Tensor& expected) {
  Sums& sums = batches_.emplace_back();
  if (actual.shape() != expected.shape()) {
    sums.errors = INFINITY;
    return;
  }
  // Models mark what cannot be chosen by an infinity, or by a number that is nearly one.
  constexpr float kMarker = 1e30F;
  const std::span<const float> actual_values = actual.values<float>();
  const std::span<const float> expected_values = expected.values<float>();
  for (size_t i = 0; i < actual_values.size(); ++i) {
    const double value = expected_values[i];
    const double error = actual_values[i] - value;
    if (!(std::abs(value) < kMarker)) {
      if (std::abs(actual_values[i]) < kMarker) sums.errors = INFINITY;
      continue;
    }
    sums.count += 1;
    sums.values += value;
    sums.squares += value * value;
    sums.errors += error * error;
  }
}

std::vector<double> Distance::relative_squares() const {
  std::vector<double> means;
  for (const Sums& sums : batches_) means.push_back(sums.count > 0 ? sums.values / sums.count : 0);
  // The median of the batches' means, which a faulty sample does not move. One batch gives no offset.
  const auto median = means.begin() + std::ssize(means) / 2;
  std::ranges::nth_element(means, median);
  const double offset = means.size() > 2 ? *median : 0;
  std::vector<double> errors;
  std::vector<double> sizes;
  for (const Sums& sums : batches_) {
    errors.push_back(sums.errors);
    sizes.push_back(std::max(sums.squares - 2 * offset * sums.values + sums.count * offset * offset, 0.0));
  }
  return quantise::relative_squares(std::move(errors), sizes);
}

std::vector<int64_t> Scoring::top_classes(const Tensor& scores) const {
  std::vector<int64_t> chosen;
  if (scores.size() == 0) return chosen;
  const Shape& shape = scores.shape();
  const int64_t classes = axis < std::ssize(shape) ? shape[axis] : 1;
  const int64_t stride = axis < std::ssize(shape) ? product(shape, axis + 1, std::ssize(shape)) : 1;
  const std::span<const float> values = scores.values<float>();
  for (int64_t row = 0; row < scores.size() / classes; ++row) {
    const float* first = &values[row / stride * stride * classes + row % stride];
    int64_t best = 0;
    float best_score = *first;
    for (int64_t i = 1; i < classes; ++i) {
      if (!(first[i * stride] > best_score)) continue;
      best = i;
      best_score = first[i * stride];
    }
    chosen.push_back(classes == 1 && *first > threshold ? 1 : best);
  }
  return chosen;
}

}  // namespace hr::quantise
