#include "engine/plan_info.h"

#include <algorithm>

#include "base/text.h"
#include "plan/cost.h"

namespace hr {
namespace {

using ir::Op;

std::string name_in(const lower::Source& source, int32_t origin) {
  const NodeDef& node = *source.nodes()[origin].def;
  return node.name.empty() ? join(node.op, "#", origin) : node.name;
}

trace::StepInfo::Operand operand_of(const ir::Node& value, bool is_image, bool is_packed) {
  return {value.type.dtype, value.type.shape,
          is_packed                            ? "PACKED"
          : is_image && value.type.rank() == 4 ? "NHWC"
                                               : "ND",
          value.is_constant, value.type.bytes()};
}

trace::StepInfo describe(const Plan& plan, const Step& step, const lower::Source& source,
                         const Backend& backend) {
  const ir::Node& node = plan.program[step.value];
  trace::StepInfo info = {.kernel = std::string(backend.name_of(step.kernel)),
                          .is_product = is_product(node),
                          .flops = flops_of(plan.program, node),
                          .bytes = bytes_moved_by(plan.program, node),
                          .scratch_bytes = step.kernel.scratch_bytes,
                          .device_peak = step.kernel.on_device ? backend.device_peak() : std::nullopt};
  std::vector<int32_t> origins = node.absorbed;
  if (node.origin >= 0) origins.push_back(node.origin);
  std::ranges::sort(origins);
  for (const int32_t origin : origins) info.names.push_back(name_in(source, origin));
  if (origins.empty()) info.names.emplace_back("(output)");
  if (node.op == Op::kTransfer)
    return {info.names, "transfer", node.get<ir::Transfer>().to_device ? "to device" : "to host or output"};
  info.type = node.origin >= 0 && (origins.size() == 1 || node.epilogue() != nullptr)
                  ? source.nodes()[node.origin].def->op
                  : std::string(name_of(node.op));

  const bool is_image = node.op == Op::kConv || node.op == Op::kBottleneck || node.op == Op::kPool;
  for (const ir::Value input : node.inputs) {
    const size_t i = info.inputs.size();
    info.inputs.push_back(operand_of(
        plan.program[input], is_image && i == 0,
        i == 1 && (info.kernel == "product" || info.kernel == "winograd" || info.kernel == "recurrent")));
  }
  info.outputs = {operand_of(node, is_image, node.op == Op::kPack)};
  return info;
}

void mark_phases(const Plan& plan, std::vector<trace::StepInfo>& steps) {
  const std::vector<bool> is_forward = ancestors_of(plan.program, plan.program.outputs[0]);
  // Values that are made again were copied, so the loss does not need those.
  for (size_t i = 0; i < steps.size(); ++i) {
    const ir::Node& node = plan.program[plan.steps[i].value];
    if (node.origin < 0 && node.absorbed.empty())
      steps[i].names = {node.op == Op::kUpdate ? "(update)" : "(loss)"};
    if (is_forward[plan.steps[i].value.id]) continue;
    const bool is_update = node.op == Op::kUpdate ||
                           ir::owner_of(plan.program, plan.program.outputs.back()) == plan.steps[i].value;
    steps[i].phase = is_update ? trace::StepInfo::kUpdate : trace::StepInfo::kBackward;
    if (!is_update) steps[i].type += " (backward)";
  }
}

}  // namespace

std::vector<trace::StepInfo> describe_steps(const CompiledStage& stage, const lower::Source& source,
                                            const Backend& backend) {
  std::vector<trace::StepInfo> steps;
  for (const Step& step : stage.plan.steps) steps.push_back(describe(stage.plan, step, source, backend));
  if (stage.has_gradients) mark_phases(stage.plan, steps);
  if (const int32_t host = stage.exit.host; host != lower::Source::kNone)
    steps.push_back({{name_in(source, host)}, source.nodes()[host].def->op, "host"});
  return steps;
}

}  // namespace hr
