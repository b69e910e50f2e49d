#include "quantise/recipe/feedback.h"

#include <algorithm>
#include <numeric>

#include "base/thread_pool.h"

namespace hr::quantise {
namespace {

struct Covariance {
  std::span<const float> products;
  /// Zeros, if the means count.
  Floats means;

  int64_t width() const { return std::ssize(means); }
  float at(int64_t i, int64_t j) const { return products[i * width() + j] - means[i] * means[j]; }
};

// Its lower triangle, in that order. The fewer rows it comes from, the more it leans towards its diagonal.
Floats damped(const Covariance& covariance, const std::vector<int64_t>& order, int64_t rows) {
  const int64_t width = covariance.width();
  const float of_own_variance = 0.25F * static_cast<float>(width) / static_cast<float>(rows);
  // A channel that was almost silent must not take large errors, since it may be loud on other data.
  const float upper_quartile = covariance.at(order[width / 4], order[width / 4]);
  const float largest = covariance.at(order[0], order[0]);
  const float floor = std::max({0.01F * upper_quartile, 1e-6F * largest, 1e-30F});
  Floats matrix(width * width);
  for (int64_t i = 0; i < width; ++i) {
    for (int64_t j = 0; j <= i; ++j) matrix[i * width + j] = covariance.at(order[i], order[j]);
    float& diagonal = matrix[i * width + i];
    diagonal = std::max(diagonal, 0.0F) * (1 + of_own_variance) + floor;
  }
  return matrix;
}

// Eliminates the channels from the last to the first, in place. False if rounding has made a pivot vanish.
bool factorise(Floats& matrix, int64_t width) {
  for (int64_t k = width - 1; k >= 0; --k) {
    float* pivot_row = &matrix[k * width];
    if (!(pivot_row[k] > 0)) return false;
    for (int64_t i = k - 1; i >= 0; --i) {
      const float share = pivot_row[i] / pivot_row[k];
      float* row = &matrix[i * width];
      for (int64_t j = 0; j <= i; ++j) row[j] -= share * pivot_row[j];
      pivot_row[i] = share;
    }
  }
  return true;
}

Feedback::Block block_from(const Covariance& covariance, int64_t rows, std::span<float> importance) {
  const int64_t width = covariance.width();
  Feedback::Block block = {.order = axis_range(0, width)};
  std::ranges::stable_sort(block.order, std::greater(), [&](int64_t i) { return covariance.at(i, i); });
  block.shares = damped(covariance, block.order, rows);
  const bool is_usable = factorise(block.shares, width);
  for (int64_t k = 0; k < width; ++k)
    importance[block.order[k]] = is_usable ? block.shares[k * width + k] : 1;
  if (!is_usable) std::ranges::fill(block.shares, 0);
  return block;
}

}  // namespace

Feedback feedback_from(const Moments& moments, bool ignores_means) {
  std::vector<int64_t> starts = {0};
  for (const Tensor& block : moments.blocks) starts.push_back(starts.back() + block.shape()[0]);
  Feedback feedback = {std::vector<Feedback::Block>(moments.blocks.size()), Floats(moments.means.size())};
  ThreadPool& pool = ThreadPool::shared();
  pool.for_each_until_interrupted(std::ssize(moments.blocks), pool.size(), [&](int64_t i, int /*thread*/) {
    const int64_t width = starts[i + 1] - starts[i];
    Covariance covariance = {moments.blocks[i].values<float>(), Floats(width)};
    if (ignores_means) std::copy_n(&moments.means[starts[i]], width, covariance.means.begin());
    const int64_t rows = std::max<int64_t>(moments.rows, 1);
    feedback.blocks[i] =
        block_from(covariance, rows, std::span(feedback.importance).subspan(starts[i], width));
    for (int64_t& channel : feedback.blocks[i].order) channel += starts[i];
  });
  return feedback;
}

}  // namespace hr::quantise
