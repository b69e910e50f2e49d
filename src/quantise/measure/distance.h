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
  /// Relative to the output's size, which is measured from its mean, so that an offset hides no error.
  struct Summary {
    double error = 0;
    double squared_error = 0;
    /// Those with an error of more than half.
    int64_t far_off_batches = 0;
  };

  Distance() = default;
  /// It looks only at this column of so many.
  Distance(int64_t column, int64_t columns) : column_(column), columns_(columns) {}

  /// Both are float32.
  void add(const Tensor& actual, const Tensor& expected);
  /// The worse of two views: the mean over the batches, in which small outputs count like large ones, and
  /// all values together, in which rare large ones count in full unless they are few enough to be accidents.
  Summary summary() const;

 private:
  struct Sums {
    double count = 0;
    double values = 0;
    double squares = 0;
    double errors = 0;
  };

  double offset() const;

  int64_t column_ = 0;
  int64_t columns_ = 1;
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
