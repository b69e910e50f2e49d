#include "train/distributed/gradient_buckets.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/element.h"
#include "base/memory.h"
#include "base/shape.h"
#include "train/network/graph_edits.h"

namespace hr::train {
namespace {

// The backward pass reaches the last layer's weights first.
std::vector<size_t> weights_in_backward_order(const Network& network) {
  const std::vector<NodeDef>& nodes = network.model().nodes;
  std::unordered_map<std::string, size_t> first_reader;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : reads_of(nodes[i])) first_reader.emplace(name, i);
  }
  std::vector<size_t> order;
  for (size_t i = network.trained_count(); i > 0; --i) order.push_back(i - 1);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return first_reader[network.parameters()[i].name]; });
  return order;
}

int64_t aligned_bytes(const Tensor& weight) {
  return round_up(static_cast<int64_t>(weight.byte_size()), kAlignment);
}

// Smaller buckets start sooner, but each pays the network's latency.
int64_t full_bucket_bytes(const Network& network) {
  constexpr int64_t kWantedBuckets = 8;
  constexpr int64_t kMinBytes = 64 << 10;
  constexpr int64_t kMaxBytes = 16 << 20;
  int64_t total = 0;
  for (size_t i = 0; i < network.trained_count(); ++i) total += aligned_bytes(network.parameters()[i].value);
  return std::clamp(total / kWantedBuckets, kMinBytes, kMaxBytes);
}

}  // namespace

GradientBuckets::GradientBuckets(const Network& network, const Mpi& mpi)
    : mpi_(mpi), sums_(network.trained_count()) {
  for (const Parameter& parameter : network.parameters()) {
    if (parameter.is_statistic) statistics_.push_back(parameter.value);
  }
  const int64_t full_bytes = full_bucket_bytes(network);
  std::vector<size_t> members;
  int64_t bytes = 0;
  for (const size_t weight : weights_in_backward_order(network)) {
    const Tensor& value = network.parameters()[weight].value;
    const bool has_other_type =
        !members.empty() && network.parameters()[members[0]].value.dtype() != value.dtype();
    if (bytes >= full_bytes || has_other_type) {
      add_bucket(network, members, bytes);
      members.clear();
      bytes = 0;
    }
    members.push_back(weight);
    bytes += aligned_bytes(value);
  }
  add_bucket(network, members, bytes);
}

void GradientBuckets::add_bucket(const Network& network, std::span<const size_t> weights, int64_t bytes) {
  const DType dtype = network.parameters()[weights[0]].value.dtype();
  Bucket& bucket = buckets_.emplace_back();
  bucket.values = Tensor::zeros(dtype, {bytes / static_cast<int64_t>(size_of(dtype))});
  bucket.sum_count = weights.size();
  auto* address = static_cast<std::byte*>(bucket.values.mutable_data());
  for (const size_t weight : weights) {
    sums_[weight] = Tensor::writable_view(dtype, network.parameters()[weight].value.shape(), address);
    bucket_of_sum_[address] = buckets_.size() - 1;
    address += aligned_bytes(sums_[weight]);
  }
}

void GradientBuckets::start_next() {
  Bucket& bucket = buckets_[started_];
  ++started_;
  bucket.start = trace::now();
  bucket.request = mpi_.start_all_reduce(bucket.values);
}

void GradientBuckets::retire_oldest() {
  Bucket& bucket = buckets_[retired_];
  bucket.completed_sums = 0;
  if (trace::is_on(trace::kQueues)) {
    trace::record({.kind = trace::Kind::kAllReduce,
                   .index = static_cast<int32_t>(retired_),
                   .name = "AllReduce",
                   .b = mpi_.size(),
                   .c = static_cast<int64_t>(bucket.values.byte_size()),
                   .start = bucket.start,
                   .end = trace::now()});
  }
  ++retired_;
}

void GradientBuckets::advance(const void* completed_sum) {
  if (const auto found = bucket_of_sum_.find(completed_sum); found != bucket_of_sum_.end())
    ++buckets_[found->second].completed_sums;
  while (started_ < buckets_.size() && buckets_[started_].completed_sums == buckets_[started_].sum_count)
    start_next();
  while (retired_ < started_ && mpi_.is_done(buckets_[retired_].request)) retire_oldest();
}

void GradientBuckets::finish() {
  while (started_ < buckets_.size()) start_next();
  while (retired_ < started_) {
    mpi_.wait(buckets_[retired_].request);
    retire_oldest();
  }
  started_ = 0;
  retired_ = 0;
}

void GradientBuckets::average_statistics(double local_share) {
  if (statistics_.empty()) return;
  std::vector<double> weighted;
  for (const Tensor& statistic : statistics_) {
    const Tensor wide = convert(statistic, DType::kFloat64);
    for (const double value : wide.values<double>()) weighted.push_back(local_share * value);
  }
  Tensor means = Tensor::of(weighted);
  Mpi::Request request = mpi_.start_all_reduce(means);
  mpi_.wait(request);

  const double* next = means.values<double>().data();
  for (Tensor& statistic : statistics_) {
    const Tensor mean = convert(Tensor::view(DType::kFloat64, statistic.shape(), next), statistic.dtype());
    std::memcpy(statistic.mutable_data(), mean.data(), mean.byte_size());
    next += statistic.size();
  }
}

GradientBuckets::Snapshot GradientBuckets::snapshot(bool has_sums) const {
  Snapshot copies;
  for (const Tensor& statistic : statistics_) copies.statistics.push_back(statistic.clone());
  if (has_sums) {
    for (const Bucket& bucket : buckets_) copies.buckets.push_back(bucket.values.clone());
  }
  return copies;
}

void GradientBuckets::restore(const Snapshot& snapshot) {
  for (size_t i = 0; i < statistics_.size(); ++i)
    std::memcpy(statistics_[i].mutable_data(), snapshot.statistics[i].data(), statistics_[i].byte_size());
  for (size_t i = 0; i < buckets_.size(); ++i) {
    Tensor& values = buckets_[i].values;
    if (snapshot.buckets.empty()) {
      std::memset(values.mutable_data(), 0, values.byte_size());
    } else {
      std::memcpy(values.mutable_data(), snapshot.buckets[i].data(), values.byte_size());
    }
  }
}

}  // namespace hr::train
