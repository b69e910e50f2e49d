// How much of the outputs' error each layer causes.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace hr::quantise {

/// The errors of different layers are independent, so their squares add up. A layer's harm is that square.
/// Its own error says little about it, since early errors may grow a hundredfold, and measuring it takes a
/// compile. So a few stretches of the model are measured whole, and then the layers that stand out in them.
class Harms {
 public:
  /// Gives the harm of some layers together, with all others in float.
  using Probe = std::function<double(std::span<const size_t> layers)>;

  /// Measures the stretches. `own_errors` are 0 for layers in float.
  Harms(const std::vector<double>& own_errors, Probe probe);

  /// For each layer: measured, or else its part of what is unexplained in its stretch.
  std::vector<double> estimates() const;
  bool is_measured(size_t layer) const { return layers_[layer].harm.has_value(); }
  void measure(size_t layer);
  /// The layer has got more precision, and now has this error.
  void replace(size_t layer, double own_error);

 private:
  struct Entry {
    double own_square = 0;
    size_t stretch = 0;
    std::optional<double> harm;
  };

  const Probe probe_;
  std::vector<Entry> layers_;
  std::vector<double> stretches_;
};

}  // namespace hr::quantise
