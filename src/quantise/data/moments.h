#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "headrace/model.h"
#include "quantise/graph/edits.h"

namespace hr::quantise {

/// The means of a tensor's channels, and the mean products of those that lie in one block. Products across
/// blocks are left out, so that memory and time grow only with the number of channels.
struct Moments {
  Floats means;
  /// Square matrices, for consecutive channels.
  std::vector<Tensor> blocks;
  int64_t rows = 0;

  Floats variances() const;
  /// Makes them those of `x * factor + term`. Without terms, they are 0.
  void transform(const Floats& factors, const Floats& terms);
};

/// Gathers Moments from rows of channels.
class MomentSums {
 public:
  /// The model that multiplies. All sums can share one.
  static Model open_multiplier();
  MomentSums(Model multiplier, int64_t channels, int64_t widest_block);

  /// `rows` is [any, channels].
  void add(std::span<const float> rows);
  Moments finish();

 private:
  void flush();
  void shrink_outliers();

  Model multiplier_;
  int64_t channels_;
  /// A product of a few rows would only move the sums through memory.
  Floats waiting_;
  std::vector<double> sums_;
  Moments moments_;
};

}  // namespace hr::quantise
