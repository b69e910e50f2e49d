#include "quantise/measure/judge.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "quantise/measure/outputs.h"
#include "quantise/stage.h"

namespace hr::quantise {

static Tensor as_floats(const Tensor& tensor) {
  return tensor.dtype() == DType::kFloat32 ? tensor : convert(tensor, DType::kFloat32);
}

Judge::Judge(const GraphDef& source, const std::vector<Layer>& layers, Batches batches,
             std::optional<size_t> labelled_output, bool shows_progress)
    : source_(source),
      batches_(std::move(batches)),
      shows_progress_(shows_progress),
      values_(compared_values(source, layers)),
      compared_count_(values_.size()) {
  if (values_.empty())
    fail<ModelError>("it has no output that is a tensor, so a result could not be checked");
  if (labelled_output) values_.push_back(source.outputs[*labelled_output].name);
  const Batch batch = batches_.at(0);
  const std::vector<Tensor> first = open_temporary(with_outputs(source, values_)).run(batch.inputs);
  while (scored_value_ + 1 < compared_count_ && !is_float(first[scored_value_].dtype())) ++scored_value_;
  scoring_ = scoring_of(source, values_[scored_value_], first[scored_value_].shape());
  if (!labelled_output) return;

  accuracy_.emplace(source, values_.back(), first.back(), *batch.labels);
  // Bad labels are found before the long work.
  for (int64_t i = 0; i < batches_.count; ++i) Accuracy(*accuracy_).add(first.back(), *batches_.at(i).labels);
  if (accuracy_->scoring() || !accuracy_->counts_classes()) {
    scored_value_ = compared_count_;
    scoring_ = accuracy_->scoring();
  }
}

// A model with state must see all batches in order, so the source runs on all of them or on none.
std::vector<Tensor> Judge::expected_for(int64_t index, const Batch& batch, std::optional<Model>& source,
                                        int64_t count) {
  constexpr size_t kMostBytesKept = size_t{256} << 20;
  if (count <= std::ssize(expected_)) return expected_[index];
  if (!source) source = open_temporary(with_outputs(source_, values_));
  std::vector<Tensor> values = source->run(batch.inputs);
  if (index == std::ssize(expected_) && expected_bytes_ < kMostBytesKept) {
    for (const Tensor& value : values) expected_bytes_ += value.byte_size();
    expected_.push_back(values);
  }
  return values;
}

Verdict Judge::measure(const GraphDef& candidate, int64_t count, const std::string& activity) {
  const Model model = open_temporary(with_outputs(candidate, values_));
  std::optional<Model> source;
  std::vector<Distance> distances(compared_count_);
  std::optional<Accuracy> accuracy = accuracy_;
  std::optional<Accuracy> source_accuracy = accuracy_;
  Verdict verdict;
  int64_t same_classes = 0;
  Stage stage(shows_progress_, activity, "batches", count);
  for (int64_t index = 0; index < count; ++index) {
    const Batch batch = batches_.at(index);
    const std::vector<Tensor> expected = expected_for(index, batch, source, count);
    const std::vector<Tensor> actual = model.run(batch.inputs);
    for (size_t i = 0; i < compared_count_; ++i)
      distances[i].add(as_floats(actual[i]), as_floats(expected[i]));
    if (scoring_) {
      const std::vector<int64_t> right = scoring_->top_classes(as_floats(expected[scored_value_]));
      const std::vector<int64_t> chosen = scoring_->top_classes(as_floats(actual[scored_value_]));
      verdict.compared_classes += std::ssize(right);
      for (size_t i = 0; i < right.size() && chosen.size() == right.size(); ++i)
        same_classes += chosen[i] == right[i] ? 1 : 0;
    }
    if (accuracy) accuracy->add(actual.back(), *batch.labels);
    if (accuracy) source_accuracy->add(expected.back(), *batch.labels);
    stage.advance();
  }

  for (const Distance& distance : distances) {
    std::vector<double> errors = distance.relative_squares();
    verdict.agreement = std::min(verdict.agreement, 1 - mean_of(errors));
    for (double& error : errors) error = std::sqrt(error);
    verdict.error = std::max(verdict.error, mean_of(errors));
  }
  if (verdict.compared_classes > 0)
    verdict.agreement = static_cast<double>(same_classes) / static_cast<double>(verdict.compared_classes);
  if (accuracy) verdict.accuracy = accuracy->value();
  if (accuracy) verdict.source_accuracy = source_accuracy->value();
  return verdict;
}

// The two take turns, so that noise hits them alike.
double Judge::speedup_of(const GraphDef& candidate) const {
  using Clock = std::chrono::steady_clock;
  constexpr int kRounds = 3;
  constexpr std::chrono::milliseconds kTurn(30);
  const std::vector<Tensor> tensors = batches_.at(0).inputs;
  const std::vector<Datum> inputs(tensors.begin(), tensors.end());
  const Model models[] = {open_temporary(source_), open_temporary(candidate)};
  Clock::duration least[] = {Clock::duration::max(), Clock::duration::max()};
  for (const Model& model : models) model.run_any(inputs);
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    const Clock::time_point end = Clock::now() + kTurn;
    for (Clock::time_point start = Clock::now(); start < end; start = Clock::now()) {
      models[turn % 2].run_any(inputs);
      least[turn % 2] = std::min(least[turn % 2], Clock::now() - start);
    }
  }
  return std::chrono::duration<double>(least[0]) / least[1];
}

}  // namespace hr::quantise
