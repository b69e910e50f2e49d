// What is learnt from a candidate's outputs beside its source's.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "quantise/measure/distance.h"

namespace hr::quantise {

/// The fields that QuantizeReport has too are as they are there.
struct Verdict {
  double error = 0;
  double agreement = 1;
  /// How many top classes `agreement` comes from, or 0 if it comes from the error.
  int64_t compared_classes = 0;
  /// A class that the source chooses again and again, though perhaps rarely, is hardly ever chosen.
  bool loses_a_class = false;
  int64_t far_off_batches = 0;
  std::optional<double> source_accuracy;
  std::optional<double> accuracy;
};

/// What one of the values means.
struct Meaning {
  size_t value = 0;
  std::optional<Scoring> scoring;
  /// If each of these few columns may be a target of a regression, in a unit of its own: their number.
  int64_t target_columns = 0;
};

class Comparison {
 public:
  /// The first `compared` values count for the error.
  Comparison(size_t compared, const Meaning& meaning);

  void add(std::span<const Tensor> actual, std::span<const Tensor> expected);
  /// Whether the source has chosen the same class so often that its "scores" are likely something else.
  bool has_one_class() const;
  /// With `as_targets`, each column is judged alone, and classes are ignored.
  Verdict verdict(bool as_targets) const;

 private:
  struct ClassCounts {
    int64_t chosen = 0;
    int64_t kept = 0;
  };

  void add_classes(Verdict& verdict) const;

  const Meaning meaning_;
  std::vector<Distance> values_;
  std::vector<Distance> columns_;
  /// By the class that the source chose.
  std::map<int64_t, ClassCounts> classes_;
};

}  // namespace hr::quantise
