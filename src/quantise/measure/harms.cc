#include "quantise/measure/harms.h"

#include <algorithm>
#include <utility>

namespace hr::quantise {

Harms::Harms(const std::vector<double>& own_errors, Probe probe) : probe_(std::move(probe)) {
  constexpr size_t kStretches = 4;
  // They double in length, since the first layers differ most in how far their errors carry.
  const size_t count = own_errors.size();
  size_t begin = 0;
  for (size_t halvings = kStretches; halvings > 0; --halvings) {
    const size_t end = count >> (halvings - 1);
    std::vector<size_t> stretch;
    for (size_t layer = begin; layer < end; ++layer) {
      layers_.push_back({own_errors[layer] * own_errors[layer], stretches_.size()});
      stretch.push_back(layer);
    }
    stretches_.push_back(stretch.empty() ? 0 : probe_(stretch));
    if (stretch.size() == 1) layers_.back().harm = stretches_.back();
    begin = end;
  }
}

std::vector<double> Harms::estimates() const {
  // Probes are noisy, so a stretch is never taken for wholly explained.
  constexpr double kLeastUnexplained = 0.1;
  std::vector<double> unexplained = stretches_;
  std::vector<double> own_squares(stretches_.size());
  for (const Entry& layer : layers_) {
    unexplained[layer.stretch] -= layer.harm.value_or(0);
    own_squares[layer.stretch] += layer.harm ? 0 : layer.own_square;
  }
  std::vector<double> harms;
  for (const Entry& layer : layers_) {
    const double to_share =
        std::max(unexplained[layer.stretch], kLeastUnexplained * stretches_[layer.stretch]);
    harms.push_back(layer.harm.value_or(
        layer.own_square > 0 ? to_share * layer.own_square / own_squares[layer.stretch] : 0));
  }
  return harms;
}

void Harms::measure(size_t layer) { layers_[layer].harm = probe_(std::span(&layer, 1)); }

void Harms::replace(size_t index, double own_error) {
  constexpr double kLeastLeft = 0.1;
  Entry& layer = layers_[index];
  double& stretch = stretches_[layer.stretch];
  stretch = std::max(stretch - estimates()[index], kLeastLeft * stretch);
  layer.own_square = own_error * own_error;
  layer.harm.reset();
}

}  // namespace hr::quantise
