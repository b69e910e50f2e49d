#include "engine/compile/stage_builder.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "passes/passes.h"

namespace hr {

StageBuilder::StageBuilder(const ModelContext& context, const ModelOptions& options,
                           std::filesystem::path cache_folder)
    : context_(context),
      scheduling_(options, context.backend(), context.threads().count, std::move(cache_folder)),
      dumper_(context, options) {}

std::string StageBuilder::target() const { return join(context_.backend().target(), scheduling_.key()); }

Folded StageBuilder::optimise(ir::Program program, bool are_shapes_final, WeightStore& weights) {
  const Backend& backend = context_.backend();
  program = ir::run_passes(std::move(program), ir::standard_passes());
  program = scheduling_.place(std::move(program), context_.threads());
  program = backend.prepare(std::move(program), are_shapes_final, every_node);
  program = ir::fuse_elementwise(std::move(program));
  return fold_constants(std::move(program), weights, backend.host(), context_.threads(), context_.labels());
}

Plan StageBuilder::plan_for(ir::Program program) const {
  return make_plan(std::move(program), context_.backend(), context_.threads().count, scheduling_.ordering());
}

CompiledStage StageBuilder::build(const lower::Entry& entry, std::span<const Datum> inputs,
                                  WeightStore& weights) {
  lower::Stage lowered = lower::lower_stage(context_.source(), entry, inputs);
  dumper_.dump("before_passes", lowered.program, entry.block);
  const bool are_shapes_final = context_.is_model_entry(entry) && context_.has_fixed_shapes();
  Folded folded = optimise(std::move(lowered.program), are_shapes_final, weights);
  Plan plan = plan_for(std::move(folded.program));
  dumper_.dump("after_lower_subg", plan, entry.block);
  const bool is_random = std::ranges::count(plan.program.nodes, ir::Op::kRandom, &ir::Node::op) > 0;
  return {.plan = std::move(plan),
          .exit = std::move(lowered.exit),
          .is_random = is_random,
          .own_bytes = folded.own_bytes};
}

CompiledStage StageBuilder::build(const Derivation& derivation, WeightStore& weights) {
  Folded folded = optimise(derivation.lower(), /*are_shapes_final=*/false, weights);
  const auto planner = [this](ir::Program program) { return plan_for(std::move(program)); };
  Plan plan = derivation.finish(std::move(folded.program), planner);
  if (derivation.has_gradients) dumper_.dump("after_lower_subg", plan);
  return {.plan = std::move(plan),
          .is_random = true,
          .own_bytes = folded.own_bytes,
          .has_gradients = derivation.has_gradients};
}

}  // namespace hr
