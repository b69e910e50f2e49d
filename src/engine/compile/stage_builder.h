#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "engine/compile/dot_dumper.h"
#include "engine/compile/model_context.h"
#include "engine/compile/scheduling.h"
#include "plan/fold_constants.h"

namespace hr {

/// A program that is derived from the model, such as a step of training.
struct Derivation {
  using Planner = std::function<Plan(ir::Program)>;

  /// A digest of all that the program depends on, apart from the model.
  Digest key;
  /// Its shapes, for logs and for the cache's index.
  std::function<std::string()> describe;
  /// The passes run between these two.
  std::function<ir::Program()> lower;
  std::function<Plan(ir::Program, const Planner&)> finish;
  bool has_gradients = false;
};

/// Makes a stage from scratch: it lowers, runs the passes, folds constants and plans. Not thread-safe.
class StageBuilder {
 public:
  /// Throws InputError if the options do not go together. `cache_folder` is empty if the cache is off.
  StageBuilder(const ModelContext& context, const ModelOptions& options, std::filesystem::path cache_folder);

  /// The constants that they fold go to `weights`.
  CompiledStage build(const lower::Entry& entry, std::span<const Datum> inputs, WeightStore& weights);
  CompiledStage build(const Derivation& derivation, WeightStore& weights);

  const DotDumper& dumper() const { return dumper_; }
  /// All that plans depend on apart from the model and the number of threads, such as "avx2, parallel".
  std::string target() const;
  /// Whether building leaves dumps or measurements, which a plan from the cache would not.
  bool has_side_effects() const { return dumper_.is_on() || scheduling_.is_measuring(); }

 private:
  Folded optimise(ir::Program program, bool are_shapes_final, WeightStore& weights);
  Plan plan_for(ir::Program program) const;

  const ModelContext& context_;
  Scheduling scheduling_;
  const DotDumper dumper_;
};

}  // namespace hr
