#pragma once

#include <optional>
#include <span>
#include <vector>

#include "train/feeds/feed.h"

namespace hr::train {

/// Some rows of a dataset, served in batches.
class ArrayFeed final : public Feed {
 public:
  /// With a `group`, each batch is shared out among its ranks. `prepare` may be empty.
  ArrayFeed(Session& session, Dataset data, std::vector<int64_t> rows, Prepare prepare, ProcessGroup* group);

  void check_for_training(const FitOptions& options) override;
  void check_for_evaluation() override { check(/*drops_last=*/false); }
  bool are_all_labels_ignored() const override { return counts_.samples > 0 && counts_.valid_terms() == 0; }
  int64_t epoch_samples() const override { return epoch_samples_; }
  void begin_epoch() override;
  std::optional<StepResult> step() override;
  std::optional<double> share_of_epoch() const override;
  Metrics evaluate() override;
  void add_to(Hasher& hasher) const override;

 private:
  int64_t size() const { return std::ssize(rows_); }
  int64_t rank_count() const { return group_ != nullptr ? group_->mpi.size() : 1; }
  /// This rank's part of the batch that starts at `first` in `order`. Nothing if the batch has no sample for
  /// this rank; rank 0 always has one.
  std::optional<Dataset> batch_at(std::span<const int64_t> order, int64_t first) const;
  /// Finds now what would be wrong with any batch, and names the row among all the samples. Returns the
  /// signatures that the batches have.
  std::vector<BatchSignature> check(bool drops_last);
  void convert_integer_inputs();

  Session& session_;
  Dataset data_;
  const std::vector<int64_t> rows_;
  const Prepare prepare_;
  ProcessGroup* const group_;
  /// Over all ranks.
  const int64_t batch_size_;
  LossCounts counts_;

  bool shuffles_ = false;
  /// Without those that `drop_last` leaves out.
  int64_t epoch_samples_ = 0;
  std::vector<int64_t> order_;
};

}  // namespace hr::train
