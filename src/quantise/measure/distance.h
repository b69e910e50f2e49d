// How far one tensor is from another.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "headrace/tensor.h"

namespace hr::quantise {

/// 0 for no values.
double mean_of(const std::vector<double>& values);
/// Each squared error over its squared size, or over the median one if that is larger. None is above 1, so
/// neither a tiny nor a faulty item outweighs the others.
std::vector<double> relative_squares(std::vector<double> errors, const std::vector<double>& sizes);

/// Gathers one output's errors over the batches.
class Distance {
 public:
  /// Both are float32.
  void add(const Tensor& actual, const Tensor& expected);
  /// For each batch. Its size is measured from the mean of all values, so that an offset hides no error.
  std::vector<double> relative_squares() const;

 private:
  struct Sums {
    double count = 0;
    double values = 0;
    double squares = 0;
    double errors = 0;
  };
  std::vector<Sums> batches_;
};

/// How an output's scores choose classes.
struct Scoring {
  int64_t axis = 0;
  /// If that axis has one score: above this, it chooses class 1.
  float threshold = 0;

  /// `scores` is float32.
  std::vector<int64_t> top_classes(const Tensor& scores) const;
};

}  // namespace hr::quantise
