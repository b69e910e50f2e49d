#include "quantise/measure/judge.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "quantise/measure/outputs.h"
#include "quantise/stage.h"
#include "train/step/losses.h"

namespace hr::quantise {

Judge::Judge(const GraphDef& source, const std::vector<Layer>& layers, Batches batches,
             const std::optional<Labels>& labels, bool shows_progress)
    : source_(source),
      batches_(std::move(batches)),
      shows_progress_(shows_progress),
      values_(compared_values(source, layers)),
      compared_count_(values_.size()) {
  if (values_.empty())
    fail<ModelError>("it has no output that is a tensor, so a result could not be checked");
  if (labels) values_.push_back(source.outputs[labels->output].name);
  const Batch batch = batches_.at(0);
  const std::vector<Tensor> first = open_temporary(with_outputs(source, values_)).run(batch.inputs);
  size_t main_value = 0;
  while (main_value + 1 < compared_count_ && !is_float(first[main_value].dtype())) ++main_value;
  const Shape& shape = first[main_value].shape();
  meaning_ = {main_value, scoring_of(source, values_[main_value], shape),
              target_columns_of(source, values_[main_value], shape)};
  if (!labels) return;

  accuracy_.emplace(source, values_.back(), first.back(), *batch.labels, labels->are_binary);
  // Bad labels are found before the long work.
  Accuracy trial = *accuracy_;
  for (int64_t i = 0; i < batches_.count; ++i) trial.add(first.back(), *batches_.at(i).labels);
  if (trial.is_empty())
    fail<InputError>("all labels to measure on are ", train::kIgnoredLabel,
                     ", which leaves them out; give some that count");
  has_targets_ = !accuracy_->counts_classes();
  if (accuracy_->scoring() || *has_targets_)
    meaning_ = {compared_count_, accuracy_->scoring(),
                target_columns_of(source, values_.back(), first.back().shape())};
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
  Comparison comparison(compared_count_, meaning_);
  std::optional<Accuracy> accuracy = accuracy_;
  std::optional<Accuracy> source_accuracy = accuracy_;
  Stage stage(shows_progress_, activity, "batches", count);
  for (int64_t index = 0; index < count; ++index) {
    const Batch batch = batches_.at(index);
    const std::vector<Tensor> expected = expected_for(index, batch, source, count);
    const std::vector<Tensor> actual = model.run(batch.inputs);
    comparison.add(actual, expected);
    if (accuracy) accuracy->add(actual.back(), *batch.labels);
    if (accuracy) source_accuracy->add(expected.back(), *batch.labels);
    stage.advance();
  }

  if (!has_targets_) has_targets_ = meaning_.target_columns > 0 && comparison.has_one_class();
  Verdict verdict = comparison.verdict(*has_targets_);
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
