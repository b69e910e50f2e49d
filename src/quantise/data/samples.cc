#include "quantise/data/samples.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/bytes.h"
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

// Whether the axes after the first have the sizes that `declared` gives them.
bool has_sample_shape(const Shape& shape, std::span<const Dim> declared) {
  const auto fits = [](int64_t size, const Dim& dim) { return dim.size.value_or(size) == size; };
  return std::ranges::equal(std::span(shape).subspan(1), declared, fits);
}

// For a model of one input, a list of several arrays is its samples.
Samples with_rows_joined(const Samples& data, const GraphDef& model) {
  const auto* rows = std::get_if<std::vector<Tensor>>(&data);
  if (rows == nullptr || rows->size() < 2 || model.inputs.size() > 1) return data;
  const Tensor& first = rows->front();
  Shape shape = first.shape();
  shape.insert(shape.begin(), std::ssize(*rows));
  Tensor joined = Tensor::empty(first.dtype(), shape);
  auto* bytes = static_cast<char*>(joined.mutable_data());
  for (const Tensor& row : *rows) {
    if (row.shape() != first.shape() || row.dtype() != first.dtype())
      fail<InputError>("the data has arrays of ", first.dtype(), " ", first.shape(), " and of ", row.dtype(),
                       " ", row.shape(), "; pad them to one shape");
    bytes = std::ranges::copy(bytes_in(row.to("cpu")), bytes).out;
  }
  return joined;
}

bool is_one_sample_repeated(const Tensor& samples) {
  const std::string_view bytes = bytes_in(samples);
  const size_t sample_bytes = bytes.size() / samples.shape()[0];
  return bytes.substr(sample_bytes) == bytes.substr(0, bytes.size() - sample_bytes);
}

}  // namespace

SampleSet::SampleSet(const GraphDef& model, const QuantizeOptions& options)
    : model_(model), options_(options) {
  if (model.inputs.empty()) fail<InputError>("the model has no inputs, so it takes no data");
  const std::map<size_t, Tensor> given =
      train::by_position(with_rows_joined(*options.data, model), model.inputs, "input");
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const TensorSpec& spec = model.inputs[i];
    if (!given.contains(i))
      fail<InputError>("input ", quote(spec.name), " is missing; give the inputs by name or as a list");
    add_input(spec, given.at(i).to("cpu"));
  }
  if (std::ranges::all_of(inputs_, [](const Tensor& samples) { return samples.size() == 0; }))
    fail<InputError>("the data is empty: it has shape ", inputs_[0].shape(), "; give typical inputs");

  if (options.labels) {
    const std::map<size_t, Tensor> labels = train::by_position(*options.labels, model.outputs, "output");
    if (labels.size() != 1)
      fail<InputError>("there are labels for ", labels.size(), " outputs; give those for one");
    labels_ = labels.begin()->second.to("cpu");
    check_samples(*labels_, "the array of labels");
    about_labels_ = {labels.begin()->first, train::holds_only_zeros_and_ones(*labels_)};
  }
  // Data is often sorted by its class.
  order_ = train::shuffled(axis_range(0, size()), /*seed=*/0, /*round=*/0);
}

void SampleSet::check_samples(const Tensor& samples, const std::string& role) const {
  check_enough(samples, role);
  if (!inputs_.empty() && samples.shape()[0] != size()) {
    const Shape& shape = inputs_[0].shape();
    const bool counts_rows = is_stacked_[0] && shape.size() > 1 && samples.shape()[0] == shape[0] * shape[1];
    const char* advice =
        counts_rows ? "; if those are batches, join them into one array, or pair each with its labels" : "";
    fail<InputError>(role, " has ", count_of(samples.shape()[0], "sample"), ", but input ",
                     quote(model_.inputs[0].name), " has ", size(), advice);
  }
  check_samples_finite(samples, role);
}

void SampleSet::add_input(const TensorSpec& spec, Tensor samples) {
  const std::string role = "the data for input " + quote(spec.name);
  check_samples(samples, role);
  const std::vector<Dim> declared = spec.shape.value_or(std::vector<Dim>(samples.shape().size()));
  const bool is_stacked = has_sample_shape(samples.shape(), declared);
  const bool has_rows =
      !declared.empty() && has_sample_shape(samples.shape(), std::span(declared).subspan(1));
  if (!is_stacked && !has_rows && !options_.prepare) {
    fail<InputError>(role, " has shape ", samples.shape(), ", but the model takes ", declared,
                     "; the samples go along its first axis, or along a new one in front");
  }
  const int64_t fixed_batch = is_stacked || declared.empty() ? 0 : declared[0].size.value_or(0);
  batch_size_ = std::max(batch_size_, fixed_batch);
  takes_any_batch_ &= !is_stacked && fixed_batch == 0;
  is_stacked_.push_back(is_stacked);
  inputs_.push_back(std::move(samples));
}

bool SampleSet::are_all_the_same() const { return std::ranges::all_of(inputs_, is_one_sample_repeated); }

Batch SampleSet::batch_of(const std::vector<int64_t>& rows) const {
  Batch batch;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor selected =
        train::select_rows(inputs_[i], std::span(rows).first(is_stacked_[i] ? 1 : rows.size()));
    const Shape& shape = selected.shape();
    batch.inputs.push_back(is_stacked_[i] ? selected.reshaped({shape.begin() + 1, shape.end()}) : selected);
  }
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

Batches SampleSet::batches(int64_t first, int64_t samples, int64_t batch_size) const {
  const auto batch_at = [this, first, samples, batch_size](int64_t index) {
    std::vector<int64_t> rows;
    // A last batch that is short starts over.
    for (int64_t i = 0; i < batch_size; ++i)
      rows.push_back(order_[first + (index * batch_size + i) % samples]);
    return batch_of(rows);
  };
  return {ceil_div(samples, batch_size), samples, batch_at};
}

}  // namespace hr::quantise
