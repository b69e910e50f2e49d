#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "cli/best_classes.h"
#include "cli/model_outputs.h"

namespace hr::cli {

/// Prints a line for each sample that a model has run on, or keeps its outputs for --output.
class SamplePrinter {
 public:
  /// `classes` are the names in the model's metadata.
  SamplePrinter(const Arguments& arguments, const GraphDef& model, const std::vector<std::string>& classes);

  /// For the progress bar.
  void expect(std::optional<int64_t> samples) { expected_ = samples; }
  /// `image` is empty for a line of JSON. Throws UsageError if the options do not fit these outputs, and
  /// otherwise Error only if this sample has failed.
  Json result_of(const std::string& image, const std::vector<Datum>& outputs);
  void print_result(const std::string& image, const Json& result);
  void print_failure(const std::string& image, const std::string& problem);
  bool has_results() const { return samples_ > failures_; }
  /// Writes --output. Throws Error if any sample has failed.
  void finish();

 private:
  Json classes_of(const Tensor& scores, int64_t count) const;
  void keep(NamedArrays arrays);

  const Arguments& arguments_;
  const GraphDef& model_;
  const std::vector<std::string> names_;
  const ClassRanker ranker_;
  const bool prints_to_terminal_;
  Progress progress_{"samples"};
  std::optional<int64_t> expected_;
  int64_t samples_ = 0;
  int64_t failures_ = 0;
  std::string first_problem_;
  /// Each sample's outputs, for --output.
  std::vector<NamedArrays> kept_;
};

}  // namespace hr::cli
