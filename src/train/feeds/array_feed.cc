#include "train/feeds/array_feed.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/shape.h"
#include "base/thread_pool.h"
#include "engine/inputs.h"

namespace hr::train {

ArrayFeed::ArrayFeed(Session& session, Dataset data, std::vector<int64_t> rows, Prepare prepare,
                     ProcessGroup* group)
    : session_(session),
      data_(std::move(data)),
      rows_(std::move(rows)),
      prepare_(std::move(prepare)),
      group_(group),
      batch_size_(*session.settings().batch_size * rank_count()) {}

std::optional<Dataset> ArrayFeed::batch_at(std::span<const int64_t> order, int64_t first) const {
  const int64_t count = std::min(batch_size_, std::ssize(order) - first);
  const int64_t rank = group_ != nullptr ? group_->mpi.rank() : 0;
  const int64_t begin = ceil_div(count * rank, rank_count());
  const int64_t end = ceil_div(count * (rank + 1), rank_count());
  if (begin == end) return std::nullopt;
  Dataset batch = data_.select(order.subspan(first + begin, end - begin));
  if (prepare_) batch.inputs = prepare_(std::move(batch.inputs));
  return batch;
}

// Floats are converted batch by batch, to save memory. An integer that does not fit must be found first.
void ArrayFeed::convert_integer_inputs() {
  for (size_t i = 0; i < data_.inputs.size(); ++i) {
    const TensorSpec& spec = session_.model().inputs[i];
    Tensor& input = data_.inputs[i];
    if (!is_float(spec.dtype) && input.dtype() != spec.dtype)
      input = converted_harmlessly(input, spec.dtype, "input " + quote(spec.name), "the model");
  }
}

std::vector<BatchSignature> ArrayFeed::check(bool drops_last) {
  if (!prepare_) convert_integer_inputs();
  const int64_t first_size = std::min(batch_size_, size());
  const int64_t last_size = drops_last ? 0 : size() % batch_size_;
  std::vector<BatchSignature> signatures;
  for (const int64_t count : {first_size, last_size}) {
    if (const std::optional<Dataset> batch = batch_at(std::span(rows_).first(count), 0))
      signatures.push_back(session_.signature_of(*batch));
  }
  if (signatures.empty()) return signatures;

  Dataset targets = data_;
  targets.inputs.clear();
  session_.conform_targets(targets, signatures[0]);
  if (size() < data_.size()) targets = targets.select(rows_);
  counts_ = LossCounts::of(targets, signatures[0].targets, session_.model().outputs.size());
  return signatures;
}

void ArrayFeed::check_for_training(const FitOptions& options) {
  shuffles_ = options.shuffle;
  epoch_samples_ = size();
  if (options.drop_last) epoch_samples_ -= size() % batch_size_;
  if (epoch_samples_ == 0)
    fail<InputError>("drop_last leaves nothing of ", count_of(size(), "sample"), " in batches of ",
                     batch_size_);
  const std::vector<BatchSignature> signatures = check(options.drop_last);
  const ThreadPool::Caller caller(ThreadPool::shared());
  for (const BatchSignature& signature : signatures) session_.compile(signature);
}

void ArrayFeed::begin_epoch() {
  const Position& position = session_.position;
  // In the memory of the last order, which for a long table is as much as the data's.
  order_.assign(rows_.begin(), rows_.end());
  if (shuffles_) order_ = shuffled(std::move(order_), position.seed, /*round=*/position.epochs + 1);
}

std::optional<StepResult> ArrayFeed::step() {
  const int64_t first = session_.position.samples_done;
  if (first >= epoch_samples_) return std::nullopt;
  return session_.step([&] { return batch_at(order_, first); });
}

std::optional<double> ArrayFeed::share_of_epoch() const {
  return static_cast<double>(session_.position.samples_done) / static_cast<double>(epoch_samples_);
}

Metrics ArrayFeed::evaluate() {
  return sum_over_ranks(group_, [&] {
    Metrics total;
    for (int64_t first = 0; first < size(); first += batch_size_) {
      const std::optional<Dataset> batch = batch_at(rows_, first);
      if (!batch) continue;
      for (const auto& [name, value] : session_.evaluate(*batch, counts_)) total[name] += value;
    }
    return total;
  });
}

void ArrayFeed::add_to(Hasher& hasher) const {
  hasher.add(size());
  for (const Tensor& target : data_.targets) hasher.add(digest_of(bytes_in(target)));
}

}  // namespace hr::train
