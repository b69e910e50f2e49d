// The sums of the gradients, laid out in buckets so that the ranks can all-reduce one bucket while the
// backward pass goes on with the next.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "base/trace.h"
#include "train/distributed/mpi.h"
#include "train/network/network.h"

namespace hr::train {

class GradientBuckets {
 public:
  GradientBuckets(const Network& network, const Mpi& mpi);

  /// A view into a bucket, in the shape of that trained weight. It starts as zeros.
  const Tensor& sum_of(size_t weight) const { return sums_[weight]; }

  /// Call it after each kernel, with the address of the sum that the kernel has completed, if any. Buckets
  /// start in one order on all ranks, whatever their plans.
  void advance(const void* completed_sum);
  /// Starts the remaining buckets, and waits for all.
  void finish();
  /// Replaces batch norms' running statistics by their mean over the ranks, whose shares add up to 1.
  void average_statistics(double local_share);

  /// What is needed to undo a batch.
  struct Snapshot {
    std::vector<Tensor> statistics;
    /// Empty if they held only zeros.
    std::vector<Tensor> buckets;
  };
  Snapshot snapshot(bool has_sums) const;
  void restore(const Snapshot& snapshot);

 private:
  struct Bucket {
    Tensor values;
    size_t sum_count = 0;
    size_t completed_sums = 0;
    Mpi::Request request = 0;
    trace::Time start = 0;
  };

  void add_bucket(const Network& network, std::span<const size_t> weights, int64_t bytes);
  void start_next();
  void retire_oldest();

  const Mpi& mpi_;
  std::vector<Tensor> sums_;
  std::vector<Tensor> statistics_;
  std::vector<Bucket> buckets_;
  std::unordered_map<const void*, size_t> bucket_of_sum_;
  /// The buckets from `retired_` up to `started_` are being reduced.
  size_t started_ = 0;
  size_t retired_ = 0;
};

}  // namespace hr::train
