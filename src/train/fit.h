// Epochs: shuffling, validation and early stopping.
#pragma once

#include "headrace/trainer.h"
#include "train/dataset.h"
#include "train/session.h"

namespace hr::train {

History fit(Session& session, const Dataset& data, const FitOptions& options);
/// A batch at a time, on this rank alone.
Metrics evaluate(Session& session, const Dataset& data);

}  // namespace hr::train
