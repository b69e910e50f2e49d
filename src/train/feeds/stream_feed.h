#pragma once

#include <optional>

#include "train/feeds/feed.h"

namespace hr::train {

/// The batches of a stream, as they come. With a `group`, each rank has a stream of its own.
class StreamFeed final : public Feed {
 public:
  StreamFeed(Session& session, DataStream stream, Prepare prepare, ProcessGroup* group);

  void check_for_training(const FitOptions& options) override;
  void check_for_evaluation() override {}
  bool are_all_labels_ignored() const override { return false; }
  int64_t epoch_samples() const override { return 0; }
  void begin_epoch() override;
  std::optional<StepResult> step() override;
  std::optional<double> share_of_epoch() const override;
  Metrics evaluate() override;
  void add_to(Hasher& /*hasher*/) const override {}

 private:
  std::optional<Dataset> next_batch();
  /// The same, if all ranks have one or none has.
  std::optional<Dataset> next_batch_on_all_ranks();
  /// Adds each metric times its weight, and under another name the weight.
  void add_weighted_metrics(const Dataset& batch, Metrics& sums);
  [[noreturn]] void rethrow_at_batch() const;

  Session& session_;
  const DataStream stream_;
  const Prepare prepare_;
  ProcessGroup* const group_;
  /// Empty until a pass needs its first batch.
  DataStream::Reader reader_;
  int64_t batches_read_ = 0;
};

}  // namespace hr::train
