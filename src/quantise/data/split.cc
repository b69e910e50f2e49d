#include "quantise/data/split.h"

#include <algorithm>
#include <cmath>

namespace hr::quantise {

static double work_of_batch(const std::vector<Layer>& layers, const ValueShapes& shapes) {
  double work = 1;
  for (const Layer& layer : layers) work += layer.work(shapes);
  return work;
}

Split split_samples(const SampleSet& samples, const std::vector<Layer>& layers, const ValueShapes& shapes,
                    const SplitSettings& settings) {
  const std::optional<double> max_drop = settings.max_drop;
  // A few seconds on two cores.
  constexpr double kWorkOfEachPart = 1e11;
  constexpr double kFewestToCalibrate = 128;
  constexpr double kFewestHeldOut = 64;
  constexpr double kMost = 2048;
  // A promise needs enough samples for several to go wrong within it.
  constexpr double kWrongSamplesToCount = 10;
  const double affordable =
      kWorkOfEachPart / work_of_batch(layers, shapes) * static_cast<double>(samples.batch_size());
  const auto to_calibrate = static_cast<int64_t>(std::clamp(affordable, kFewestToCalibrate, kMost));
  const double for_promise = max_drop ? kWrongSamplesToCount / *max_drop : 0;
  const auto to_hold_out =
      static_cast<int64_t>(std::clamp(std::max(affordable, for_promise), kFewestHeldOut, kMost));

  const int64_t size = samples.size();
  const int64_t least_held_out = std::max<int64_t>(size / (max_drop ? 2 : 4), 1);
  const int64_t calibration =
      settings.calibrates ? std::min(to_calibrate, size - std::min(least_held_out, to_hold_out)) : 0;
  const int64_t held_out = std::min(to_hold_out, size - calibration);
  constexpr int64_t kFewestMixedBatches = 16;
  constexpr int64_t kLargestMixedBatch = 32;
  const int64_t batch_size = settings.mixes_samples
                                 ? std::clamp<int64_t>(held_out / kFewestMixedBatches, 1, kLargestMixedBatch)
                                 : samples.batch_size();
  return {samples.batches(0, calibration, samples.batch_size()),
          samples.batches(calibration, held_out, batch_size)};
}

}  // namespace hr::quantise
