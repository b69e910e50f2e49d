#include "quantise/data/samples.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/shape.h"
#include "engine/inputs.h"
#include "train/dataset.h"

namespace hr::quantise {
namespace {

// The index of its first NaN or infinity.
std::optional<int64_t> first_not_finite(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return std::nullopt;
  constexpr int64_t kChunk = 4096;
  std::vector<double> chunk(kChunk);
  const auto* bytes = static_cast<const char*>(tensor.data());
  for (int64_t first = 0; first < tensor.size(); first += kChunk) {
    chunk.resize(std::min(kChunk, tensor.size() - first));
    convert(tensor.dtype(), bytes + first * size_of(tensor.dtype()), DType::kFloat64, chunk.data(),
            std::ssize(chunk));
    const auto found = std::ranges::find_if_not(chunk, [](double value) { return std::isfinite(value); });
    if (found != chunk.end()) return first + (found - chunk.begin());
    poll_after(kChunk);
  }
  return std::nullopt;
}

void check_samples_finite(const Tensor& samples, const std::string& role) {
  const std::optional<int64_t> index = first_not_finite(samples);
  if (!index) return;
  fail<InputError>("sample ", *index / (samples.size() / samples.shape()[0]), " of ", role,
                   " has a value that is not finite; correct it, or leave that sample out");
}

// One sample calibrates, and another measures.
void check_enough(const Tensor& samples, const std::string& role) {
  if (!samples.shape().empty() && samples.shape()[0] >= 2) return;
  const bool is_empty = !samples.shape().empty() && samples.shape()[0] == 0;
  fail<InputError>(role, is_empty ? " is empty: it" : "", " has shape ", samples.shape(),
                   ", but needs at least 2 samples along its first axis, and a few hundred are better");
}

// The first axis runs over the samples, whatever size the model gives it.
void check_sample_shape(const TensorSpec& spec, const Shape& shape) {
  if (!spec.shape) return;
  bool fits = spec.shape->size() == shape.size();
  for (size_t axis = 1; fits && axis < shape.size(); ++axis)
    fits = (*spec.shape)[axis].size.value_or(shape[axis]) == shape[axis];
  if (fits) return;
  fail<InputError>("the data for input ", quote(spec.name), " has shape ", shape, ", but the model takes ",
                   *spec.shape, ", with the samples along the first axis");
}

int64_t fixed_batch_size(const GraphDef& model) {
  for (const TensorSpec& spec : model.inputs) {
    if (spec.shape && !spec.shape->empty() && spec.shape->front().size > 0) return *spec.shape->front().size;
  }
  return 1;
}

}  // namespace

SampleSet::SampleSet(const GraphDef& model, const QuantizeOptions& options)
    : model_(model), options_(options), batch_size_(fixed_batch_size(model)) {
  if (model.inputs.empty()) fail<InputError>("the model has no inputs, so it takes no data");
  const auto check_samples = [&](const Tensor& samples, const std::string& role) {
    check_enough(samples, role);
    if (!inputs_.empty() && samples.shape()[0] != size()) {
      fail<InputError>(role, " has ", count_of(samples.shape()[0], "sample"), ", but input ",
                       quote(model.inputs[0].name), " has ", size());
    }
    check_samples_finite(samples, role);
  };

  const std::map<size_t, Tensor> given = train::by_position(*options.data, model.inputs, "input");
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const TensorSpec& spec = model.inputs[i];
    if (!given.contains(i))
      fail<InputError>("input ", quote(spec.name), " is missing; give the inputs by name or as a list");
    Tensor samples = given.at(i).to("cpu");
    check_samples(samples, "the data for input " + quote(spec.name));
    if (!options.prepare) check_sample_shape(spec, samples.shape());
    inputs_.push_back(std::move(samples));
  }
  if (std::ranges::all_of(inputs_, [](const Tensor& samples) { return samples.size() == 0; }))
    fail<InputError>("the data is empty: it has shape ", inputs_[0].shape(), "; give typical inputs");

  if (options.labels) {
    const std::map<size_t, Tensor> labels = train::by_position(*options.labels, model.outputs, "output");
    if (labels.size() != 1)
      fail<InputError>("there are labels for ", labels.size(), " outputs; give those for one");
    labelled_output_ = labels.begin()->first;
    labels_ = labels.begin()->second.to("cpu");
    check_samples(*labels_, "the array of labels");
  }
  // Data is often sorted by its class.
  order_ = train::shuffled(axis_range(0, size()), /*seed=*/0, /*round=*/0);
}

Batch SampleSet::batch_of(const std::vector<int64_t>& rows) const {
  Batch batch;
  for (const Tensor& samples : inputs_) batch.inputs.push_back(train::select_rows(samples, rows));
  if (labels_) batch.labels = train::select_rows(*labels_, rows);
  if (options_.prepare) batch.inputs = options_.prepare(std::move(batch.inputs));
  check_input_count(model_, batch.inputs.size());
  for (size_t i = 0; i < batch.inputs.size(); ++i) {
    const TensorSpec& spec = model_.inputs[i];
    Tensor& input = batch.inputs[i];
    // Rounding floats to the model's narrower ones does calibration no harm.
    if (is_float(input.dtype()) && is_half(spec.dtype)) input = convert(input, spec.dtype);
    if (input.dtype() != spec.dtype)
      input = converted_harmlessly(input, spec.dtype, "input " + quote(spec.name), "the model");
    if (first_not_finite(input))
      fail<InputError>("sample ", rows[0], " of input ", quote(spec.name), " is not finite as ", spec.dtype,
                       "; scale the data down");
  }
  return batch;
}

Batches SampleSet::batches(int64_t first, int64_t samples) const {
  const auto batch_at = [this, first, samples](int64_t index) {
    std::vector<int64_t> rows;
    // A last batch that is short starts over.
    for (int64_t i = 0; i < batch_size_; ++i)
      rows.push_back(order_[first + (index * batch_size_ + i) % samples]);
    return batch_of(rows);
  };
  return {ceil_div(samples, batch_size_), samples, batch_at};
}

}  // namespace hr::quantise
