#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/compiler.h"
#include "ir/builder.h"
#include "train/network/network.h"
#include "train/settings.h"
#include "train/step/objective.h"
#include "train/step/plan_interface.h"

namespace hr::train {

/// What all of a trainer's plans are made from.
struct StepContext {
  const Compiler& compiler;
  const Network& network;
  const Objective& objective;
  const Settings& settings;
  InputLayout layout;
};

/// Builds the program of one plan in two halves. The ordinary passes run between them, because no pass
/// expects an update, which writes to its operands.
class StepBuilder {
 public:
  /// `context` and `signature` must outlive it.
  StepBuilder(const StepContext& context, PlanKind kind, const BatchSignature& signature)
      : context_(context), kind_(kind), signature_(signature) {}

  /// The forward pass, the loss and the gradients.
  ir::Program build_before_passes();
  /// Adds the updates to the optimised program, and plans it within the memory budget.
  Plan plan_after_passes(ir::Program program, const Derivation::Planner& make_plan);

 private:
  /// Between the halves, a program that updates has these outputs, and then the gradient or the fresh
  /// statistic for each of `updates_`. A scale of NaN makes the updates that read it change nothing.
  struct Output {
    enum : uint8_t { kLoss, kGradientScale, kStatisticScale, kIsOverLimit, kCount };
  };
  struct Update {
    size_t parameter;
    /// For a statistic, the share of the running value that stays.
    double momentum = 0;
  };

  void continue_program(ir::Program program);
  ir::Value input(size_t position, const ir::Type& type);
  ir::Type parameter_type(size_t index) const;
  ir::Value parameter(size_t index);
  ir::Value slot(size_t weight, size_t which);
  ir::Value control(size_t index);
  void dump(std::string_view tag, const ir::Values& outputs) const;

  ir::Values loss_and_accuracies();
  /// For each trained weight. No value where the loss does not depend on the weight.
  ir::Values gradients_of(ir::Value loss);
  ir::Values loss_and_gradients(ir::Value loss);
  ir::Values batch_statistics(ir::Value loss);
  ir::Values outputs_for_updates(ir::Value loss);
  ir::Values outputs_for_applying_sums();

  ir::Program with_updates(ir::Program program);
  ir::Values update_operands(const Update& update, ir::Value change, const ir::Values& outputs);

  const StepContext& context_;
  const PlanKind kind_;
  const BatchSignature& signature_;
  ir::Builder b_;
  std::unordered_map<size_t, ir::Value> inputs_;
  std::vector<Update> updates_;
};

}  // namespace hr::train
