#pragma once

#include "engine/compiler.h"
#include "train/network.h"
#include "train/objective.h"

namespace hr::train {

/// A plan's first output is the loss, as float64.
enum class Purpose : uint8_t {
  kEvaluate,   // then the accuracy of each target that has one
  kGradients,  // then those of the trained weights
  kStep,  // then for each parameter whether its update failed, and last whether the limit on the norm was
          // passed
  kAccumulate,  // the same, but it adds the gradients to their sums
  kApply,       // the same, from those sums and with no batch
};

/// The types of one batch.
struct Signature {
  std::vector<ir::Type> inputs;
  std::vector<Target> targets;
};

/// A plan's inputs: the model's, the parameters, then these, then each weight's state, and last the targets.
struct Extra {
  enum : uint8_t { kEntropy, kCoefficients, kControls, kCount };
};
/// The float64 elements of Extra::kControls: the factor on the gradients, the norm of gradients and
/// statistics beyond which nothing is applied, and each target's share of the whole mean.
struct Control {
  enum : uint8_t { kScale, kNormLimit, kShares };
};
/// A weight's state.
struct Slot {
  enum : uint8_t { kFirstMoment, kSecondMoment, kSum, kCount };
};

/// Turns a network into plans: lowers it, sets the batch size, inserts the loss, derives the backward pass,
/// and after the ordinary passes orders the step and adds the optimizer.
class StepCompiler {
 public:
  /// The first three must outlive it. `path` may be empty.
  StepCompiler(Network& network, const Objective& objective, const Settings& settings,
               const std::filesystem::path& path);

  Compiler& compiler() { return compiler_; }
  /// The model in evaluation or training mode, after the passes that gradients can follow. Its outputs
  /// have samples along axis 0. Throws InputError or ModelError.
  ir::Program forward(const std::vector<ir::Type>& inputs, lower::Mode mode) const;
  StagePointer stage_for(Purpose purpose, const Signature& signature);
  /// Where plans expect a parameter and its moments, or else the sum of its gradients.
  ir::Side side_of(size_t parameter, bool is_sum) const;

 private:
  class Step;
  ir::Program with_sides(ir::Program program) const;
  ir::Program lowered(const std::vector<ir::Type>& inputs, int64_t times, lower::Mode mode) const;

  const std::vector<Parameter>& parameters_;
  const size_t trained_count_, input_count_;
  const Objective& objective_;
  const Settings& settings_;
  Compiler compiler_;
  Digest key_;
};

}  // namespace hr::train
