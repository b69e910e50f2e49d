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
  /// Sees from one batch what the labels are. Throws InputError if they do not fit the output.
  Accuracy(const GraphDef& graph, const std::string& output_name, const Tensor& output, const Tensor& labels);

  /// Set if the output has scores, and the labels say which class is right.
  const std::optional<Scoring>& scoring() const { return scoring_; }
  bool counts_classes() const { return kind_ != Kind::kNumbers; }

  void add(const Tensor& output, const Tensor& labels);
  /// The share of right classes, or that of the targets' variance which is explained.
  double value() const;

 private:
  enum class Kind : uint8_t { kClassNumbers, kScoresOfClasses, kNumbers };

  void add_classes(const Tensor& output, const Tensor& labels);

  Kind kind_ = Kind::kNumbers;
  std::optional<Scoring> scoring_;
  double count_ = 0;
  /// Wrong classes, or squared errors.
  double errors_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

}  // namespace hr::quantise
