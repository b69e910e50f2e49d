#include "plan/plan.h"

#include <algorithm>

#include "base/text.h"
#include "plan/memory_plan.h"
#include "plan/order.h"

namespace hr {
namespace {

using ir::Op;
using ir::Value;

bool is_given(const ir::Node& node) { return node.op == Op::kInput || node.op == Op::kConstant; }

// Each output must be memory of its own, so one that is an input, a constant or another output is copied.
void separate_outputs(ir::Program& program) {
  std::vector<bool> claimed(program.size());
  for (Value& output : program.outputs) {
    const Value owner = owner_of(program, output);
    if (is_given(program[owner]) || claimed[owner.id]) {
      const ir::Node& node = program[output];
      program.nodes.push_back({Op::kBroadcast, {output}, node.type, node.type, node.origin});
      output = {program.size() - 1};
    }
    claimed[owner.id] = true;
  }
}

}  // namespace

Plan make_plan(ir::Program program, const Backend& backend, int threads, const Ordering& ordering) {
  Plan plan = {.program = backend.place(std::move(program)), .threads = threads};
  separate_outputs(plan.program);
  for (int32_t id = 0; id < plan.program.size(); ++id) {
    const ir::Node& node = plan.program.nodes[id];
    if (is_given(node) || ir::is_view(node.op)) continue;
    plan.steps.push_back({{id}, backend.compile(plan.program, node, threads)});
    plan.most_operands = std::max(plan.most_operands, node.inputs.size());
  }
  order_steps(plan, ordering, backend.device() != nullptr);
  for (const Wave& wave : plan.waves) {
    for (int32_t i = wave.borders.front(); i < wave.borders.back(); ++i)
      plan.steps[i].kernel = backend.compile(plan.program, plan.program[plan.steps[i].value], 1);
  }
  plan_memory(plan);
  return plan;
}

std::string to_text(const Plan& plan, const Backend& backend) {
  std::vector<std::string> branches(plan.steps.size());
  for (size_t wave = 0; wave < plan.waves.size(); ++wave) {
    const std::vector<int32_t>& borders = plan.waves[wave].borders;
    for (size_t i = 1; i < borders.size(); ++i)
      std::fill_n(&branches[borders[i - 1]], borders[i] - borders[i - 1],
                  join(" (wave ", wave + 1, ", branch ", i, ")"));
  }
  std::string text;
  for (const Step& step : plan.steps) {
    const Place& place = plan.places[step.value.id];
    text += join(backend.name_of(step.kernel), ": ", ir::to_text(plan.program, step.value),
                 place.kind == Place::kOutput ? " -> output "
                 : step.kernel.on_device      ? " -> device+"
                                              : " -> arena+",
                 place.at, branches[&step - plan.steps.data()]);
    const std::string_view why = backend.why_on_host(plan.program, plan.program[step.value]);
    text += why.empty() ? "\n" : join(" (on the CPU: ", why, ")\n");
  }
  return text;
}

}  // namespace hr
