// Epochs: shuffling, validation and early stopping.
#pragma once

#include "headrace/trainer.h"
#include "train/feeds/feeds.h"

namespace hr::train {

History fit(Session& session, const GivenData& data, const FitOptions& options);
/// A batch at a time, on this rank alone.
Metrics evaluate(Session& session, const GivenData& data);

}  // namespace hr::train
