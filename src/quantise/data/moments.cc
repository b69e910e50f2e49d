#include "quantise/data/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "quantise/graph/constants.h"
#include "quantise/values.h"

namespace hr::quantise {

Floats Moments::variances() const {
  Floats variances;
  for (const Tensor& block : blocks) {
    const int64_t width = block.shape()[0];
    for (int64_t i = 0; i < width; ++i) {
      const float mean = means[variances.size()];
      variances.push_back(std::max(block.values<float>()[i * width + i] - mean * mean, 0.0F));
    }
  }
  return variances;
}

void Moments::transform(const Floats& factors, const Floats& terms) {
  const Floats old_means = means;
  for (size_t i = 0; i < means.size(); ++i) means[i] = means[i] * factors[i] + (terms.empty() ? 0 : terms[i]);
  int64_t first = 0;
  for (Tensor& block : blocks) {
    const int64_t end = first + block.shape()[0];
    float* product = block.mutable_values<float>().data();
    for (int64_t i = first; i < end; ++i) {
      for (int64_t j = first; j < end; ++j) {
        const float covariance = *product - old_means[i] * old_means[j];
        *product = covariance * factors[i] * factors[j] + means[i] * means[j];
        ++product;
      }
    }
    first = end;
  }
}

Model MomentSums::open_multiplier() {
  const std::vector<Dim> matrix(2);
  GraphDef graph = {.opsets = {{"", Graph::kDefaultOpset}}};
  graph.inputs = {{"rows", DType::kFloat32, matrix}, {"sums", DType::kFloat32, matrix}};
  graph.outputs = {{"new_sums", DType::kFloat32, matrix}};
  graph.nodes = {{.op = "Gemm",
                  .inputs = {"rows", "rows", "sums"},
                  .outputs = {"new_sums"},
                  .attributes = {{"transA", 1}}}};
  return open_temporary(std::move(graph));
}

MomentSums::MomentSums(Model multiplier, int64_t channels, int64_t widest_block)
    : multiplier_(std::move(multiplier)), channels_(channels), sums_(channels) {
  const int64_t blocks = ceil_div(channels, widest_block);
  for (int64_t i = 0; i < blocks; ++i) {
    const int64_t width = channels * (i + 1) / blocks - channels * i / blocks;
    moments_.blocks.push_back(Tensor::zeros(DType::kFloat32, {width, width}));
  }
}

void MomentSums::add(std::span<const float> rows) {
  constexpr int64_t kRowsAtOnce = 256;
  while (!rows.empty()) {
    const size_t room = kRowsAtOnce * channels_ - waiting_.size();
    const std::span<const float> part = rows.first(std::min(room, rows.size()));
    waiting_.insert(waiting_.end(), part.begin(), part.end());
    rows = rows.subspan(part.size());
    if (part.size() == room) flush();
  }
}

// A few huge rows, such as a transformer's first token or a faulty sample, would be all that the sums show.
void MomentSums::shrink_outliers() {
  constexpr double kLargestOverUsual = 4;
  std::vector<double> norms;
  for (auto row = waiting_.begin(); row != waiting_.end(); row += channels_) {
    const auto square = [](float value) { return double{value} * value; };
    norms.push_back(std::sqrt(std::transform_reduce(row, row + channels_, 0.0, std::plus(), square)));
  }
  const double largest = kLargestOverUsual * nth_least(norms, norms.size() * 3 / 4);
  for (size_t row = 0; row < norms.size(); ++row) {
    if (largest == 0 || norms[row] <= largest) continue;
    for (float& value : std::span(waiting_).subspan(row * channels_, channels_))
      value *= static_cast<float>(largest / norms[row]);
  }
}

void MomentSums::flush() {
  const int64_t rows = std::ssize(waiting_) / channels_;
  if (rows == 0) return;
  shrink_outliers();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < channels_; ++i) sums_[i] += waiting_[row * channels_ + i];
  }
  int64_t first = 0;
  for (Tensor& block : moments_.blocks) {
    const int64_t width = block.shape()[0];
    Tensor part = Tensor::empty(DType::kFloat32, {rows, width});
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(&waiting_[row * channels_ + first], width, &part.mutable_values<float>()[row * width]);
    block = multiplier_.run({part, block})[0];
    first += width;
  }
  moments_.rows += rows;
  waiting_.clear();
}

Moments MomentSums::finish() {
  flush();
  waiting_ = {};
  const auto rows = static_cast<float>(std::max<int64_t>(moments_.rows, 1));
  for (const double sum : sums_) moments_.means.push_back(static_cast<float>(sum / rows));
  for (Tensor& block : moments_.blocks) {
    for (float& sum : block.mutable_values<float>()) sum /= rows;
  }
  return std::move(moments_);
}

}  // namespace hr::quantise
