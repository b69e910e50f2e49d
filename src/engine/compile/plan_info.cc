#include "engine/compile/plan_info.h"

#include <algorithm>

#include "base/text.h"
#include "plan/cost.h"

namespace hr {
namespace {

using ir::Op;

std::string source_node_name(const lower::Source& source, int32_t origin) {
  const NodeDef& node = *source.nodes()[origin].def;
  return node.name.empty() ? join(node.op, "#", origin) : node.name;
}

// The source nodes that `node` does the work of, in their order.
std::vector<int32_t> origins_of(const ir::Node& node) {
  std::vector<int32_t> origins = node.absorbed;
  if (node.origin >= 0) origins.push_back(node.origin);
  std::ranges::sort(origins);
  return origins;
}

const char* layout_name(const ir::Type& type, bool is_image, bool is_packed) {
  if (is_packed) return "PACKED";
  return is_image && type.rank() == 4 ? "NHWC" : "ND";
}

trace::StepInfo::Operand describe_operand(const ir::Node& value, bool is_image, bool is_packed) {
  const ir::Type& type = value.type;
  return {type.dtype, type.shape, layout_name(type, is_image, is_packed), value.is_constant, type.bytes()};
}

trace::StepInfo describe_step(const Plan& plan, const Step& step, const lower::Source& source,
                              const Backend& backend) {
  const ir::Node& node = plan.program[step.value];
  trace::StepInfo info = {.kernel = std::string(backend.name_of(step.kernel)),
                          .is_product = is_product(node),
                          .flops = flops_of(plan.program, node),
                          .bytes = bytes_moved_by(plan.program, node),
                          .scratch_bytes = step.kernel.scratch_bytes,
                          .device_peak = step.kernel.on_device ? backend.device_peak() : std::nullopt};
  const std::vector<int32_t> origins = origins_of(node);
  for (const int32_t origin : origins) info.names.push_back(source_node_name(source, origin));
  if (origins.empty()) info.names.emplace_back("(output)");
  if (node.op == Op::kTransfer)
    return {info.names, "transfer", node.get<ir::Transfer>().to_device ? "to device" : "to host or output"};
  // A product with its epilogue still goes by its source operator, and any other fusion by the IR's name.
  const bool has_source_type = node.origin >= 0 && (origins.size() == 1 || node.epilogue() != nullptr);
  info.type = has_source_type ? source.nodes()[node.origin].def->op : std::string(name_of(node.op));

  const bool is_image = node.op == Op::kConv || node.op == Op::kBottleneck || node.op == Op::kPool;
  const bool packs_weights = info.kernel == "product" || info.kernel == "winograd" ||
                             info.kernel == "recurrent" || node.op == Op::kBlockMatMul;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    info.inputs.push_back(
        describe_operand(plan.program[node.inputs[i]], is_image && i == 0, packs_weights && i == 1));
  info.outputs = {describe_operand(node, is_image, node.op == Op::kPack)};
  return info;
}

// The forward pass is what the loss needs. A value that is recomputed is a copy, which the loss does not.
void mark_phases(const Plan& plan, std::vector<trace::StepInfo>& steps) {
  const std::vector<bool> is_forward = ancestors_of(plan.program, plan.program.outputs[0]);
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
  for (const Step& step : stage.plan.steps) steps.push_back(describe_step(stage.plan, step, source, backend));
  if (stage.has_gradients) mark_phases(stage.plan, steps);
  if (const int32_t host = stage.exit.host; host != lower::Source::kNone)
    steps.push_back({{source_node_name(source, host)}, source.nodes()[host].def->op, "host"});
  return steps;
}

}  // namespace hr
