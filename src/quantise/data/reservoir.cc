#include "quantise/data/reservoir.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/shape.h"
#include "data/batches.h"
#include "headrace/interrupt.h"
#include "train/dataset.h"

namespace hr::quantise {
namespace {

// Copies `from` into the corner of a larger tensor, from `axis` on.
void copy_into_corner(const char* from, const Shape& from_shape, char* to, const Shape& to_shape,
                      int64_t axis, int64_t element_bytes) {
  const int64_t rank = std::ssize(from_shape);
  const int64_t from_bytes = product(from_shape, axis, rank) * element_bytes;
  const int64_t to_bytes = product(to_shape, axis, rank) * element_bytes;
  if (from_bytes == 0) return;
  if (from_bytes == to_bytes || axis + 1 == rank) {
    std::memcpy(to, from, from_bytes);
    return;
  }
  for (int64_t i = 0; i < from_shape[axis]; ++i) {
    copy_into_corner(from + i * (from_bytes / from_shape[axis]), from_shape,
                     to + i * (to_bytes / to_shape[axis]), to_shape, axis + 1, element_bytes);
  }
}

// Its inputs and then its label, each with a first axis of 1.
using Sample = std::vector<Tensor>;

int64_t sample_bytes(const Sample& sample) {
  int64_t bytes = 0;
  for (const Tensor& part : sample) bytes += static_cast<int64_t>(part.byte_size());
  return bytes;
}

Shape largest_shape(const std::vector<Sample>& samples, size_t column) {
  Shape largest = samples[0][column].shape();
  for (const Sample& sample : samples) {
    for (size_t axis = 0; axis < largest.size(); ++axis)
      largest[axis] = std::max(largest[axis], sample[column].shape()[axis]);
  }
  return largest;
}

// Each sample's part is dropped once it is copied.
Tensor padded_and_joined(std::vector<Sample>& samples, size_t column) {
  const Shape largest = largest_shape(samples, column);
  Shape shape = largest;
  shape[0] = std::ssize(samples);
  Tensor joined = Tensor::empty(samples[0][column].dtype(), shape);
  const auto element_bytes = static_cast<int64_t>(size_of(joined.dtype()));
  const int64_t row_bytes = product(largest) * element_bytes;
  char* to = static_cast<char*>(joined.mutable_data());
  for (Sample& sample : samples) {
    Tensor& row = sample[column];
    std::fill_n(to, row_bytes, 0);
    copy_into_corner(static_cast<const char*>(row.data()), row.shape(), to, largest, /*axis=*/0,
                     element_bytes);
    row = Tensor();
    to += row_bytes;
  }
  return joined;
}

// Vitter's algorithm R: every sample so far has the same chance to be among those that are kept.
class Reservoir {
 public:
  explicit Reservoir(const GraphDef& model) : model_(model) {}

  int64_t samples_seen() const { return seen_; }
  /// Whether a stream that may have no end has been read for long enough.
  bool has_seen_enough() const {
    constexpr int64_t kMostSamples = 1 << 20;
    constexpr int64_t kMostBytes = int64_t{4} << 30;
    return seen_ >= kMostSamples || (seen_bytes_ >= kMostBytes && seen_ >= capacity_);
  }

  void add(const DataBatch& batch) {
    std::vector<Tensor> columns = columns_of(data::with_targets_apart(batch, model_));
    if (is_one_sample(columns)) {
      for (Tensor& column : columns) column = with_axis_in_front(column);
    }
    if (columns[0].shape()[0] == 0) return;
    check_like_others(columns);
    seen_bytes_ += sample_bytes(columns);
    for (int64_t row = 0; row < columns[0].shape()[0]; ++row) add_row(columns, row);
  }

  DataBatch take() {
    if (kept_.empty()) fail<InputError>("the data has no batches; give typical inputs");
    drop_outliers();
    const int64_t padded_bytes = bytes_of_padded_sample();
    while (is_over_budget(std::ssize(kept_) * padded_bytes)) drop_one();

    std::vector<Tensor> inputs;
    for (size_t i = 0; i < model_.inputs.size(); ++i) inputs.push_back(padded_and_joined(kept_, i));
    if (kept_[0].size() == inputs.size()) return {inputs};
    const auto has_other_shape = [&](const Sample& one) {
      return one.back().shape() != kept_[0].back().shape();
    };
    if (std::ranges::any_of(kept_, has_other_shape)) {
      log(LogLevel::kWarning, "the batches' labels differ in shape, so they are left out");
      return {inputs};
    }
    const Tensor labels = padded_and_joined(kept_, inputs.size());
    return {inputs, NamedTensors{{model_.outputs[labelled_output_].name, labels}}};
  }

 private:
  static Tensor with_axis_in_front(const Tensor& tensor) {
    Shape shape = tensor.shape();
    shape.insert(shape.begin(), 1);
    return tensor.reshaped(shape);
  }

  // The inputs in the model's order, and then the labels if there are any.
  std::vector<Tensor> columns_of(const DataBatch& batch) {
    const std::map<size_t, Tensor> inputs = train::by_position(batch.x, model_.inputs, "input");
    std::vector<Tensor> columns;
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      if (!inputs.contains(i)) fail<InputError>("input ", quote(model_.inputs[i].name), " is missing");
      columns.push_back(inputs.at(i).to("cpu"));
    }
    if (batch.y) {
      const std::map<size_t, Tensor> labels = train::by_position(*batch.y, model_.outputs, "output");
      if (labels.size() != 1)
        fail<InputError>("there are labels for ", labels.size(), " outputs; give those for one");
      labelled_output_ = labels.begin()->first;
      columns.push_back(labels.begin()->second.to("cpu"));
    }
    if (std::ranges::count(columns, DType::kString, &Tensor::dtype) > 0)
      fail<InputError>("it holds strings; give numbers");
    return columns;
  }

  // It lacks the axis of the batch, or has inputs without one, such as a state.
  bool is_one_sample(const std::vector<Tensor>& columns) const {
    const std::optional<std::vector<Dim>>& declared = model_.inputs[0].shape;
    if (declared && declared->size() == columns[0].shape().size() + 1) return true;
    const auto lacks_batch = [&](const Tensor& input) {
      return input.shape().empty() || input.shape()[0] != columns[0].shape()[0];
    };
    return std::any_of(columns.begin(), columns.begin() + std::ssize(model_.inputs), lacks_batch);
  }

  void check_like_others(const std::vector<Tensor>& columns) const {
    if (!kept_.empty() && columns.size() != kept_[0].size())
      fail<InputError>("only some of the batches have labels");
    for (size_t i = 0; i < columns.size(); ++i) {
      const Tensor& column = columns[i];
      if (column.shape().empty() || column.shape()[0] != columns[0].shape()[0])
        fail<InputError>("its labels have shape ", column.shape(), ", for ",
                         count_of(columns[0].shape()[0], "sample"));
      if (kept_.empty()) continue;
      const Tensor& earlier = kept_[0][i];
      if (column.dtype() != earlier.dtype() || column.shape().size() != earlier.shape().size()) {
        fail<InputError>("it has ", column.dtype(), " ", column.shape(), " where an earlier sample has ",
                         earlier.dtype(), " ", earlier.shape());
      }
    }
  }

  void add_row(const std::vector<Tensor>& columns, int64_t row) {
    ++seen_;
    const int64_t place = seen_ <= capacity_ ? seen_ - 1 : static_cast<int64_t>(random_() % seen_);
    if (place >= capacity_) return;
    kept_.resize(std::min(seen_, capacity_));
    Sample& sample = kept_[place];
    kept_bytes_ -= sample_bytes(sample);
    sample.clear();
    for (const Tensor& column : columns) sample.push_back(train::select_rows(column, {&row, 1}));
    kept_bytes_ += sample_bytes(sample);
    while (is_over_budget(kept_bytes_)) drop_one();
  }

  bool is_over_budget(int64_t bytes) const {
    constexpr int64_t kBudgetBytes = 192 << 20;
    constexpr size_t kFewestSamples = 192;
    return bytes > kBudgetBytes && kept_.size() > kFewestSamples;
  }

  // Its place is given up for good.
  void drop_one() {
    std::swap(kept_[random_() % kept_.size()], kept_.back());
    kept_bytes_ -= sample_bytes(kept_.back());
    kept_.pop_back();
    capacity_ = std::ssize(kept_);
  }

  // If all were padded to the size of those, the ranges would be found on little but zeros.
  void drop_outliers() {
    constexpr int64_t kMostTimesTheMean = 8;
    const int64_t limit = kMostTimesTheMean * ceil_div(kept_bytes_, std::ssize(kept_));
    const size_t count = std::erase_if(kept_, [&](const Sample& one) { return sample_bytes(one) > limit; });
    if (count == 0) return;
    log(LogLevel::kWarning,
        join("left out ", count_of(count, "sample"), " of over ", kMostTimesTheMean, " times the mean size"));
  }

  int64_t bytes_of_padded_sample() const {
    int64_t bytes = 0;
    for (size_t i = 0; i < kept_[0].size(); ++i)
      bytes += product(largest_shape(kept_, i)) * static_cast<int64_t>(size_of(kept_[0][i].dtype()));
    return bytes;
  }

  static constexpr int64_t kMostKept = 4096;

  const GraphDef& model_;
  std::mt19937_64 random_;
  int64_t capacity_ = kMostKept;
  int64_t seen_ = 0;
  int64_t seen_bytes_ = 0;
  size_t labelled_output_ = 0;
  std::vector<Sample> kept_;
  int64_t kept_bytes_ = 0;
};

}  // namespace

DataBatch choose_samples(const DataStream& stream, const GraphDef& model, bool shows_progress) {
  if (!stream.open) fail<InputError>("the DataStream has no function that opens it");
  Reservoir reservoir(model);
  Progress progress("samples");
  const DataStream::Reader read = stream.open();
  int64_t batches = 0;
  while (const std::optional<DataBatch> batch = read()) {
    InterruptScope::poll();
    ++batches;
    try {
      reservoir.add(*batch);
    } catch (const InputError&) {
      rethrow_at(join("batch ", batches));
    }
    std::optional<double> share;
    if (stream.batches >= batches)
      share = static_cast<double>(batches) / static_cast<double>(*stream.batches);
    if (shows_progress) progress.show(reservoir.samples_seen(), share, " read");
    if (stream.batches || !reservoir.has_seen_enough()) continue;
    log(LogLevel::kWarning,
        join("the data tells no length and may be endless, so only its first ", reservoir.samples_seen(),
             " samples were read; if it is sorted, shuffle it or give it a length"));
    break;
  }
  return reservoir.take();
}

}  // namespace hr::quantise
