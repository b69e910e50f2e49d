#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph_def.h"
#include "quantise/measure/distance.h"

namespace hr::quantise {

/// How well one output meets its labels, over the batches.
class Accuracy {
 public:
  /// Sees what the labels are from one batch, and from whether all of them are 0 or 1.
  /// Throws InputError if they do not fit the output.
  Accuracy(const GraphDef& graph, const std::string& output_name, const Tensor& output, const Tensor& labels,
           bool are_binary);

  /// Set if the output has scores, and the labels say which class is right.
  const std::optional<Scoring>& scoring() const { return scoring_; }
  bool counts_classes() const { return kind_ != Kind::kNumbers; }

  void add(const Tensor& output, const Tensor& labels);
  bool is_empty() const { return columns_[0].count == 0; }
  /// The share of right classes, or that of a target's variance which is explained, as a mean over the
  /// targets.
  double value() const;

 private:
  enum class Kind : uint8_t { kClassNumbers, kScoresOfClasses, kNumbers };

  struct Sums {
    double count = 0;
    /// Wrong classes, or squared errors.
    double errors = 0;
    double targets = 0;
    double squares = 0;
  };

  void add_classes(const Tensor& output, const Tensor& labels);

  Kind kind_ = Kind::kNumbers;
  std::optional<Scoring> scoring_;
  /// One, unless a row has several targets.
  std::vector<Sums> columns_ = std::vector<Sums>(1);
};

}  // namespace hr::quantise
