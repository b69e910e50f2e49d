#pragma once

#include <cstdint>

namespace hr::train {

/// How far training has come. A checkpoint holds all of it as JSON, under these members' names.
struct Position {
  uint64_t seed = 0;
  /// Random numbers follow this count.
  int64_t batches = 0;
  /// The schedule follows this one.
  int64_t updates = 0;

  // What has accumulated in the sums of the gradients.
  int64_t pending_batches = 0;
  int64_t pending_samples = 0;
  /// The terms of the loss that are not ignored, divided by `terms_per_sample`.
  double pending_weight = 0;
  /// In the first of those batches.
  double terms_per_sample = 0;

  /// Whole ones.
  int64_t epochs = 0;
  // Of the present epoch.
  int64_t samples_done = 0;
  int64_t samples = 0;
  double loss_so_far = 0;
  /// How many samples the ignored labels so far come to.
  double ignored_so_far = 0;

  // For early stopping: the best epoch's loss, and the epochs since.
  double best_loss = 0;
  int64_t stale_epochs = 0;
};

/// What an output has been trained on. The default loss follows it, so that no later batch can change that.
enum class TargetValues : uint8_t { kUnknown, kBinary, kAny };

}  // namespace hr::train
