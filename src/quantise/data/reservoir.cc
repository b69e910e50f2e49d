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

// Each of `rows` has one sample along its first axis, and is dropped once it is copied.
Tensor padded_and_joined(std::vector<Tensor>& rows) {
  Shape largest = rows[0].shape();
  for (const Tensor& row : rows) {
    for (size_t axis = 0; axis < largest.size(); ++axis)
      largest[axis] = std::max(largest[axis], row.shape()[axis]);
  }
  Shape shape = largest;
  shape[0] = std::ssize(rows);
  Tensor joined = Tensor::empty(rows[0].dtype(), shape);
  const auto element_bytes = static_cast<int64_t>(size_of(joined.dtype()));
  const int64_t row_bytes = product(largest) * element_bytes;
  char* to = static_cast<char*>(joined.mutable_data());
  for (Tensor& row : rows) {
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
    return seen_ >= std::max(std::min(kMostSamples, kMostBytes / sample_bytes_), capacity_);
  }

  void add(const DataBatch& batch) {
    std::vector<Tensor> columns = columns_of(data::with_targets_apart(batch, model_));
    if (is_one_sample(columns)) {
      for (Tensor& column : columns) column = with_axis_in_front(column);
    }
    if (columns[0].shape()[0] == 0) return;
    if (kept_.empty()) start_with(columns);
    check_like_first(columns);
    for (int64_t row = 0; row < columns[0].shape()[0]; ++row) add_row(columns, row);
  }

  DataBatch take() {
    if (kept_.empty()) fail<InputError>("the data has no batches; give typical inputs");
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < model_.inputs.size(); ++i) inputs.push_back(padded_and_joined(kept_[i]));
    if (kept_.size() == inputs.size()) return {inputs};
    std::vector<Tensor>& labels = kept_.back();
    if (std::ranges::count(labels, labels[0].shape(), &Tensor::shape) != std::ssize(labels)) {
      log(LogLevel::kWarning, "the batches' labels differ in shape, so they are left out");
      return {inputs};
    }
    return {inputs, NamedTensors{{model_.outputs[labelled_output_].name, padded_and_joined(labels)}}};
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

  void start_with(const std::vector<Tensor>& columns) {
    constexpr int64_t kBudgetBytes = 192 << 20;
    constexpr int64_t kFewestSamples = 192;
    constexpr int64_t kMostSamples = 4096;
    for (const Tensor& column : columns)
      sample_bytes_ += static_cast<int64_t>(column.byte_size()) / columns[0].shape()[0];
    capacity_ = std::clamp(kBudgetBytes / sample_bytes_, kFewestSamples, kMostSamples);
    kept_.resize(columns.size());
  }

  void check_like_first(const std::vector<Tensor>& columns) const {
    if (columns.size() != kept_.size()) fail<InputError>("only some of the batches have labels");
    for (size_t i = 0; i < columns.size(); ++i) {
      const Tensor& column = columns[i];
      if (column.shape().empty() || column.shape()[0] != columns[0].shape()[0])
        fail<InputError>("its labels have shape ", column.shape(), ", for ",
                         count_of(columns[0].shape()[0], "sample"));
      if (kept_[i].empty()) continue;
      const Tensor& earlier = kept_[i][0];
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
    for (size_t i = 0; i < columns.size(); ++i) {
      kept_[i].resize(std::min(seen_, capacity_));
      kept_[i][place] = train::select_rows(columns[i], {&row, 1});
    }
  }

  const GraphDef& model_;
  std::mt19937_64 random_;
  int64_t sample_bytes_ = 1;
  int64_t capacity_ = 1;
  int64_t seen_ = 0;
  size_t labelled_output_ = 0;
  /// For each column, its samples.
  std::vector<std::vector<Tensor>> kept_;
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
