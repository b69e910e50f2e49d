#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/compiler.h"
#include "train/step/step_builder.h"

namespace hr::train {

/// Gets a trainer's plans: it keys them for the engine's caches, and has a StepBuilder make what is missing.
class StepCompiler {
 public:
  /// The first three must outlive it. `path` is the model's, and may be empty.
  StepCompiler(const Network& network, const Objective& objective, const Settings& settings,
               const std::filesystem::path& path);

  Compiler& compiler() { return compiler_; }
  const InputLayout& layout() const { return context_.layout; }
  /// The forward pass in evaluation mode. Throws InputError or ModelError.
  ir::Program forward_pass(const std::vector<ir::Type>& inputs) const;
  StagePointer stage_for(PlanKind kind, const BatchSignature& signature);

  /// Whether plans expect it on the host or on the device.
  ir::Side side_of_parameter(size_t parameter) const;
  ir::Side side_of_slot(size_t weight, size_t slot) const;

 private:
  Digest key_of(PlanKind kind, const BatchSignature& signature) const;
  std::string describe_plan(PlanKind kind, const BatchSignature& signature) const;
  ir::Program with_input_sides(ir::Program program) const;

  Compiler compiler_;
  const StepContext context_;
  /// Of what all plans depend on, apart from the model.
  const Digest common_key_;
};

}  // namespace hr::train
