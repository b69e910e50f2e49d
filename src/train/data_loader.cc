#include "train/data_loader.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/shape.h"
#include "base/text.h"
#include "engine/inputs.h"
#include "formats/json.h"

namespace hr::train {
namespace {

// The values travel as their bits, since JSON has no NaN.
using MetricBits = std::vector<std::pair<std::string, uint64_t>>;

std::string encode_metrics(const Metrics& metrics) {
  MetricBits entries;
  for (const auto& [name, value] : metrics) entries.emplace_back(name, std::bit_cast<uint64_t>(value));
  return to_text(Json(entries));
}

void add_encoded_metrics(const std::string& text, Metrics& total) {
  for (const auto& [name, bits] : Json::parse(text).get<MetricBits>())
    total[name] += std::bit_cast<double>(bits);
}

}  // namespace

DataLoader::DataLoader(Session& session, Dataset data, std::vector<int64_t> rows, const Prepare& prepare,
                       ProcessGroup* group)
    : session_(session),
      data_(std::move(data)),
      rows_(std::move(rows)),
      prepare_(prepare),
      group_(group),
      batch_size_(*session.settings().batch_size * rank_count()) {}

std::optional<Dataset> DataLoader::batch_at(std::span<const int64_t> order, int64_t first) const {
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
void DataLoader::convert_integer_inputs() {
  for (size_t i = 0; i < data_.inputs.size(); ++i) {
    const TensorSpec& spec = session_.model().inputs[i];
    Tensor& input = data_.inputs[i];
    if (!is_float(spec.dtype) && input.dtype() != spec.dtype)
      input = converted_harmlessly(input, spec.dtype, "input " + quote(spec.name), "the model");
  }
}

std::vector<BatchSignature> DataLoader::check(bool drops_last) {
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

Metrics DataLoader::evaluate_locally() const {
  Metrics total;
  for (int64_t first = 0; first < size(); first += batch_size_) {
    const std::optional<Dataset> batch = batch_at(rows_, first);
    if (!batch) continue;
    for (const auto& [name, value] : session_.evaluate(*batch, counts_)) total[name] += value;
  }
  return total;
}

Metrics DataLoader::evaluate() const {
  if (group_ == nullptr) return evaluate_locally();
  const auto contribute = [&](ProcessGroup::Contribution& local) {
    local.text = encode_metrics(evaluate_locally());
  };
  Metrics total;
  for (const auto& contribution : group_->rendezvous(ProcessGroup::Action::kValidate, contribute))
    add_encoded_metrics(contribution.text, total);
  return total;
}

void DataLoader::add_to(Hasher& hasher) const {
  hasher.add(size());
  for (const Tensor& target : data_.targets) hasher.add(digest_of(bytes_in(target)));
}

}  // namespace hr::train
