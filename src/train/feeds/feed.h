// What `fit` and `evaluate` need of data, whether it is at hand or comes a batch at a time.
#pragma once

#include <functional>
#include <optional>

#include "base/hash.h"
#include "train/session.h"

namespace hr::train {

using Prepare = decltype(FitOptions::prepare);

class Feed {
 public:
  virtual ~Feed() = default;

  // One of these comes first. They find what can be found wrong before any work, and throw InputError.
  virtual void check_for_training(const FitOptions& options) = 0;
  virtual void check_for_evaluation() = 0;
  virtual bool are_all_labels_ignored() const = 0;

  /// 0 if it is not known. Then an epoch that was left halfway starts again.
  virtual int64_t epoch_samples() const = 0;
  /// Starts the epoch of the session's position, or goes on with it.
  virtual void begin_epoch() = 0;
  /// Trains on the next batch. Nothing at the end of the epoch.
  virtual std::optional<StepResult> step() = 0;
  virtual std::optional<double> share_of_epoch() const = 0;

  /// Over all ranks.
  virtual Metrics evaluate() = 0;
  /// Adds what must be the same on all ranks.
  virtual void add_to(Hasher& hasher) const = 0;
};

/// Adds up what `compute` gives on each rank. `group` may be null.
Metrics sum_over_ranks(ProcessGroup* group, const std::function<Metrics()>& compute);

}  // namespace hr::train
