#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/hash.h"
#include "train/dataset.h"
#include "train/loss_counts.h"
#include "train/session.h"

namespace hr::train {

/// Some rows of a dataset, served in batches.
class DataLoader {
 public:
  using Prepare = decltype(FitOptions::prepare);

  /// With a `group`, each batch is shared out among its ranks. `prepare` may be empty, and must outlive it.
  DataLoader(Session& session, Dataset data, std::vector<int64_t> rows, const Prepare& prepare,
             ProcessGroup* group);

  const std::vector<int64_t>& rows() const { return rows_; }
  int64_t size() const { return std::ssize(rows_); }
  /// Over all ranks.
  int64_t batch_size() const { return batch_size_; }

  /// This rank's part of the batch that starts at `first` in `order`. Nothing if the batch has no sample for
  /// this rank; rank 0 always has one.
  std::optional<Dataset> batch_at(std::span<const int64_t> order, int64_t first) const;

  /// Finds now what would be wrong with any batch, and names the row among all the samples. Returns the
  /// signatures that the batches have. Call it before the two below.
  std::vector<BatchSignature> check(bool drops_last);
  bool are_all_labels_ignored() const { return counts_.samples > 0 && counts_.valid_terms() == 0; }
  /// Over all ranks.
  Metrics evaluate() const;

  /// Adds what must be the same on all ranks.
  void add_to(Hasher& hasher) const;

 private:
  int64_t rank_count() const { return group_ != nullptr ? group_->mpi.size() : 1; }
  void convert_integer_inputs();
  Metrics evaluate_locally() const;

  Session& session_;
  Dataset data_;
  const std::vector<int64_t> rows_;
  const Prepare& prepare_;
  ProcessGroup* const group_;
  const int64_t batch_size_;
  LossCounts counts_;
};

}  // namespace hr::train
