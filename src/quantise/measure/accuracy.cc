#include "quantise/measure/accuracy.h"

#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "quantise/measure/outputs.h"
#include "train/step/losses.h"

namespace hr::quantise {

static bool holds_probabilities(const Tensor& labels, int64_t classes) {
  const Tensor floats = convert(labels, DType::kFloat32);
  double sum = 0;
  for (const float value : floats.values<float>()) sum += value < 0 ? INFINITY : value;
  const double rows = static_cast<double>(labels.size()) / static_cast<double>(classes);
  return classes > 1 && std::abs(sum - rows) < 1e-3 * rows;
}

Accuracy::Accuracy(const GraphDef& graph, const std::string& output_name, const Tensor& output,
                   const Tensor& labels, bool are_binary) {
  const Shape& shape = output.shape();
  const bool is_same_size = output.size() == labels.size();
  const std::optional<Scoring> usual = scoring_of(graph, output_name, shape);
  const bool has_several_scores = usual && output.size() > shape[0];
  if (is_same_size && !is_float(output.dtype())) {
    kind_ = Kind::kClassNumbers;
  } else if (is_same_size && has_several_scores && holds_probabilities(labels, shape[usual->axis])) {
    kind_ = Kind::kScoresOfClasses;
    scoring_ = usual;
  } else if (is_same_size && !are_binary) {
    columns_.resize(shape.size() == 2 ? std::max<int64_t>(shape[1], 1) : 1);
  } else {
    kind_ = Kind::kClassNumbers;
    scoring_ = scoring_for_labels(graph, output_name, shape, labels.size());
    if (scoring_) return;
    fail<InputError>("a batch's labels have shape ", labels.shape(), ", but its output ", quote(output_name),
                     " has ", shape,
                     "; give a class number for each row of scores, or targets of that shape");
  }
}

void Accuracy::add_classes(const Tensor& output, const Tensor& labels) {
  const auto numbers_in = [](const Tensor& tensor) {
    const Tensor numbers = convert(tensor, DType::kInt64);
    return std::vector<int64_t>(numbers.values<int64_t>().begin(), numbers.values<int64_t>().end());
  };
  const std::vector<int64_t> chosen =
      scoring_ ? scoring_->top_classes(convert(output, DType::kFloat32)) : numbers_in(output);
  const std::vector<int64_t> right =
      kind_ == Kind::kClassNumbers
          ? numbers_in(labels)
          : scoring_->top_classes(convert(labels, DType::kFloat32).reshaped(output.shape()));
  if (chosen.size() != right.size())
    fail<InputError>("the output's shape changes to ", output.shape(), ", which its labels do not fit");
  if (kind_ == Kind::kClassNumbers && first_inexact(labels, DType::kInt64) >= 0)
    fail<InputError>("the labels must be class numbers, but one is not whole");
  const int64_t classes = std::max<int64_t>(output.size() / std::max<int64_t>(std::ssize(chosen), 1), 2);
  for (size_t i = 0; i < right.size(); ++i) {
    if (right[i] == train::kIgnoredLabel) continue;
    if (scoring_ && (right[i] < 0 || right[i] >= classes))
      fail<InputError>("a label is ", right[i], ", but the model has the classes 0 to ", classes - 1);
    columns_[0].count += 1;
    columns_[0].errors += chosen[i] == right[i] ? 0 : 1;
  }
}

void Accuracy::add(const Tensor& output, const Tensor& labels) {
  if (counts_classes()) return add_classes(output, labels);
  if (output.size() != labels.size())
    fail<InputError>("the output's shape changes to ", output.shape(), ", which its targets do not fit");
  const Tensor actual = convert(output, DType::kFloat64);
  const Tensor expected = convert(labels, DType::kFloat64);
  for (int64_t i = 0; i < output.size(); ++i) {
    const double target = expected.values<double>()[i];
    const double error = actual.values<double>()[i] - target;
    Sums& sums = columns_[i % columns_.size()];
    sums.count += 1;
    sums.errors += error * error;
    sums.targets += target;
    sums.squares += target * target;
  }
}

double Accuracy::value() const {
  std::vector<double> shares;
  for (const Sums& sums : columns_) {
    const double whole = counts_classes() || sums.count == 0
                             ? sums.count
                             : sums.squares - sums.targets * sums.targets / sums.count;
    if (whole > 0) shares.push_back(1 - sums.errors / whole);
  }
  return mean_of(shares);
}

}  // namespace hr::quantise
