#include "train/buckets.h"

#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "base/memory.h"
#include "base/shape.h"
#include "train/graph_edits.h"

namespace hr::train {
namespace {

// Smaller buckets start sooner, and each pays the network's latency.
constexpr int64_t kWantedBuckets = 8, kLeastBucketBytes = 64 << 10, kMostBucketBytes = 16 << 20;

// The backward pass reaches the last layer's weights first.
std::vector<size_t> in_backward_order(Network& network) {
  std::map<std::string, size_t> first_reader;
  for (size_t place = 0; const NodeDef& node : network.model().nodes) {
    for (const std::string& name : reads_of(node)) first_reader.emplace(name, place);
    ++place;
  }
  std::vector<size_t> order;
  for (size_t i = network.trained_count(); i > 0; --i) order.push_back(i - 1);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return first_reader[network.parameters()[i].name]; });
  return order;
}

int64_t room_for(const Tensor& weight) {
  return round_up(static_cast<int64_t>(weight.byte_size()), kAlignment);
}

}  // namespace

Buckets::Buckets(Network& network, const Mpi& mpi) : mpi_(mpi), sums_(network.trained_count()) {
  const std::vector<Parameter>& parameters = network.parameters();
  int64_t total = 0;
  for (const Parameter& parameter : parameters)
    parameter.is_statistic ? statistics_.push_back(parameter.value)
                           : void(total += room_for(parameter.value));
  const int64_t enough = std::clamp(total / kWantedBuckets, kLeastBucketBytes, kMostBucketBytes);
  const std::vector<size_t> order = in_backward_order(network);
  for (size_t first = 0, end = 0; first < order.size(); first = end) {
    const DType dtype = parameters[order[first]].value.dtype();
    int64_t bytes = 0;
    for (; end < order.size() && bytes < enough && parameters[order[end]].value.dtype() == dtype; ++end)
      bytes += room_for(parameters[order[end]].value);
    Bucket& bucket = buckets_.emplace_back(
        Tensor::zeros(dtype, {bytes / static_cast<int64_t>(size_of(dtype))}), static_cast<int>(end - first));
    auto* at = static_cast<std::byte*>(bucket.values.mutable_data());
    for (const size_t weight : std::span(order).subspan(first, end - first)) {
      sums_[weight] = Tensor::writable_view(dtype, parameters[weight].value.shape(), at);
      bucket_at_[at] = buckets_.size() - 1;
      at += room_for(sums_[weight]);
    }
  }
}

void Buckets::start_next() {
  Bucket& bucket = buckets_[started_++];
  bucket.start = trace::now(), bucket.request = mpi_.start_sum(bucket.values);
}

void Buckets::end_oldest() {
  Bucket& bucket = buckets_[ended_];
  bucket.completed = 0;
  if (trace::is_on(trace::kQueues)) {
    trace::record({trace::Kind::kAllReduce, static_cast<int32_t>(ended_), "AllReduce", 0, 0, mpi_.size(),
                   static_cast<int64_t>(bucket.values.byte_size()), bucket.start, trace::now()});
  }
  ++ended_;
}

void Buckets::advance(const void* completed) {
  if (const auto found = bucket_at_.find(completed); found != bucket_at_.end())
    ++buckets_[found->second].completed;
  while (started_ < buckets_.size() && buckets_[started_].completed == buckets_[started_].members)
    start_next();
  while (ended_ < started_ && mpi_.is_done(buckets_[ended_].request)) end_oldest();
}

void Buckets::finish() {
  while (started_ < buckets_.size()) start_next();
  while (ended_ < started_) mpi_.wait(buckets_[ended_].request), end_oldest();
  started_ = ended_ = 0;
}

void Buckets::average_statistics(double own_share) {
  if (statistics_.empty()) return;
  std::vector<double> shares;
  for (const Tensor& statistic : statistics_) {
    const Tensor wide = convert(statistic, DType::kFloat64);
    for (const double value : wide.values<double>()) shares.push_back(own_share * value);
  }
  Tensor all = Tensor::of(shares);
  Mpi::Request request = mpi_.start_sum(all);
  mpi_.wait(request);
  for (const double* at = all.values<double>().data(); Tensor & statistic : statistics_) {
    const Tensor mean = convert(Tensor::view(DType::kFloat64, statistic.shape(), at), statistic.dtype());
    std::memcpy(statistic.mutable_data(), mean.data(), mean.byte_size());
    at += statistic.size();
  }
}

std::vector<Tensor> Buckets::copy_state(bool has_sums) const {
  std::vector<Tensor> copies;
  for (const Tensor& statistic : statistics_) copies.push_back(statistic.clone());
  for (size_t i = 0; has_sums && i < buckets_.size(); ++i) copies.push_back(buckets_[i].values.clone());
  return copies;
}

void Buckets::restore_state(const std::vector<Tensor>& copies) {
  size_t next = 0;
  const auto restore = [&](Tensor& tensor) {
    if (next < copies.size()) {
      std::memcpy(tensor.mutable_data(), copies[next++].data(), tensor.byte_size());
    } else {
      std::memset(tensor.mutable_data(), 0, tensor.byte_size());
    }
  };
  for (Tensor& statistic : statistics_) restore(statistic);
  for (Bucket& bucket : buckets_) restore(bucket.values);
}

}  // namespace hr::train
