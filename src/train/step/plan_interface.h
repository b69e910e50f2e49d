// What the plans of a trainer take and give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/attributes.h"
#include "train/step/objective.h"

namespace hr::train {

/// Every plan's first output is the loss, as float64.
enum class PlanKind : uint8_t {
  /// Also gives the accuracy of each target that has one.
  kEvaluate,
  /// Also gives the gradient of each trained weight.
  kGradients,
  /// Updates the parameters. Its second output holds float32 flags: for each parameter whether its update
  /// failed, and last whether the gradients' norm was over the limit.
  kStep,
  /// Like kStep, but adds the gradients to their sums instead of applying them.
  kAccumulate,
  /// Like kStep, but applies those sums, and reads no batch.
  kApply,
};

/// The types of one batch.
struct BatchSignature {
  std::vector<ir::Type> inputs;
  std::vector<Target> targets;
};

/// The tensors that are kept for each trained weight.
struct OptimizerSlot {
  enum : uint8_t { kFirstMoment, kSecondMoment, kGradientSum, kCount };
};

/// The float64 elements of a plan's input of controls.
struct Control {
  enum : uint8_t {
    /// The factor on the gradients.
    kScale,
    /// Nothing is applied if the norm of the gradients and statistics is larger.
    kNormLimit,
    /// The first of one for each target: this batch's share of the mean over all batches and ranks.
    kShares,
  };
};

/// The positions of a plan's inputs. The model's own come first.
struct InputLayout {
  size_t model_inputs = 0;
  size_t parameters = 0;
  size_t trained_weights = 0;

  size_t parameter(size_t index) const { return model_inputs + index; }
  /// Two uint32, from which random numbers are made.
  size_t entropy() const { return parameter(parameters); }
  /// An ir::Coefficients.
  size_t coefficients() const { return entropy() + 1; }
  size_t controls() const { return entropy() + 2; }
  size_t slot(size_t weight, size_t which) const {
    return controls() + 1 + OptimizerSlot::kCount * weight + which;
  }
  size_t target(size_t index) const { return slot(trained_weights, 0) + index; }
};

}  // namespace hr::train
