// From a classifier's scores to its likeliest classes, by name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph_def.h"

namespace hr::cli {

struct RankedClass {
  int64_t index;
  /// Its number, if it has no name.
  std::string name;
  double probability;
};

/// One to a line, or in JSON: a list, an object by number, or a config with "id2label". Throws InputError.
std::vector<std::string> read_class_list(const std::string& path);

class ClassRanker {
 public:
  /// `names` may be empty, or name only the first classes.
  ClassRanker(const GraphDef& model, std::vector<std::string> names);

  /// How many classes one sample's output tells apart. Nothing if it is not a list of scores.
  std::optional<int64_t> count_classes(const Tensor& output) const;
  /// The likeliest first. Throws Error if a score is NaN.
  std::vector<RankedClass> best_of(const Tensor& scores, int64_t most) const;

 private:
  std::vector<double> probabilities_of(const Tensor& scores) const;

  const TensorSpec output_;
  const std::vector<std::string> names_;
  const bool gives_probabilities_;
};

}  // namespace hr::cli
