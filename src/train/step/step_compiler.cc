#include "train/step/step_compiler.h"

#include <string_view>
#include <utility>

#include "base/text.h"
#include "train/step/forward.h"

namespace hr::train {
namespace {

InputLayout input_layout_of(const Network& network) {
  return {.model_inputs = network.model().inputs.size(),
          .parameters = network.parameters().size(),
          .trained_weights = network.trained_count()};
}

Digest common_key_of(const StepContext& context) {
  const Settings& settings = context.settings;
  Hasher hasher;
  hasher.add(context.objective.key());
  hasher.add(context.network.trained_count());
  hasher.add(settings.moment_count());
  hasher.add(settings.is_distributed());
  hasher.add(settings.clip_norm.value_or(0));
  hasher.add(settings.memory_budget.value_or(0));
  for (const Parameter& parameter : context.network.parameters()) hasher.add(parameter.value.shape());
  for (const TensorSpec& spec : context.network.model().inputs) hasher.add(describe(spec));
  return hasher.finish();
}

std::string_view plan_name(PlanKind kind) {
  switch (kind) {
    case PlanKind::kEvaluate: return "evaluation";
    case PlanKind::kGradients: return "gradients";
    case PlanKind::kStep: return "training";
    case PlanKind::kAccumulate: return "accumulation";
    case PlanKind::kApply: return "update";
  }
  return {};
}

}  // namespace

StepCompiler::StepCompiler(const Network& network, const Objective& objective, const Settings& settings,
                           const std::filesystem::path& path)
    : compiler_(network.graph_to_compile(), settings.model,
                cache::locate(settings.model.cache_dir, settings.model.key, path.stem().native()),
                path.filename()),
      context_{compiler_, network, objective, settings, input_layout_of(network)},
      common_key_(common_key_of(context_)) {}

ir::Program StepCompiler::forward_pass(const std::vector<ir::Type>& inputs) const {
  return lower_forward_pass(compiler_, context_.network, inputs, lower::Mode::kEvaluate);
}

// What ranks add up stays on the host, where MPI can read it: the statistics and the gradients' sums.
ir::Side StepCompiler::side_of_parameter(size_t index) const {
  constexpr int64_t kMaxElementsOnDevice = int64_t{1} << 30;
  const Parameter& parameter = context_.network.parameters()[index];
  const int64_t size = parameter.value.size();
  if (context_.settings.model.device == "cpu" || size == 0 || size > kMaxElementsOnDevice)
    return ir::Side::kHost;
  return context_.settings.is_distributed() && parameter.is_statistic ? ir::Side::kHost : ir::Side::kDevice;
}

ir::Side StepCompiler::side_of_slot(size_t weight, size_t slot) const {
  if (context_.settings.is_distributed() && slot == OptimizerSlot::kGradientSum) return ir::Side::kHost;
  return side_of_parameter(weight);
}

ir::Program StepCompiler::with_input_sides(ir::Program program) const {
  const size_t first_parameter = layout().parameter(0);
  const size_t first_slot = layout().slot(0, 0);
  for (ir::Node& node : program.nodes) {
    if (node.op != ir::Op::kInput) continue;
    const auto position = static_cast<size_t>(node.get<ir::InputIndex>().index);
    if (position >= first_parameter && position < layout().entropy()) {
      node.side = side_of_parameter(position - first_parameter);
    } else if (position >= first_slot && position < layout().target(0)) {
      const size_t offset = position - first_slot;
      node.side = side_of_slot(offset / OptimizerSlot::kCount, offset % OptimizerSlot::kCount);
    }
  }
  return program;
}

Digest StepCompiler::key_of(PlanKind kind, const BatchSignature& signature) const {
  Hasher hasher;
  hasher.add(common_key_);
  hasher.add(kind);
  for (const ir::Type& type : signature.inputs) hasher.add(type.shape);
  for (const Target& target : signature.targets) {
    hasher.add(target.output);
    hasher.add(target.kind);
    hasher.add(target.class_axis);
    hasher.add(target.type.shape);
  }
  return hasher.finish();
}

std::string StepCompiler::describe_plan(PlanKind kind, const BatchSignature& signature) const {
  std::string text(plan_name(kind));
  for (size_t i = 0; i < signature.inputs.size(); ++i)
    text += join(", ", quote(context_.network.model().inputs[i].name), " ", signature.inputs[i].shape);
  return text;
}

StagePointer StepCompiler::stage_for(PlanKind kind, const BatchSignature& signature) {
  StepBuilder builder(context_, kind, signature);
  Derivation derivation;
  derivation.key = key_of(kind, signature);
  derivation.has_gradients = kind != PlanKind::kEvaluate;
  derivation.describe = [&] { return describe_plan(kind, signature); };
  derivation.lower = [&] { return with_input_sides(builder.build_before_passes()); };
  derivation.finish = [&](ir::Program optimised, const Derivation::Planner& make_plan) {
    // The updates bring further inputs, which need their sides too.
    const auto plan_with_sides = [&](ir::Program whole) {
      return make_plan(with_input_sides(std::move(whole)));
    };
    return builder.plan_after_passes(std::move(optimised), plan_with_sides);
  };
  return compiler_.stage_for(derivation);
}

}  // namespace hr::train
