// One pass over the samples, which learns all that the recipe needs about the model's inner values.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "quantise/data/moments.h"
#include "quantise/data/samples.h"
#include "quantise/data/tails.h"
#include "quantise/graph/value_shapes.h"

namespace hr::quantise {

struct Watch {
  /// Without an axis, the tensor is one channel.
  std::optional<int64_t> channel_axis;
  bool wants_tails = false;
  bool wants_moments = false;
};

struct Statistics {
  Tails tails;
  std::optional<Moments> moments;
};

struct CalibrationSettings {
  /// How many rows of all batches together make a value's moments, at most.
  int64_t moment_rows;
  int64_t widest_block;
  bool shows_progress;
};

/// The model reduces each value as soon as it has made it, so only a few numbers for each channel and batch
/// are kept. Throws InputError if a value is not finite.
std::map<std::string, Statistics> calibrate(const GraphDef& graph, const ValueShapes& shapes,
                                            const std::map<std::string, Watch>& watches,
                                            const Batches& batches, const CalibrationSettings& settings);

}  // namespace hr::quantise
