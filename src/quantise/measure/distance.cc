#include "quantise/measure/distance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/shape.h"
#include "quantise/values.h"

namespace hr::quantise {

double mean_of(const std::vector<double>& values) {
  return values.empty() ? 0 : std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

std::vector<double> relative_squares(std::vector<double> errors, const std::vector<double>& sizes) {
  std::vector<double> finite_sizes = {0};
  std::ranges::copy_if(sizes, std::back_inserter(finite_sizes),
                       [](double size) { return std::isfinite(size); });
  const double median = nth_least(finite_sizes, finite_sizes.size() / 2);
  for (size_t i = 0; i < errors.size(); ++i) {
    if (errors[i] == 0) continue;
    const double relative = errors[i] / std::max(sizes[i], median);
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
  for (size_t i = column_; i < actual_values.size(); i += columns_) {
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

// The median of the batches' means, which a faulty sample does not move. So few batches give none.
double Distance::offset() const {
  if (batches_.size() <= 2) return 0;
  std::vector<double> means;
  for (const Sums& sums : batches_) means.push_back(sums.count > 0 ? sums.values / sums.count : 0);
  return nth_least(means, means.size() / 2);
}

// The sum of the errors over that of the sizes, without the worst few batches.
static double pooled_square(const std::vector<double>& errors, const std::vector<double>& sizes) {
  constexpr int64_t kMostAccidents = 4;
  constexpr int64_t kBatchesForEachAccident = 8;
  const int64_t count = std::ssize(errors);
  std::vector<int64_t> order = axis_range(0, count);
  std::ranges::stable_sort(order, std::less(), [&](int64_t batch) { return errors[batch]; });
  order.resize(count - std::min(count / kBatchesForEachAccident, kMostAccidents));
  double all_errors = 0;
  double all_sizes = 0;
  for (const int64_t batch : order) {
    all_errors += errors[batch];
    all_sizes += sizes[batch];
  }
  return all_errors == 0 ? 0 : std::min(all_errors / all_sizes, 1.0);
}

Distance::Summary Distance::summary() const {
  const double centre = offset();
  std::vector<double> errors;
  std::vector<double> sizes;
  for (const Sums& sums : batches_) {
    // A NaN where the source has a number is never an accident.
    if (std::isnan(sums.errors)) return {1, 1, 1};
    errors.push_back(sums.errors);
    sizes.push_back(std::max(sums.squares - 2 * centre * sums.values + sums.count * centre * centre, 0.0));
  }
  const std::vector<double> squares = relative_squares(errors, sizes);
  std::vector<double> roots;
  for (const double square : squares) roots.push_back(std::sqrt(square));
  const double pooled = pooled_square(errors, sizes);
  return {.error = std::max(mean_of(roots), std::sqrt(pooled)),
          .squared_error = std::max(mean_of(squares), pooled),
          .far_off_batches = std::ranges::count_if(roots, [](double error) { return error > 0.5; })};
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
