// The sums of the gradients, laid out so that the ranks can add them up while the backward pass goes on.
#pragma once

#include <unordered_map>

#include "base/trace.h"
#include "train/mpi.h"
#include "train/network.h"

namespace hr::train {

class Buckets {
 public:
  Buckets(Network& network, const Mpi& mpi);

  /// Zeros at first, in the shape of that trained weight.
  const Tensor& sum_of(size_t weight) const { return sums_[weight]; }

  /// After each kernel, with the address of the sum that it has completed, if any. Buckets start in one
  /// order on all ranks, whatever their plans.
  void advance(const void* completed);
  /// Starts the rest, and waits for all.
  void finish();
  /// Batch norms' running statistics become the mean over the ranks. The shares add up to 1.
  void average_statistics(double own_share);

  /// The statistics, and the sums unless they are zeros, to undo a batch with.
  std::vector<Tensor> copy_state(bool has_sums) const;
  void restore_state(const std::vector<Tensor>& copies);

 private:
  struct Bucket {
    Tensor values;
    int members = 0, completed = 0;
    Mpi::Request request = 0;
    trace::Time start = 0;
  };
  void start_next();
  void end_oldest();

  const Mpi& mpi_;
  std::vector<Tensor> sums_, statistics_;
  std::vector<Bucket> buckets_;
  std::unordered_map<const void*, size_t> bucket_at_;
  size_t started_ = 0, ended_ = 0;
};

}  // namespace hr::train
